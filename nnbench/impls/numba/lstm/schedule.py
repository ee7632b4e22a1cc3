"""Which rows take part in each step, and where in the buffers they lie.

The rows are sorted by length and dealt out to groups, so those that still run are always a group's first ones.
The buffers hold a chunk of steps, with nothing between one step's rows and the next's but those that just ended.
"""

from typing import Any, NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import Step, bind, table
from nnbench.impls.numba.lstm.buffers import advanced, allocate
from nnbench.impls.numba.lstm.division import Division
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer

TABLES = 4


class Schedule(NamedTuple):
    lens: Pointer
    rows: int
    steps: int
    chunk: int
    band: int
    groups: int
    ties: Pointer  # the order of rows that are equally long
    longer: Pointer  # for each length, how many rows exceed it
    order: Pointer  # the rows, longest first
    sorted_lens: Pointer
    tables: Pointer  # for each group `live`, `at`, `filled` and `paired`


@traced
def dealt(plan: Schedule, rows: Any, group: Any) -> Any:
    """How many of the first rows the group gets."""
    return (rows - group + plan.groups - 1) // plan.groups


def arrange(plan: Schedule, _: int, __: int) -> None:
    entries = plan.steps + 1
    for length in range(entries):
        plan.longer[length] = 0
    for row in range(plan.rows):
        plan.longer[plan.lens[row]] += 1
    total = 0
    for length in range(plan.steps, -1, -1):
        total += plan.longer[length]
        plan.longer[length] = total
    for tie in range(plan.rows - 1, -1, -1):
        row = plan.ties[tie]
        length = plan.lens[row]
        plan.longer[length] -= 1
        plan.order[plan.longer[length]], plan.sorted_lens[plan.longer[length]] = row, length
    for group in range(plan.groups):
        live = plan.tables + TABLES * group * entries
        at, filled, paired = live + entries, live + 2 * entries, live + 3 * entries
        before, place = dealt(plan, plan.rows, group), 0
        for step in range(entries):
            within, running = step % plan.chunk, dealt(plan, plan.longer[step], group)
            first = step - within % plan.band
            place = place if within else 0
            live[step], at[step], paired[step] = running, place, running
            if running or step == first:
                filled[first] = place + running - at[first]
            if running and within:
                paired[step - 1] = place + running - at[step - 1]
            place, before = place + before, running


class Group(NamedTuple):
    """Row r of a group is row `order[r * spacing]` of the batch. The other tables have an entry for each step."""

    rows: int
    order: Pointer
    lens: Pointer
    spacing: int
    live: Pointer  # how many rows run
    at: Pointer  # the buffer row where the step's input and the state before it begin
    after: Pointer  # where the step leaves its state
    filled: Pointer  # at the first step of a band: the buffer rows that the band takes
    paired: Pointer  # the buffer rows of this step and the next, if that is in the same chunk
    going_on: Pointer  # how many rows run in the next step
    none: Pointer  # 0
    every: Pointer  # `rows`


def schedule(lens: Pointer, rows: int, steps: int, division: Division) -> tuple[Step, list[Group]]:
    """The kernel that fills the groups' tables, and the groups."""
    entries, groups = steps + 1, division.groups
    longer, none, order, sorted_lens = (table([0] * count) for count in (entries, entries, rows, rows))
    tables = allocate(TABLES * groups * entries, "s64")
    # Where it can, dealing gives each group neighbouring rows, so that threads do not write to the same cache lines.
    ties = table((np.arange(rows) % groups).argsort(kind="stable").argsort())
    plan = Schedule(lens, rows, steps, division.chunk, division.band, groups, ties, longer, order, sorted_lens, tables)

    def group(number: int) -> Group:
        size = len(range(number, rows, groups))
        live, at, filled, paired = (advanced(tables, (TABLES * number + kind) * entries) for kind in range(TABLES))
        ranked = advanced(order, number), advanced(sorted_lens, number), groups
        by_step = live, at, advanced(at, 1), filled, paired, advanced(live, 1)
        return Group(size, *ranked, *by_step, none, table([size] * entries))

    return bind(arrange, plan), [group(number) for number in range(groups)]
