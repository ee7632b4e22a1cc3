"""Exponentials, logarithms and powers of f32 vectors."""

import math
from collections.abc import Sequence

import numpy as np

from nnbench.impls.numba.simd.arithmetic import CURRENT_ROUNDING, at_least, at_most, fma, select, sqrt
from nnbench.impls.numba.simd.host import AVX2, AVX512, LANES, ZEN_5
from nnbench.impls.numba.simd.lookups import permute
from nnbench.impls.numba.simd.shuffles import concatenate, split
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import INT32, Operand, Value, call, constant

LN2 = math.log(2)
MANTISSA_BITS = 23
EXPONENT_BIAS = 127
# Adding this to a small x rounds it to an integer n, and leaves the biased exponent of 2^n in the sum's low bits.
ROUNDING_SHIFT = 1.5 * 2**MANTISSA_BITS + EXPONENT_BIAS
SQRT_HALF_BITS = 0x3F3504F3
# A minimax fit of 2^f for |f| <= 1/2, with the constant term held at 1.
EXP2_COEFFICIENTS = (1, 0.693147203, 0.240226479, 0.0555033247, 0.00961843736, 0.00133988744, 0.000153533618)
# The series of log2(m) / s in s^2, where s = (m - 1) / (m + 1).
LOG2_COEFFICIENTS = tuple(2 / LN2 / odd for odd in (1, 3, 5, 7, 9))
# The reciprocals of a point in each sixteenth of [1, 2). Those at the ends are exact, so the logarithm is 0 at 1.
INTERVAL_BITS = 4
RECIPROCALS = [1, *(float(np.float32(16 / (16.5 + interval))) for interval in range(1, 15)), 0.5]
# A fit of log2(1 + r) / r for -1/32 <= r <= 1/16.
NEAR_1_COEFFICIENTS = (1.442695, -0.7213622, 0.4811115, -0.34370026)
# These stand in for infinity where it would be multiplied by 0.
LARGE_BASE = float(np.finfo(np.float32).max)
LARGE_ROOT = 1e30
BETWEEN_1_AND_2 = 0  # an immediate operand of vgetmantps


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate by Horner's rule. The constant term comes first."""
    total = constant(coefficients[-1], x.element, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def power_of_two(shifted: Value) -> Value:
    """Return 2^n, given n + ROUNDING_SHIFT."""
    return (shifted.bitcast("s32") << MANTISSA_BITS).bitcast("f32")


@traced
def exp2(x: Value) -> Value:
    """Return 2^x to 2 ulps. Results below 2^-126.5 are 0, those above 2^127.5 are infinite, and NaN propagates."""
    x = at_most(at_least(x, -EXPONENT_BIAS), EXPONENT_BIAS + 1)
    shifted = x + ROUNDING_SHIFT
    fraction = x - (shifted - ROUNDING_SHIFT)
    return polynomial(fraction, EXP2_COEFFICIENTS) * power_of_two(shifted)


@traced
def log2(x: Value) -> Value:
    """Return log2(x) to 3 ulps, for a positive normal number, 0 or infinity. NaN propagates."""
    # x = mantissa * 2^exponent, with the mantissa between sqrt(1/2) and sqrt(2).
    exponent = (x.bitcast("s32") - SQRT_HALF_BITS) >> MANTISSA_BITS
    mantissa = (x.bitcast("s32") - (exponent << MANTISSA_BITS)).bitcast("f32")
    s = (mantissa - 1) / (mantissa + 1)
    # (x - 1) * inf is the right answer for 0, infinity and NaN alike.
    integer_part = select((x > 0) & (x < math.inf), exponent.cast("f32"), (x - 1) * math.inf)
    return fma(s, polynomial(s * s, LOG2_COEFFICIENTS), integer_part)


def avx512(name: str, *operands: Value, interval: int | None = None, rounds: bool = True) -> Value:
    """Apply one of AVX-512's instructions for f32 to all lanes, register by register."""
    results = []
    for registers in zip(*(split(operand, LANES) for operand in operands), strict=True):
        first = registers[0]
        arguments = [register.code for register in registers]
        arguments += [] if interval is None else [INT32(interval)]
        arguments += [first.code, constant(-1, "s16").code]  # what masked lanes would keep, and the mask
        arguments += [INT32(CURRENT_ROUNDING)] if rounds else []
        results.append(first.wrap(call(f"llvm.x86.avx512.{name}.ps.512", first.code.type, *arguments)))
    return concatenate(results)


def fills_avx512(lanes: int) -> bool:
    return AVX512 and lanes >= LANES


def log2_by_table(x: Value) -> Value:
    """With a reciprocal c that is near that of the mantissa m, log2(m) = log2(m c) - log2(c), and m c is near 1."""
    mantissa = avx512("mask.getmant", x, interval=BETWEEN_1_AND_2)
    interval = mantissa.bitcast("s32") >> (MANTISSA_BITS - INTERVAL_BITS)
    reciprocal = permute(constant(RECIPROCALS, "f32"), interval)
    logarithm = permute(constant([-math.log2(value) for value in RECIPROCALS], "f32"), interval)
    rest = fma(mantissa, reciprocal, -1)
    return fma(rest, polynomial(rest, NEAR_1_COEFFICIENTS), avx512("mask.getexp", x) + logarithm)


@traced
def power(base: Value, exponent: Operand) -> Value:
    """Return base^exponent, for a base that is not negative and an exponent that is not 0."""
    if not fills_avx512(base.lanes):
        return exp2(log2(base) * exponent)
    logarithm = log2_by_table(base) * exponent
    integer = logarithm.intrinsic("rint")
    # If the logarithm is infinite, the polynomial is NaN, and scaling that still gives 0 or infinity.
    return avx512("mask.scalef", polynomial(logarithm - integer, EXP2_COEFFICIENTS), integer)


def approximate_rsqrt(x: Value) -> Value:
    """Return the processor's estimate of x^-1/2, which is good to 11 bits at least."""
    if fills_avx512(x.lanes):
        return avx512("rsqrt14", x, rounds=False)
    return concatenate(
        [part.wrap(call("llvm.x86.avx.rsqrt.ps.256", part.code.type, part.code)) for part in split(x, 8)]
    )


def inverse_powers(x: Value, factor: Value, quarters: int) -> tuple[Value, Value]:
    """Return factor * x^-p and 1 / x to 6 ulps, for a p of 2, 3 or 4 quarters. From AVX2 on this takes no division.

    Take an estimate r of x^-1/2, so that t = x r^2 is near 1. Then x^-p = r^2p t^-p, and t^-p is about 1 + p - p t.
    """
    if not AVX2 or x.lanes < 8:
        root = sqrt(x)
        return factor / {2: root, 3: root * sqrt(root), 4: x}[quarters], 1 / x
    r = approximate_rsqrt(x)
    if quarters == 3 and fills_avx512(x.lanes) and not ZEN_5:
        # Only on Zen 5 is a 512-bit square root fast. So sqrt(r) is estimated too, and r is made to agree with it.
        root = r * at_most(approximate_rsqrt(r), LARGE_ROOT)
        r = root * root
    else:
        root = sqrt(r)
    square = r * r
    t = at_most(x, LARGE_BASE) * square
    p = quarters / 4
    scaled = factor * (square if quarters == 4 else r) * fma(t, -p, 1 + p)
    # The root comes last, since it takes longest.
    return scaled * root if quarters == 3 else scaled, square * (2 - t)
