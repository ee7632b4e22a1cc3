"""Each algorithm as a map of the elements, an operation that combines them, and a finish for the result."""

import math
from typing import Any, NamedTuple

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls.numba.simd.arithmetic import at_least, at_most, is_nan, select, sqrt
from nnbench.impls.numba.simd.control import switch
from nnbench.impls.numba.simd.powers import power
from nnbench.impls.numba.simd.values import Value
from nnbench.tensors.types import FLOATS, TYPES

S32 = TYPES["s32"]
MAPS_BY_POWER = {1.0: "abs", 2.0: "square"}
# The kinds of finish.
UNCHANGED, MEAN, SQUARE_ROOT, NORM = range(4)


class Operation(NamedTuple):
    map: str  # identity, nonzero, abs, square or power
    combine: str  # add, multiply, max, min, and, or
    accumulator: str  # an element type

    @property
    def identity(self) -> float:
        """The value that leaves any other unchanged when they are combined."""
        if self.combine == "max":
            return -math.inf if self.accumulator == "f32" else S32.least
        if self.combine == "min":
            return math.inf if self.accumulator == "f32" else S32.greatest
        return 1 if self.combine in ("multiply", "and") else 0


def operation_of(problem: Contract) -> Operation:
    """Integers are summed and multiplied in a type that is wide enough to be exact wherever dst does not saturate."""
    alg = problem.alg
    is_float = problem.sdt in FLOATS
    # The maximum of nothing is an infinity, which only a float can hold.
    accumulator = "f32" if is_float or not problem.length else "s32"
    if alg in ("max", "min"):
        return Operation("identity", alg, accumulator)
    if alg in ("all", "any"):
        return Operation("nonzero", "and" if alg == "all" else "or", "s32")
    if alg == "prod":
        return Operation("identity", "multiply", "f32" if is_float else "f64")
    if alg in ("sum", "mean", "l1"):
        if not is_float and problem.length * (TYPES[problem.sdt].greatest + 1) > S32.greatest:
            accumulator = "s64"
        return Operation("abs" if alg == "l1" else "identity", "add", accumulator)
    exponent = problem.p if alg in LP_NORMS else 2
    return Operation(MAPS_BY_POWER.get(exponent, "power"), "add", "f32")


def apply_map(operation: Operation, x: Value, p: Any) -> Value:
    match operation.map:
        case "nonzero":
            return (x != 0).cast("s32")  # type: ignore[no-any-return]
        case "abs":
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
    extreme = at_least(total, x) if operation.combine == "max" else at_most(total, x)
    if not x.is_float:
        return extreme
    # A NaN in `total` has propagated already. Where x is a NaN, all bits are set, which makes a NaN too.
    return (extreme.bitcast("s32") | -is_nan(x).cast("s32")).bitcast("f32")


class Finish(NamedTuple):
    """What the epilogue does to a result. A norm is max(total + addend, floor) ** exponent."""

    kind: int = UNCHANGED
    divisor: int = 1
    addend: float = 0.0
    floor: float = 0.0
    exponent: float = 1.0


NO_FINISH = Finish()


def finish_of(problem: Contract) -> Finish:
    if problem.alg not in LP_NORMS:
        kind = {"mean": MEAN, "l2": SQUARE_ROOT}.get(problem.alg, UNCHANGED)
        return Finish(kind, divisor=problem.length)
    exponent = 1.0 if "power" in problem.alg else 1 / problem.p
    if problem.alg.endswith("max"):
        return Finish(NORM, floor=problem.eps, exponent=exponent)
    return Finish(NORM, addend=problem.eps, exponent=exponent)


def apply_finish(args: Any, total: Value) -> Value:
    """`args` has the fields of a Finish. Norms accumulate in f32, so other types get no code for them."""

    def norm() -> Value:
        base = at_least(total + args.addend, args.floor)
        return select(args.exponent == 1, base, power(base, args.exponent))

    kinds = [lambda: total, lambda: total / args.divisor]
    if total.element == "f32":
        kinds += [lambda: sqrt(total), norm]
    return switch(args.kind, kinds)  # type: ignore[no-any-return]
