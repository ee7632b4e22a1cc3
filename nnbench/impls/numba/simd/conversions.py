"""Conversions between element types. They round to nearest even, and integers saturate."""

import math

from llvmlite import ir

from nnbench.impls.numba.simd.arithmetic import at_least, at_most, is_nan, select
from nnbench.impls.numba.simd.host import AVX512, CONVERTS_F16, FEATURES, LANES
from nnbench.impls.numba.simd.shuffles import concatenate, split
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import BITS, Value, builder, call, llvm_type
from nnbench.tensors.types import TYPES

# Bit patterns.
F32_INFINITY = 0x7F800000
F32_HALF = 0x3F000000
F16_INFINITY = 0x7C00
F16_NAN = 0x7E00
F16_SIGN = 0x8000
HIGH_16_BITS = -0x10000

F16_DROPPED_BITS = 23 - 10  # of an f32's mantissa
BF16_DROPPED_BITS = 16
F16_REBIAS = 127 - 15  # the difference between the biases of the exponents
F16_OVERFLOW = 65536
GREATEST_F32_IN_S32 = 2.0**31 - 128


class BFloatType(ir.Type):
    """LLVM's own bf16, which llvmlite lacks. Only the instructions that round to it need it."""

    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = BFloatType()


def half_type(lanes: int) -> object:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def opaque(value: Value) -> Value:
    """Pass an integer through empty inline assembly, so that the optimiser cannot see where it came from."""
    type = value.code.type
    return value.wrap(builder().asm(ir.FunctionType(type, [type]), "", "=r,0", [value.code], side_effect=False))


def from_f16(value: Value) -> Value:
    if not CONVERTS_F16:
        return from_f16_by_bits(value)
    if value.lanes == 1:
        # LLVM would insert a lone f16 into a live register, and that false dependency would serialise a loop.
        return from_f16(opaque(value.cast("s32")).bitcast("f16")).shuffle([0])
    half = builder().bitcast(value.code, half_type(value.lanes))
    return Value(builder().fpext(half, llvm_type("f32", value.lanes)), "f32", value.lanes)


def from_f16_by_bits(value: Value) -> Value:
    bits = value.cast("s32")
    magnitude = (bits & (F16_SIGN - 1)) << F16_DROPPED_BITS
    finite = (magnitude.bitcast("f32") * 2.0**F16_REBIAS).bitcast("s32")  # this normalises subnormals too
    unsigned = select(magnitude >= (F16_INFINITY << F16_DROPPED_BITS), magnitude | F32_INFINITY, finite)
    sign = (bits >> 15) << 31
    return (unsigned | sign).bitcast("f32")


def to_f16(value: Value) -> Value:
    if not CONVERTS_F16:
        return to_f16_by_bits(value)
    half = builder().fptrunc(value.code, half_type(value.lanes))
    return Value(builder().bitcast(half, llvm_type("f16", value.lanes)), "f16", value.lanes)


def to_f16_by_bits(value: Value) -> Value:
    magnitude = at_most(abs(value), F16_OVERFLOW)
    normal = drop_bits(magnitude.bitcast("s32") - (F16_REBIAS << 23), F16_DROPPED_BITS)
    # The f32s from 0.5 on are spaced like f16's subnormals, so the addition does the rounding.
    subnormal = (magnitude + 0.5).bitcast("s32") - F32_HALF
    unsigned = select(is_nan(value), F16_NAN, select(magnitude < TYPES["f16"].tiny, subnormal, normal))
    sign = (value.bitcast("s32") >> 16) & F16_SIGN
    return (unsigned | sign).cast("f16")


def drop_bits(bits: Value, count: int) -> Value:
    """Shift right, and round to nearest even."""
    almost_half = (1 << (count - 1)) - 1
    return (bits + almost_half + ((bits >> count) & 1)) >> count


def to_bf16(value: Value) -> Value:
    # Rounding could turn a NaN with another payload into a number.
    bits = select(is_nan(value), math.nan, value).bitcast("s32")
    return drop_bits(bits, BF16_DROPPED_BITS).cast("bf16")


def convert_computed(value: Value, element: str) -> Value:
    """Convert an f32 that was computed from numbers of the type `element`. This may flush a subnormal.

    Arithmetic gives a NaN the payload of an operand, or none, so there is none that bf16 could not hold.
    """
    if element != "bf16":
        return convert(value, element)
    if not (AVX512 and "avx512bf16" in FEATURES and value.lanes >= LANES):
        return drop_bits(value.bitcast("s32"), BF16_DROPPED_BITS).cast("bf16")
    registers = [register.code for register in split(value, LANES)]
    if len(registers) == 1:
        name = "cvtneps2bf16"
        groups = [registers]
    else:
        name = "cvtne2ps2bf16"
        groups = [[high, low] for low, high in zip(registers[::2], registers[1::2], strict=True)]
    lanes = value.lanes // len(groups)
    rounded = [call(f"llvm.x86.avx512bf16.{name}.512", ir.VectorType(BFLOAT, lanes), *group) for group in groups]
    return concatenate([Value(builder().bitcast(code, llvm_type("bf16", lanes)), "bf16", lanes) for code in rounded])


def even_bf16(pairs: Value) -> Value:
    """Widen the low bf16 of each s32 to f32. That takes one instruction, and no shuffle."""
    return (pairs << BF16_DROPPED_BITS).bitcast("f32")


def odd_bf16(pairs: Value) -> Value:
    """Widen the high bf16 of each s32 to f32. Given the bits of an f32, this truncates it to bf16's precision."""
    return (pairs & HIGH_16_BITS).bitcast("f32")


def truncate_to_bf16(value: Value) -> Value:
    return (value.bitcast("s32") >> BF16_DROPPED_BITS).cast("bf16")


def to_integer(value: Value, element: str) -> Value:
    """Round and saturate. NaN becomes 0."""
    limits = TYPES[element]
    rounded = at_least(select(is_nan(value), 0, value), limits.least).intrinsic("rint")
    if value.element == "f32" and element == "s32":
        # An f32 cannot hold the greatest s32, so that is put in after the cast.
        return select(rounded >= 2.0**31, limits.greatest, at_most(rounded, GREATEST_F32_IN_S32).cast("s32"))
    return at_most(rounded, limits.greatest).cast("s32").cast(element)


@traced
def convert(value: Value, element: str) -> Value:
    if value.element == element:
        return value
    if value.element == "f16":
        return convert(from_f16(value), element)
    if value.element == "bf16":
        return convert(even_bf16(value.cast("s32")), element)
    if element == "f16":
        return to_f16(convert(value, "f32"))
    if element == "bf16":
        return to_bf16(convert(value, "f32"))
    if BITS[value.element] < 32:
        return convert(value.cast("s32"), element)
    if element in ("f32", "f64", "s64"):
        return value.cast(element)
    return to_integer(value if value.is_float else value.cast("f64"), element)
