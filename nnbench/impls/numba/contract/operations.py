"""Each algorithm as a map of the elements, an operation that combines them, and a finish for the result."""

import math
from typing import Any, NamedTuple

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls.numba.simd.arithmetic import at_least, extreme, select, sqrt
from nnbench.impls.numba.simd.control import switch
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.powers import power
from nnbench.impls.numba.simd.values import BITS, UNSIGNED, Value
from nnbench.tensors.types import FLOATS, TYPES

S32 = TYPES["s32"]
MAPS_BY_POWER = {1.0: "abs", 2.0: "square"}
INTEGERS_BY_BITS = {8: "u8", 16: "s16", 32: "s32"}
NAN_PAYLOADS = {"f16": (1 << 10) - 1, "bf16": (1 << 7) - 1, "f8_e5m2": 3, "f8_e4m3": 1}  # of each sign
# The kinds of finish.
UNCHANGED, MEAN, SQUARE_ROOT, NORM = range(4)


class Operation(NamedTuple):
    map: str  # identity, bits, key, abs, square or power
    combine: str  # add, multiply, max, min, or, unsigned_min
    accumulator: str  # an element type

    @property
    def identity(self) -> float:
        """The value that leaves any other unchanged when they are combined."""
        if self.combine not in ("max", "min"):
            return {"multiply": 1, "unsigned_min": -1}.get(self.combine, 0)
        if self.accumulator == "f32":
            return -math.inf if self.combine == "max" else math.inf
        count = 1 << BITS[self.accumulator]
        least = 0 if self.accumulator in UNSIGNED else -count // 2
        return least if self.combine == "max" else least + count - 1


def register_lanes(accumulator: str) -> int:
    """Narrow accumulators have more lanes in a register."""
    return max(LANES, LANES * 32 // BITS[accumulator])


def operation_of(problem: Contract) -> Operation:
    """What only compares elements keeps their width, so that a register holds as many as it can.

    Integers are summed and multiplied in a type that is wide enough to be exact wherever dst does not saturate.
    """
    alg = problem.alg
    is_float = problem.sdt in FLOATS
    # The maximum of nothing is an infinity, which only a float can hold.
    accumulator = "f32" if is_float or not problem.length else "s32"
    if alg in ("max", "min") and not problem.length:
        return Operation("identity", alg, accumulator)
    if alg in ("max", "min") and problem.sdt in NAN_PAYLOADS:
        return Operation("key", alg, f"s{BITS[problem.sdt]}")
    if alg in ("max", "min"):
        return Operation("identity", alg, problem.sdt)
    if alg in ("all", "any"):
        return Operation("bits", "unsigned_min" if alg == "all" else "or", INTEGERS_BY_BITS[BITS[problem.sdt]])
    if alg == "prod":
        return Operation("identity", "multiply", "f32" if is_float else "f64")
    if alg in ("sum", "mean", "l1"):
        if not is_float and problem.length * (TYPES[problem.sdt].greatest + 1) > S32.greatest:
            accumulator = "s64"
        return Operation("abs" if alg == "l1" else "identity", "add", accumulator)
    exponent = problem.p if alg in LP_NORMS else 2
    return Operation(MAPS_BY_POWER.get(exponent, "power"), "add", "f32")


def flip_negatives(bits: Value) -> Value:
    """Turn the bits of short floats into integers that have the same order, or back."""
    sign_bit = BITS[bits.element] - 1
    return bits ^ ((bits >> sign_bit) & ((1 << sign_bit) - 1))


def key_shift(operation: Operation, element: str) -> int:
    """Adding this to such an integer wraps the NaNs of one sign around, so that those of both signs win."""
    return NAN_PAYLOADS[element] if operation.combine == "min" else -NAN_PAYLOADS[element]


def apply_map(operation: Operation, stored: Value, p: Any) -> Value:
    """Turn elements of the source into the accumulator's type."""
    if operation.map == "key":
        return flip_negatives(stored.bitcast(operation.accumulator)) + key_shift(operation, stored.element)
    if operation.map == "bits":  # which are 0 only for a zero
        bits = stored.bitcast(operation.accumulator)
        return bits & ((1 << (BITS[stored.element] - 1)) - 1) if stored.element in FLOATS else bits
    x = convert(stored, operation.accumulator)
    match operation.map:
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
        case "or":
            return total | x
        case "unsigned_min":
            return total.intrinsic("umin", x)
    return extreme(operation.combine, total, x)


class Finish(NamedTuple):
    """What the epilogue does to a result. A norm is max(total + addend, floor) ** exponent."""

    decoding: str = ""  # "truth" for the map to bits, or the float type of keys
    key_shift: int = 0
    kind: int = UNCHANGED
    divisor: int = 1
    addend: float = 0.0
    floor: float = 0.0
    exponent: float = 1.0


NO_FINISH = Finish()


def finish_of(problem: Contract, operation: Operation) -> Finish:
    if operation.map == "bits":
        return Finish("truth")
    if operation.map == "key":
        return Finish(problem.sdt, key_shift(operation, problem.sdt))
    if problem.alg not in LP_NORMS:
        kind = {"mean": MEAN, "l2": SQUARE_ROOT}.get(problem.alg, UNCHANGED)
        return Finish(kind=kind, divisor=problem.length)
    exponent = 1.0 if "power" in problem.alg else 1 / problem.p
    if problem.alg.endswith("max"):
        return Finish(kind=NORM, floor=problem.eps, exponent=exponent)
    return Finish(kind=NORM, addend=problem.eps, exponent=exponent)


def decode(args: Any, total: Value) -> Value:
    """`args` has the fields of a Finish."""
    if args.decoding == "truth":
        return (total != 0).cast(total.element)  # type: ignore[no-any-return]
    return flip_negatives(total - args.key_shift).bitcast(args.decoding) if args.decoding else total


def apply_finish(args: Any, total: Value) -> Value:
    """`args` has the fields of a Finish. Norms accumulate in f32, so other types get no code for them."""

    def norm() -> Value:
        base = at_least(total + args.addend, args.floor)
        return select(args.exponent == 1, base, power(base, args.exponent))

    kinds = [lambda: total, lambda: total / args.divisor]
    if total.element == "f32":
        kinds += [lambda: sqrt(total), norm]
    return switch(args.kind, kinds)  # type: ignore[no-any-return]
