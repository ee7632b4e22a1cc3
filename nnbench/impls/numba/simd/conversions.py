"""Conversions between element types. They round to nearest even, and integers saturate."""

import math

from llvmlite import ir

from nnbench.impls.numba.simd.arithmetic import at_least, at_most, is_nan, select
from nnbench.impls.numba.simd.host import AVX512, CONVERTS_F16, FEATURES, LANES
from nnbench.impls.numba.simd.shuffles import concatenate, split
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import BITS, Value, builder, call, constant, llvm_type
from nnbench.tensors.types import F8_TYPES, F32_UNIT, TYPES

# Bit patterns.
F32_INFINITY = 0x7F800000
F16_INFINITY = 0x7C00
F16_NAN = 0x7E00
F16_SIGN = 0x8000
F8_NAN = 0x7F
F8_SIGN = 0x80
E5M2_INFINITY = 0x7C
HIGH_16_BITS = -0x10000

F16_DROPPED_BITS = 23 - 10  # of an f32's mantissa
BF16_DROPPED_BITS = 16
F16_REBIAS = 127 - 15  # the difference between the biases of the exponents
E4M3_FROM_F16 = 2.0 ** (15 - 7)  # likewise
# The codes of what overflows each short float, and of its NaN.
SPECIAL_CODES = {"f16": (F16_INFINITY, F16_NAN), "f8_e4m3": (F8_NAN, F8_NAN), "f8_e5m2": (E5M2_INFINITY, F8_NAN)}
GREATEST_F32_IN_S32 = 2.0**31 - 128


class BFloatType(ir.Type):
    """LLVM's own bf16, which llvmlite lacks. Only the instructions that round to it or multiply it need it."""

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
        return narrowed_by_bits(value, "f16")
    half = builder().fptrunc(value.code, half_type(value.lanes))
    return Value(builder().bitcast(half, llvm_type("f16", value.lanes)), "f16", value.lanes)


def from_f8(value: Value) -> Value:
    """Widen by way of f16, which holds all the numbers of both types."""
    bits = value.cast("s16")
    if value.element == "f8_e5m2":
        return from_f16((bits << 8).bitcast("f16"))
    magnitude = bits & F8_NAN
    unsigned = select(magnitude == F8_NAN, F16_NAN, magnitude << 7)
    return from_f16((unsigned | ((bits & F8_SIGN) << 8)).bitcast("f16")) * E4M3_FROM_F16


def narrowed_by_bits(value: Value, element: str) -> Value:
    """Round an f32 to a float with a shorter exponent, for which the processor has no instruction."""
    facts = TYPES[element]
    overflow, nan = SPECIAL_CODES[element]
    dropped = round(math.log2(facts.unit / F32_UNIT))
    rebias = round(math.log2(facts.tiny / TYPES["f32"].tiny))
    magnitude = abs(value)
    normal = at_most(drop_bits(magnitude.bitcast("s32") - (rebias << 23), dropped), overflow)
    # The f32s from this one on are spaced like the subnormals, so the addition does the rounding.
    spaced = constant(facts.tiny * 2**dropped, "f32")
    subnormal = (magnitude + spaced).bitcast("s32") - spaced.bitcast("s32")
    unsigned = select(is_nan(value), nan, select(magnitude < facts.tiny, subnormal, normal))
    sign = (value.bitcast("s32") >> (32 - BITS[element])) & (1 << (BITS[element] - 1))
    return (unsigned | sign).cast(element)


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
    if value.element in F8_TYPES:
        return convert(from_f8(value), element)
    if element in F8_TYPES:
        return narrowed_by_bits(convert(value, "f32"), element)
    if element == "f16":
        return to_f16(convert(value, "f32"))
    if element == "bf16":
        return to_bf16(convert(value, "f32"))
    if BITS[value.element] < 32:
        return convert(value.cast("s32"), element)
    if element in ("f32", "f64", "s64"):
        return value.cast(element)
    if value.is_float:
        return to_integer(value, element)
    return at_most(at_least(value, TYPES[element].least), TYPES[element].greatest).cast(element)
