"""What each algorithm makes of an element, how it combines two results, and how it finishes."""

import math
from typing import Any, NamedTuple

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls.numba.simd.arithmetic import at_least, at_most, power, select, sqrt
from nnbench.impls.numba.simd.values import Value, switch
from nnbench.tensors.types import FLOATS, TYPES

UNCHANGED, DIVIDED, ROOT, NORM = range(4)


class Operation(NamedTuple):
    term: str
    combine: str
    accumulator: str

    @property
    def neutral(self) -> float:
        least, greatest = (
            (-math.inf, math.inf) if self.accumulator == "f32" else (TYPES["s32"].least, TYPES["s32"].greatest)
        )
        return {"add": 0, "multiply": 1, "max": least, "min": greatest, "and": 1, "or": 0}[self.combine]


def operation_of(problem: Contract) -> Operation:
    """Integers are summed and multiplied in a type wide enough to be exact wherever dst does not saturate."""
    alg, is_float = problem.alg, problem.sdt in FLOATS
    natural = "f32" if is_float or not problem.length else "s32"  # only a float is the maximum of nothing
    if alg in ("max", "min"):
        return Operation("itself", alg, natural)
    if alg in ("all", "any"):
        return Operation("truth", "and" if alg == "all" else "or", "s32")
    if alg == "prod":
        return Operation("itself", "multiply", "f32" if is_float else "f64")
    if alg in ("sum", "mean", "l1"):
        fits = is_float or problem.length * (TYPES[problem.sdt].greatest + 1) <= TYPES["s32"].greatest
        return Operation("magnitude" if alg == "l1" else "itself", "add", natural if fits else "s64")
    return Operation({1: "magnitude", 2: "square"}.get(problem.p if alg in LP_NORMS else 2, "power"), "add", "f32")  # type: ignore[arg-type]


def term(operation: Operation, x: Value, p: Any) -> Value:
    match operation.term:
        case "truth":
            return (x != 0).cast("s32")  # type: ignore[no-any-return]
        case "magnitude":
            return abs(x)
        case "square":
            return x * x
        case "power":
            return power(abs(x), p)
    return x


def combine(operation: Operation, total: Value, x: Value) -> Value:
    match operation.combine:
        case "add":
            return total + x
        case "multiply":
            return total * x
        case "and":
            return total & x
        case "or":
            return total | x
    chosen = (at_least if operation.combine == "max" else at_most)(total, x)
    return (chosen.view("s32") | -(x != x).cast("s32")).view("f32") if x.is_float else chosen  # all bits set are a NaN


class Finish(NamedTuple):
    """A norm is max(total + addend, floor) to the power `exponent`."""

    kind: int = UNCHANGED
    divisor: int = 1
    addend: float = 0.0
    floor: float = 0.0
    exponent: float = 1.0


def finish_of(problem: Contract) -> Finish:
    if problem.alg in LP_NORMS:
        addend, floor = (0.0, problem.eps) if problem.alg.endswith("max") else (problem.eps, 0.0)
        return Finish(NORM, 1, addend, floor, 1.0 if "power" in problem.alg else 1 / problem.p)
    return Finish({"mean": DIVIDED, "l2": ROOT}.get(problem.alg, UNCHANGED), problem.length)


def finished(plan: Any, total: Value) -> Value:
    """`plan` has the fields of a Finish."""

    def norm() -> Value:
        base = at_least(total + plan.addend, plan.floor)
        return select(plan.exponent == 1, base, power(base, plan.exponent))

    cases = [lambda: total, lambda: total / plan.divisor, lambda: sqrt(total), norm]
    return switch(plan.kind, cases if total.element == "f32" else cases[:2])  # type: ignore[no-any-return]
