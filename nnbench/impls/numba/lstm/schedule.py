"""Which rows take part in each step, and where in the buffers they lie.

The rows are sorted by length and dealt out to groups, so those that still run are always a group's first ones.
The buffers hold a chunk of steps, with nothing between one step's rows and the next's but those that just ended.
"""

from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import Step, bind, table
from nnbench.impls.numba.lstm.buffers import advanced, allocate
from nnbench.impls.numba.simd.values import Pointer


class Schedule(NamedTuple):
    lens: Pointer
    rows: int
    steps: int
    chunk: int
    groups: int
    ties: Pointer  # the order of rows that are equally long
    longer: Pointer  # for each length, how many rows exceed it
    order: Pointer  # the rows, longest first
    sorted_lens: Pointer
    tables: Pointer  # for each group `live`, `at` and `filled`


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
        live = plan.tables + 3 * group * entries
        at, filled = live + entries, live + 2 * entries
        before, place, first = (plan.rows - group + plan.groups - 1) // plan.groups, 0, 0
        for step in range(entries):
            if step == first + plan.chunk:
                place, first = 0, step
            live[step] = (plan.longer[step] - group + plan.groups - 1) // plan.groups
            at[step] = place
            if step == first or live[step]:
                filled[first] = place + live[step]
            place, before = place + before, live[step]


class Group(NamedTuple):
    """Row r of a group is row `order[r * spacing]` of the batch. The other tables have an entry for each step."""

    rows: int
    order: Pointer
    lens: Pointer
    spacing: int
    live: Pointer  # how many rows run
    at: Pointer  # the buffer row where the step's input and the state before it begin
    filled: Pointer  # at the first step of a chunk: the buffer rows that the chunk takes
    none: Pointer  # 0
    every: Pointer  # `rows`


def schedule(lens: Pointer, rows: int, steps: int, chunk: int, groups: int) -> tuple[Step, list[Group]]:
    """The kernel that fills the groups' tables, and the groups."""
    entries = steps + 1
    longer, none, order, sorted_lens, tables = (
        allocate(count, "s64") for count in (entries, entries, rows, rows, 3 * groups * entries)
    )
    # Where it can, dealing gives each group neighbouring rows, so that threads do not write to the same cache lines.
    ties = table(np.argsort(np.argsort(np.arange(rows) % groups, kind="stable")))
    plan = Schedule(lens, rows, steps, chunk, groups, ties, longer, order, sorted_lens, tables)

    def group(number: int) -> Group:
        size = len(range(number, rows, groups))
        live, at, filled = (advanced(tables, (3 * number + kind) * entries) for kind in range(3))
        ranked = advanced(order, number), advanced(sorted_lens, number)
        return Group(size, *ranked, groups, live, at, filled, none, table(np.full(entries, size)))

    return bind(arrange, plan), [group(number) for number in range(groups)]
