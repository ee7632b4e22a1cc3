"""The row reduction: the contiguous axis is reduced, so each row gives one result.

Why it is fast: several rows, or as many stretches of one row, are read side by side, each into an accumulator of its
own. The horizontal reductions come last, for LANES rows at once, as one transpose.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from nnbench.impls.numba.contract.accumulators import (
    COUNT,
    FIRST_RESULT,
    OFFSET,
    RECORD_WORDS,
    ReduceArgs,
    allocate_accumulators,
    combine_into,
    identity,
    load_accumulators,
    load_mapped,
    prefetch_lanes,
    reduce_overlapping,
    reduce_streams,
    run_epilogue,
    split_runs,
)
from nnbench.impls.numba.contract.operations import combine, register_lanes
from nnbench.impls.numba.simd.arithmetic import align_down, mask_tail
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import Variable, store
from nnbench.impls.numba.simd.shuffles import concatenate, reduce_each
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition


@traced
def reduce_horizontally(args: ReduceArgs, totals: Pointer, first_row: Any) -> None:
    """Reduce the accumulator vectors of LANES rows to one number each, in place."""
    vectors = [load_accumulators(args, totals + (first_row + row) * LANES, LANES) for row in range(LANES)]
    store(totals + first_row, reduce_each(vectors, partial(combine, args.operation)))


def accumulate(
    args: ReduceArgs, accumulators: Pointer, lanes: int, stop: Any, step: Any, values_at: Callable[[Any], Value]
) -> None:
    """Combine `values_at(i)` for i in range(0, stop, step) into `lanes` accumulators, in registers."""
    total = Variable(load_accumulators(args, accumulators, lanes))
    for_range(0, stop, step, lambda i: total.set(combine_into(args, total.get(), values_at(i))))
    store(accumulators, total.get())


def add_to_totals(args: ReduceArgs, totals: Pointer, registers: list[Value]) -> None:
    """Combine each register into its own vector of `totals`."""
    for index, register in enumerate(registers):
        total = totals + index * LANES
        store(total, combine_into(args, load_accumulators(args, total, LANES), register))


def accumulate_rows(
    args: ReduceArgs, totals: Pointer, rows: list[Pointer], length: Any, load_tail: Callable[[Pointer, Any], Value]
) -> None:
    """Read a row in each stream. `load_tail` is given a row's last vectors, and the elements that are left of it."""
    lanes = register_lanes(args.operation.accumulator)
    tail = align_down(length, 2 * lanes)

    def load_tails(offset: Value) -> Value:
        return concatenate([load_tail(row + (tail + offset), length - tail - offset) for row in rows])

    def with_masks() -> None:
        add_to_totals(args, totals, reduce_streams(args, rows, tail))
        accumulate(args, totals, len(rows) * LANES, length - tail, LANES, load_tails)

    if lanes > LANES:
        branch(length >= lanes, lambda: add_to_totals(args, totals, reduce_overlapping(args, rows, length)), with_masks)
    else:
        with_masks()


@traced
def accumulate_one_row(args: ReduceArgs, totals: Pointer, source: Pointer, length: Any) -> None:
    """Read a row as several equal stretches, and then what they leave."""
    streams = args.streams
    stretch = align_down(length // streams, 2 * register_lanes(args.operation.accumulator))

    def add_stretches() -> None:
        registers = reduce_streams(args, [source + stream * stretch for stream in range(streams)], stretch)
        add_to_totals(args, totals, [concatenate(registers)])

    branch(stretch > 0, add_stretches)
    done = streams * stretch
    accumulate_rows(args, totals, [source + done], length - done, lambda at, left: load_mapped(args, at, LANES, left))


@traced
def accumulate_several_rows(args: ReduceArgs, totals: Pointer, source: Pointer, length: Any) -> None:
    """The last vector of each row may reach beyond it."""

    def load_tail(at: Pointer, left: Any) -> Value:
        prefetch_lanes(args, at + args.prefetch_distance, 1)
        return mask_tail(load_mapped(args, at, LANES), left, args.operation.identity)

    rows = [source + row * args.row_stride for row in range(args.streams)]
    accumulate_rows(args, totals, rows, length, load_tail)


def row_kernel(args: ReduceArgs, task: int, _: int) -> None:
    totals = allocate_accumulators(args)
    streams = args.streams
    first_item, end_item = partition(args.splits * args.group_count, task, args.tasks)
    for item in range(first_item, end_item):
        split = item // args.group_count
        group = args.groups + item % args.group_count * RECORD_WORDS
        rows = group[COUNT]
        first_result = split * args.results + group[FIRST_RESULT]
        runs = args.runs

        for row in range(rows):
            store(totals + row * LANES, identity(args, LANES))
        first_run, end_run = split_runs(args, split)
        for run in range(first_run, end_run):
            offset = group[OFFSET] + runs[RECORD_WORDS * run + OFFSET]
            length = runs[RECORD_WORDS * run + COUNT]
            row = 0
            while row < rows:
                read_end = offset + (streams - 1) * args.row_stride + length + LANES
                if row + streams <= rows and read_end <= args.source_size:
                    accumulate_several_rows(args, totals + row * LANES, args.source + offset, length)
                    row += streams
                    offset += streams * args.row_stride
                else:
                    accumulate_one_row(args, totals + row * LANES, args.source + offset, length)
                    row += 1
                    offset += args.row_stride
        for first_row in range(0, rows, LANES):
            reduce_horizontally(args, totals, first_row)
        run_epilogue(args, totals, rows, first_result)
