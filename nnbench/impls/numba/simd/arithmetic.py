"""Elementwise operations, beyond the operators of `Value`."""

from typing import Any

from nnbench.impls.numba.simd.host import AVX512, LANES
from nnbench.impls.numba.simd.shuffles import concatenate, split
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import INT32, UNSIGNED, Operand, Value, builder, call, constant, promote

CURRENT_ROUNDING = 4  # an immediate operand of AVX-512's instructions


@traced
def splat(value: Operand, lanes: int, element: str = "f32") -> Value:
    return constant(value, element, lanes)


@traced
def select(condition: Any, if_true: Operand, if_false: Operand) -> Value:
    """Choose lane by lane. Two Python numbers give an f32."""
    values = [operand for operand in (if_true, if_false) if isinstance(operand, Value)]
    element = max(values, key=lambda value: value.lanes).element if values else "f32"
    lanes = max(value.lanes for value in (condition, *values))
    a = constant(if_true, element, lanes)
    b = constant(if_false, element, lanes)
    return a.wrap(builder().select(condition.code, a.code, b.code))


@traced
def at_least(value: Operand, floor: Operand) -> Value:
    """Return max(value, floor). A NaN in `value` propagates, and one in `floor` does not, as with x86's maxps."""
    value, floor = promote(value, floor)
    return select(floor > value, floor, value)


@traced
def at_most(value: Operand, ceiling: Operand) -> Value:
    """Return min(value, ceiling). A NaN in `value` propagates, and one in `ceiling` does not."""
    value, ceiling = promote(value, ceiling)
    return select(ceiling < value, ceiling, value)


@traced
def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """Return a * b + c, fused if the processor can."""
    a, b, c = promote(a, b, c)
    return a.intrinsic("fmuladd", b, c)


@traced
def sqrt(value: Value) -> Value:
    return value.intrinsic("sqrt")


def is_nan(value: Value) -> Value:
    return value != value  # type: ignore[no-any-return]


def extreme(kind: str, a: Value, b: Value) -> Value:
    """Return the "max" or the "min" of two vectors of one type. A NaN in either propagates."""
    if not a.is_float:
        return a.intrinsic(("u" if a.element in UNSIGNED else "s") + kind, b)
    if AVX512 and a.lanes >= LANES:
        # Under a mask this takes two instructions. Given two selections, LLVM would make four of them.
        name = f"llvm.x86.avx512.{kind}.ps.512"
        pairs = zip(split(a, LANES), split(b, LANES), strict=True)
        registers = [x.wrap(call(name, x.code.type, y.code, x.code, INT32(CURRENT_ROUNDING))) for x, y in pairs]
        return select(is_nan(b), b, concatenate(registers))
    number = at_least(a, b) if kind == "max" else at_most(a, b)
    return (number.bitcast("s32") | -is_nan(b).cast("s32")).bitcast("f32")  # all bits set are a NaN too


@traced
def align_down(count: Any, multiple: int) -> Any:
    """Round down to a multiple of a power of two."""
    return count & -multiple


def prefix_mask(lanes: int, count: Operand) -> Any:
    """Return a mask of the first `count` lanes. `count` may be any number that fits 32 bits."""
    return constant(range(lanes), "s32") < count


@traced
def mask_tail(value: Value, count: Operand, fill: Operand = 0) -> Value:
    """Keep the first `count` lanes, and put `fill` in the others."""
    return select(prefix_mask(value.lanes, count), value, fill)
