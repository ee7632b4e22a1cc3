"""Which rows are active in each step, and where in the buffers they lie.

The rows are sorted by length, longest first, and dealt round robin to the microbatches. So the active rows of a step
are always a microbatch's first ones, as in a packed sequence.

A buffer holds one chunk of steps. Each step has a row for each h that the step before wrote. With lengths 3, 3 and 1:

    buffer row    0  1  2 | 3  4  5 | 6  7 | 8  9
    h from        h0      | step 0  |step 1|step 2
    x for         step 0  | step 1  |step 2|           row 5 has ended, and only its h is there

In a delayed schedule the rows end together instead, so the short ones wait. Each step then has room for all rows.
"""

from typing import Any, NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import BoundKernel, bind, table
from nnbench.impls.numba.recurrent.buffers import offset_by
from nnbench.impls.numba.recurrent.decomposition import Decomposition
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer

# The tables that the kernel fills for each microbatch.
TABLES = 4
ACTIVE_ROWS, FIRST_ROW, BAND_ROWS, TWO_STEP_ROWS = range(TABLES)


class Microbatch(NamedTuple):
    """Some rows of the batch. From `active_rows` on, the fields are tables by step, with one entry beyond the last."""

    rows: int
    order: Pointer  # its row r is row order[r * order_stride] of the batch
    lens: Pointer  # indexed in the same way
    order_stride: int
    is_delayed: bool
    nonempty_rows: Pointer  # one number
    active_rows: Pointer
    next_active_rows: Pointer
    first_row: Pointer  # in the buffers, of the step's x and of the h that it reads
    next_first_row: Pointer  # of the h that it writes
    band_rows: Pointer  # at the first step of a band, the buffer rows that the band spans
    two_step_rows: Pointer  # the buffer rows that this step spans, with the next if that is in the same chunk
    always_zero: Pointer
    always_all_rows: Pointer


class ScheduleArgs(NamedTuple):
    lens: Pointer
    rows: int
    steps: int
    chunk_steps: int
    band_steps: int
    microbatches: int
    is_delayed: int
    tie_order: Pointer  # the order among rows that are equally long
    longer_rows: Pointer  # for each length, how many rows exceed it
    order: Pointer  # the rows, longest first
    sorted_lens: Pointer
    tables: Pointer  # [microbatch, TABLES, steps + 1]


@traced
def rows_dealt_to(args: ScheduleArgs, microbatch: Any, rows: Any) -> Any:
    """Return how many of the first `rows` sorted rows go to a microbatch."""
    return (rows - microbatch + args.microbatches - 1) // args.microbatches


def schedule_kernel(args: ScheduleArgs, _: int, __: int) -> None:
    # A counting sort by length.
    entries = args.steps + 1
    for length in range(entries):
        args.longer_rows[length] = 0
    for row in range(args.rows):
        args.longer_rows[args.lens[row]] += 1
    total = 0
    for length in range(args.steps, -1, -1):
        total += args.longer_rows[length]
        args.longer_rows[length] = total
    for index in range(args.rows - 1, -1, -1):
        row = args.tie_order[index]
        length = args.lens[row]
        args.longer_rows[length] -= 1
        args.order[args.longer_rows[length]] = row
        args.sorted_lens[args.longer_rows[length]] = length

    for microbatch in range(args.microbatches):
        tables = args.tables + TABLES * microbatch * entries
        active_rows = tables + ACTIVE_ROWS * entries
        first_row = tables + FIRST_ROW * entries
        band_rows = tables + BAND_ROWS * entries
        two_step_rows = tables + TWO_STEP_ROWS * entries
        active_before = rows_dealt_to(args, microbatch, args.rows)
        row = 0
        for step in range(entries):
            step_in_chunk = step % args.chunk_steps
            time = args.steps - 1 - step if args.is_delayed and step < args.steps else step
            active = rows_dealt_to(args, microbatch, args.longer_rows[time])
            band_start = step - step_in_chunk % args.band_steps
            if step_in_chunk == 0:
                row = 0
            active_rows[step] = active
            first_row[step] = row
            two_step_rows[step] = active
            if active or step == band_start:
                band_rows[band_start] = row + active - first_row[band_start]
            if active and step_in_chunk:
                two_step_rows[step - 1] = row + active - first_row[step - 1]
            row += active_before
            if not args.is_delayed:
                active_before = active


def bind_schedule(
    lens: Pointer, rows: int, steps: int, decomposition: Decomposition, is_delayed: bool = False
) -> tuple[BoundKernel, list[Microbatch]]:
    """Return the kernel that fills the microbatches' tables, and the microbatches."""
    entries = steps + 1
    count = decomposition.microbatches
    # In this order, dealing gives each microbatch neighbouring rows, so threads do not write to the same cache lines.
    tie_order = (np.arange(rows) % count).argsort(kind="stable").argsort()
    args = ScheduleArgs(
        lens=lens,
        rows=rows,
        steps=steps,
        chunk_steps=decomposition.chunk_steps,
        band_steps=decomposition.band_steps,
        microbatches=count,
        is_delayed=is_delayed,
        tie_order=table(tie_order),
        longer_rows=table([0] * entries),
        order=table([0] * rows),
        sorted_lens=table([0] * rows),
        tables=table(np.zeros(TABLES * count * entries)),
    )
    always_zero = table([0] * entries)

    def microbatch(index: int) -> Microbatch:
        size = len(range(index, rows, count))
        tables = [offset_by(args.tables, (TABLES * index + kind) * entries) for kind in range(TABLES)]
        return Microbatch(
            rows=size,
            order=offset_by(args.order, index),
            lens=offset_by(args.sorted_lens, index),
            order_stride=count,
            is_delayed=is_delayed,
            nonempty_rows=offset_by(tables[ACTIVE_ROWS], steps - 1 if is_delayed else 0),
            active_rows=tables[ACTIVE_ROWS],
            next_active_rows=offset_by(tables[ACTIVE_ROWS], 1),
            first_row=tables[FIRST_ROW],
            next_first_row=offset_by(tables[FIRST_ROW], 1),
            band_rows=tables[BAND_ROWS],
            two_step_rows=tables[TWO_STEP_ROWS],
            always_zero=always_zero,
            always_all_rows=table([size] * entries),
        )

    return bind(schedule_kernel, args), [microbatch(index) for index in range(count)]
