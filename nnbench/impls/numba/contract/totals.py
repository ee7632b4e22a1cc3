"""What the two kernels share, that of rows and that of columns.

A task takes one part of the reduced runs for some of the kept groups. The totals of a group gather on the stack.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.contract.operations import Operation, combine, term
from nnbench.impls.numba.kernel import call_kernel
from nnbench.impls.numba.simd.arithmetic import keep_first, splat
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import (
    Variable,
    address,
    load,
    load_some,
    pointer_to,
    store,
)
from nnbench.impls.numba.simd.shuffles import fold
from nnbench.impls.numba.simd.tracing import Constant, stack, traced
from nnbench.impls.numba.simd.values import Pointer, Value, repeat
from nnbench.tensors.types import FLOATS

WIDE = 4 * LANES  # four chains of operations hide the latency of one
MOST_ROWS, MOST_COLUMNS = 256, 4096  # in a group
ROWS_AT_ONCE = 8  # memory delivers several streams faster than one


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


def accumulate(
    plan: Reduction, totals: Pointer, lanes: int, count: Any, step: Any, more: Callable[[Any], Value]
) -> None:
    """Combines `more` of 0, `step`, and so on below `count` into `lanes` totals."""
    total = Variable(total_at(plan, totals, lanes))
    repeat(0, count, step, lambda at: total.set(combined(plan, total.get(), more(at))))
    store(totals, total.get())
