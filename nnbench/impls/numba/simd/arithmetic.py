"""Elementwise operations, beyond the operators of `Value`."""

from typing import Any

from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Operand, Value, builder, constant, promote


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
