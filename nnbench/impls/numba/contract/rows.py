"""The kernel for a contiguous axis that is reduced."""

from functools import partial
from typing import Any

from nnbench.impls.numba.contract.operations import combine
from nnbench.impls.numba.contract.totals import (
    ROWS_AT_ONCE,
    Reduction,
    accumulate,
    combined,
    neutral,
    new_totals,
    terms,
    terms_of,
    total_at,
    write,
)
from nnbench.impls.numba.simd.arithmetic import keep_first, select
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import (
    Variable,
    load,
    load_in_any_order,
    store,
)
from nnbench.impls.numba.simd.shuffles import fold_each, join
from nnbench.impls.numba.simd.tracing import stack, traced
from nnbench.impls.numba.simd.values import Pointer, Value, branch, constant, repeat
from nnbench.impls.numba.threads import share

STEP = 2 * LANES  # along a row
TINY_ROW, SHORT_ROW = 4, 256


@traced
def fold_rows(plan: Reduction, totals: Pointer, first: Any) -> None:
    """LANES rows, each of which has a vector of totals, get one total each."""
    vectors = [total_at(plan, totals + (first + row) * LANES, LANES) for row in range(LANES)]
    store(totals + first, fold_each(vectors, partial(combine, plan.operation)))


def add_streams(plan: Reduction, totals: Pointer, starts: list[Pointer], length: Any) -> None:
    """Each to a vector of totals. The length is a multiple of STEP."""

    def pair(place: Pointer) -> Value:
        return combine(plan.operation, *(terms_of(plan, half) for half in load_in_any_order(place, LANES)))

    accumulate(plan, totals, len(starts) * LANES, length, STEP, lambda at: join([pair(start + at) for start in starts]))


@traced
def add_row(plan: Reduction, totals: Pointer, source: Pointer, length: Any) -> None:
    """As ROWS_AT_ONCE pieces side by side, and what they leave."""
    lanes, piece = ROWS_AT_ONCE * LANES, length // ROWS_AT_ONCE & -STEP
    rest, left = source + ROWS_AT_ONCE * piece, length - ROWS_AT_ONCE * piece
    chains = stack(plan.operation.accumulator, lanes)
    store(chains, neutral(plan, lanes))
    add_streams(plan, chains, [source + number * piece for number in range(ROWS_AT_ONCE)], piece)
    store(totals, combined(plan, total_at(plan, totals, LANES), total_at(plan, chains, lanes)))
    accumulate(plan, totals, LANES, left, LANES, lambda at: terms(plan, rest + at, LANES, left - at))


@traced
def add_rows(plan: Reduction, totals: Pointer, source: Pointer, length: Any) -> None:
    """ROWS_AT_ONCE rows side by side. The last vector of each reaches beyond its row."""
    whole, rows = length & -STEP, [source + number * plan.stride for number in range(ROWS_AT_ONCE)]

    def tails(at: Value) -> Value:
        vectors = (terms(plan, row + (whole + at), LANES) for row in rows)
        return join([keep_first(tail, length - whole - at, plan.operation.neutral) for tail in vectors])

    add_streams(plan, totals, rows, whole)
    accumulate(plan, totals, ROWS_AT_ONCE * LANES, length - whole, LANES, tails)


@traced
def reduce_short_rows(plan: Reduction, results: Pointer, source: Pointer, rows: Any, length: Any) -> None:
    """Whole rows go straight to their results, LANES at a time. The last vector of each reaches beyond its row."""
    operation, merge, whole = plan.operation, partial(combine, plan.operation), length - 1 & -LANES

    def vectors(first: Value, at: Any) -> list[Value]:
        return [terms(plan, source + ((first + row) * plan.stride + at), LANES) for row in range(LANES)]

    def short(first: Value) -> None:
        def add(at: Value) -> None:
            for total, more in zip(totals, vectors(first, at), strict=True):
                total.set(merge(total.get(), more))

        totals = [Variable(keep_first(tail, length - whole, operation.neutral)) for tail in vectors(first, whole)]
        repeat(0, whole, LANES, add)
        store(results + first, fold_each([total.get() for total in totals], merge))

    def tiny(first: Value) -> None:
        stored = [load(source + (first + row) * plan.stride, TINY_ROW, source.element) for row in range(LANES)]
        used = constant([lane % TINY_ROW for lane in range(LANES)], "s32") < length
        packed = [
            select(used, terms_of(plan, join(stored[row::TINY_ROW])), operation.neutral) for row in range(TINY_ROW)
        ]
        store(results + first, fold_each(packed, merge))

    branch(length <= TINY_ROW, lambda: repeat(0, rows, LANES, tiny), lambda: repeat(0, rows, LANES, short))


def row_kernel(plan: Reduction, task: int, _: int) -> None:
    totals, units = new_totals(plan), plan.parts * plan.group_count
    first_unit, end_unit = share(units, task, plan.tasks)
    for unit in range(first_unit, end_unit):
        part, group = unit // plan.group_count, plan.groups + unit % plan.group_count * 3
        rows, result, runs = group[1], part * plan.results + group[2], plan.runs
        reach = group[0] + runs[0] + (rows + LANES - 1 & -LANES) * plan.stride + runs[1] + LANES
        if plan.run_count == 1 and runs[1] <= SHORT_ROW and reach <= plan.size:
            reduce_short_rows(plan, totals, plan.source + (group[0] + runs[0]), rows, runs[1])
            write(plan, totals, rows, result)
            continue
        for row in range(rows):
            store(totals + row * LANES, neutral(plan, LANES))
        for number in range(part * plan.run_count // plan.parts, (part + 1) * plan.run_count // plan.parts):
            offset, length, row = group[0] + runs[3 * number], runs[3 * number + 1], 0
            while row < rows:
                reach = offset + (ROWS_AT_ONCE - 1) * plan.stride + length + LANES
                if row + ROWS_AT_ONCE <= rows and reach <= plan.size:
                    add_rows(plan, totals + row * LANES, plan.source + offset, length)
                    row, offset = row + ROWS_AT_ONCE, offset + ROWS_AT_ONCE * plan.stride
                else:
                    add_row(plan, totals + row * LANES, plan.source + offset, length)
                    row, offset = row + 1, offset + plan.stride
        for first in range(0, rows, LANES):
            fold_rows(plan, totals, first)
        write(plan, totals, rows, result)
