"""Between element types, with rounding to nearest even and saturation."""

import math

from llvmlite import ir

from nnbench.impls.numba.simd.arithmetic import at_least, at_most, select
from nnbench.impls.numba.simd.host import CONVERTS_F16
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import BITS, Value, builder, llvm_type
from nnbench.tensors.types import TYPES

F32_INFINITY = 0x7F800000
F16_TO_F32 = 2.0**112  # the ratio of a number to the f32 that has its f16 exponent and mantissa


def half_type(lanes: int) -> object:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def hidden(value: Value) -> Value:
    """The same integer, of which LLVM knows nothing."""
    type = value.code.type
    return value.like(builder().asm(ir.FunctionType(type, [type]), "", "=r,0", [value.code], side_effect=False))


def from_f16(value: Value) -> Value:
    if CONVERTS_F16 and value.lanes == 1:
        # Or LLVM inserts it into a register that is in use, so that each turn of a loop waits for the last.
        return from_f16(hidden(value.cast("s32")).view("f16")).pick([0])
    if CONVERTS_F16:
        half = builder().bitcast(value.code, half_type(value.lanes))
        return Value(builder().fpext(half, llvm_type("f32", value.lanes)), "f32", value.lanes)
    bits = value.cast("s32")
    size = (bits & 0x7FFF) << 13
    finite = (size.view("f32") * F16_TO_F32).view("s32")
    return (select(size >= 0x7C00 << 13, size | F32_INFINITY, finite) | (bits >> 15 << 31)).view("f32")


def to_f16(value: Value) -> Value:
    if CONVERTS_F16:
        half = builder().fptrunc(value.code, half_type(value.lanes))
        return Value(builder().bitcast(half, llvm_type("f16", value.lanes)), "f16", value.lanes)
    size = at_most(abs(value), 65536)
    bits = size.view("s32")
    normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
    subnormal = (size + 0.5).view("s32") - 0x3F000000  # the addition rounds to the spacing of f16's subnormals
    rounded = select(value != value, 0x7E00, select(size < TYPES["f16"].tiny, subnormal, normal))
    return (rounded | (value.view("s32") >> 16 & 0x8000)).cast("f16")


def to_bf16(value: Value) -> Value:
    bits = select(value != value, math.nan, value).view("s32")  # rounding could turn another NaN into a number
    return (bits + 0x7FFF + (bits >> 16 & 1) >> 16).cast("bf16")


def to_integer(value: Value, element: str) -> Value:
    least, greatest = TYPES[element].least, TYPES[element].greatest
    whole = at_least(select(value != value, 0, value), least).intrinsic("rint")
    if value.element == "f32" and element == "s32":  # an f32 cannot hold the greatest s32
        return select(whole >= 2.0**31, greatest, at_most(whole, 2.0**31 - 128).cast("s32"))
    return at_most(whole, greatest).cast("s32").cast(element)


@traced
def convert(value: Value, element: str) -> Value:
    if value.element == element:
        return value
    if value.element == "f16":
        return convert(from_f16(value), element)
    if value.element == "bf16":
        return convert((value.cast("s32") << 16).view("f32"), element)
    if element in ("f16", "bf16"):
        return (to_f16 if element == "f16" else to_bf16)(convert(value, "f32"))
    if BITS[value.element] < 32:
        return convert(value.cast("s32"), element)
    if element in ("f32", "f64", "s64"):
        return value.cast(element)
    return to_integer(value if value.is_float else value.cast("f64"), element)
