"""Finishes totals and stores them. It is a kernel of its own, so that the classes do not multiply."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnbench.impls.numba.contract.operations import UNCHANGED, finished
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.memory import (
    load,
    pointer_to,
    store,
    store_first,
)
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value, branch, repeat

WRITTEN = 16  # results at a time


class Writing(NamedTuple):
    target: Pointer
    accumulator: Constant[str]
    kind: int
    divisor: int
    addend: float
    floor: float
    exponent: float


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
