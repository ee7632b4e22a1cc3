"""The two ways through a reduction, which both read memory in order, and the writing of their results.

A task takes one part of the reduced runs for some of the kept groups. The totals of a group gather on the stack.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.contract.operations import UNCHANGED, Operation, combine, finished, term
from nnbench.impls.numba.kernel import call_kernel
from nnbench.impls.numba.simd.arithmetic import keep_first, select, splat
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import (
    PAGE,
    Variable,
    address,
    load,
    load_in_any_order,
    load_some,
    pointer_to,
    store,
    store_first,
)
from nnbench.impls.numba.simd.shuffles import fold, fold_each, join
from nnbench.impls.numba.simd.tracing import Constant, stack, traced
from nnbench.impls.numba.simd.values import Pointer, Value, branch, constant, repeat
from nnbench.tensors.types import FLOATS

WIDE = 4 * LANES  # four chains of operations hide the latency of one
STEP = 2 * LANES  # along a row
MOST_ROWS = 256  # in a group
TINY_ROW, SHORT_ROW = 4, 256
WRITTEN = 16  # results at a time
MOST_COLUMNS = 4096
ROWS_AT_ONCE = 8  # memory delivers several streams faster than one


class Writing(NamedTuple):
    """Finishes totals and stores them. It is a kernel of its own, so that the classes do not multiply."""

    target: Pointer
    accumulator: Constant[str]
    kind: int
    divisor: int
    addend: float
    floor: float
    exponent: float


class Reduction(NamedTuple):
    source: Pointer
    groups: Pointer  # for each: offset in the source, how many results, the first result's number
    runs: Pointer  # for each: offset in the source, count, and for columns what is missing from its last row
    size: int  # of the source
    group_count: int
    run_count: int
    parts: int
    results: int  # of one part
    stride: int  # between rows
    folds: int  # short rows that follow one another are taken this many at a time, as one
    tasks: int
    p: float
    writer: int
    writing: int
    operation: Constant[Operation]


def write_kernel(plan: Writing, totals_address: int, first: int) -> None:
    """The totals follow a word that holds their number."""
    count, totals = pointer_to(totals_address, "s64")[-1], pointer_to(totals_address, plan.accumulator)
    write_all(plan, totals, plan.target + first, count)


@traced
def write_all(plan: Writing, totals: Pointer, target: Pointer, count: Any) -> None:
    def unchanged(at: Value) -> Value:
        return load(totals + at, WRITTEN, target.element)

    def changed(at: Value) -> Value:
        values = load(totals + at, WRITTEN, "f32" if totals.element == "f32" else "f64")
        return convert(finished(plan, values), target.element)

    def write(values: Callable[[Value], Value]) -> None:
        whole = count & -WRITTEN
        repeat(0, whole, WRITTEN, lambda at: store(target + at, values(at)))
        branch(whole < count, lambda: store_first(target + whole, values(whole), count - whole))

    branch(plan.kind == UNCHANGED, lambda: write(unchanged), lambda: write(changed))


@traced
def new_totals(plan: Reduction) -> Pointer:
    return stack(plan.operation.accumulator, max(MOST_ROWS * LANES, MOST_COLUMNS) + 2 * WIDE) + WIDE


@traced
def write(plan: Reduction, totals: Pointer, count: Any, first: Any) -> None:
    pointer_to(address(totals), "s64")[-1] = count
    call_kernel(plan.writer, plan.writing, address(totals), first)


@traced
def neutral(plan: Reduction, lanes: int) -> Value:
    return splat(plan.operation.neutral, lanes, plan.operation.accumulator)


def terms_of(plan: Reduction, stored: Value) -> Value:
    operation = plan.operation
    read_as = "f32" if operation.term == "truth" and stored.element in FLOATS else operation.accumulator
    return term(operation, convert(stored, read_as), plan.p)


def terms(plan: Reduction, source: Pointer, lanes: int, count: Any = None) -> Value:
    """With a count, the lanes from there on are neutral."""
    if count is None:
        return terms_of(plan, load(source, lanes, source.element))
    return keep_first(terms_of(plan, load_some(source, count, lanes, source.element)), count, plan.operation.neutral)


@traced
def combined(plan: Reduction, total: Value, more: Value) -> Value:
    return combine(plan.operation, total, fold(more, partial(combine, plan.operation), total.lanes))


@traced
def total_at(plan: Reduction, totals: Pointer, lanes: int) -> Value:
    return load(totals, lanes, plan.operation.accumulator)


@traced
def fold_rows(plan: Reduction, totals: Pointer, first: Any) -> None:
    """LANES rows, each of which has a vector of totals, get one total each."""
    vectors = [total_at(plan, totals + (first + row) * LANES, LANES) for row in range(LANES)]
    store(totals + first, fold_each(vectors, partial(combine, plan.operation)))


def accumulate(
    plan: Reduction, totals: Pointer, lanes: int, count: Any, step: Any, more: Callable[[Any], Value]
) -> None:
    """Combines `more` of 0, `step`, and so on below `count` into `lanes` totals."""
    total = Variable(total_at(plan, totals, lanes))
    repeat(0, count, step, lambda at: total.set(combined(plan, total.get(), more(at))))
    store(totals, total.get())


def add_streams(plan: Reduction, totals: Pointer, starts: list[Pointer], length: Any) -> None:
    """Each to a vector of totals. The length is a multiple of STEP."""

    def pair(place: Pointer) -> Value:
        return combine(plan.operation, *(terms_of(plan, half) for half in load_in_any_order(place, LANES)))

    accumulate(plan, totals, len(starts) * LANES, length, STEP, lambda at: join([pair(start + at) for start in starts]))


@traced
def add_row(plan: Reduction, totals: Pointer, source: Pointer, length: Any) -> None:
    """As ROWS_AT_ONCE pieces side by side, and what they leave."""
    lanes, piece = ROWS_AT_ONCE * LANES, length // ROWS_AT_ONCE & -STEP
    chains, rest, left = (
        stack(plan.operation.accumulator, lanes),
        source + ROWS_AT_ONCE * piece,
        length % (ROWS_AT_ONCE * STEP),
    )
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
    """The contiguous axis is reduced."""
    totals, units = new_totals(plan), plan.parts * plan.group_count
    for unit in range(task * units // plan.tasks, (task + 1) * units // plan.tasks):
        part, group = unit // plan.group_count, plan.groups + unit % plan.group_count * 3
        rows, result, runs = group[1], part * plan.results + group[2], plan.runs
        padded = (rows + LANES - 1) & -LANES
        if (
            plan.run_count == 1
            and runs[1] <= SHORT_ROW
            and group[0] + runs[0] + padded * plan.stride + runs[1] + LANES <= plan.size
        ):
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


@traced
def add_columns(plan: Reduction, totals: Pointer, source: Pointer, rows: Any, stride: Any, width: Any) -> None:
    def strips(start: Any, stop: Any, lanes: int, masked: bool) -> None:
        def strip(at: Value) -> None:
            def row_terms(row: Value) -> Value:
                return terms(plan, source + (row * stride + at), lanes, width - at if masked else None)

            def several(first: Value) -> Value:
                return join([row_terms(first + row) for row in range(together)])

            together = 4 if lanes == 16 and not masked else 1  # so that a narrow strip does not wait for its own total
            accumulate(plan, totals + at, lanes, rows & -together, together, several)
            if together > 1:
                accumulate(plan, totals + at, lanes, rows % together, 1, lambda row: row_terms(rows - 1 - row))

        repeat(start, stop, lanes, strip)

    strips(0, width & -WIDE, WIDE, masked=False)
    strips(width & -WIDE, width & -16, 16, masked=False)
    strips(width & -16, width, LANES, masked=True)


def column_kernel(plan: Reduction, task: int, _: int) -> None:
    """The contiguous axis is kept."""
    totals, units = new_totals(plan), plan.parts * plan.group_count
    for unit in range(task * units // plan.tasks, (task + 1) * units // plan.tasks):
        part, group = unit // plan.group_count, plan.groups + unit % plan.group_count * 3
        columns = group[1]
        for at in range(0, columns * plan.folds, WIDE):
            store(totals + at, neutral(plan, WIDE))
        for number in range(part * plan.run_count // plan.parts, (part + 1) * plan.run_count // plan.parts):
            run = plan.runs + number * 3
            source, width = plan.source + (group[0] + run[0]), columns * plan.folds - run[2]
            turns = (run[1] + ROWS_AT_ONCE - 1) // ROWS_AT_ONCE if columns > WIDE else 1
            for turn in range(turns):
                # Two streams in one page would confuse the prefetcher, so rows that are close are dealt out in turn.
                first, apart, rows = turn, turns, (run[1] - turn + turns - 1) // turns
                if turns > 1 and address(source + plan.stride) - address(source) >= PAGE:
                    first, apart, rows = turn * ROWS_AT_ONCE, 1, min(ROWS_AT_ONCE, run[1] - turn * ROWS_AT_ONCE)
                add_columns(plan, totals, source + first * plan.stride, rows, apart * plan.stride, width)
        for at in range(0, columns if plan.folds > 1 else 0, LANES):
            total = total_at(plan, totals + at, LANES)
            for other in range(1, plan.folds):
                total = combined(plan, total, total_at(plan, totals + (other * columns + at), LANES))
            store_first(totals + at, total, columns - at)
        write(plan, totals, columns, part * plan.results + group[2])
