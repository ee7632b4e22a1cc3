"""Exponentials, logarithms and powers of f32 vectors."""

import math
from collections.abc import Sequence

from nnbench.impls.numba.simd.arithmetic import at_least, at_most, fma, select, sqrt
from nnbench.impls.numba.simd.host import AVX2, AVX512, LANES
from nnbench.impls.numba.simd.shuffles import concatenate, split
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Operand, Value, call, constant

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
# These stand in for infinity where it would be multiplied by 0.
LARGE_BASE = 3e38
LARGE_ROOT = 1e30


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


@traced
def power(base: Value, exponent: Operand) -> Value:
    """Return base^exponent, for a base that is not negative and an exponent that is not 0."""
    return exp2(log2(base) * exponent)


def has_approximate_rsqrt(lanes: int) -> bool:
    return AVX2 and lanes >= 8


def approximate_rsqrt(x: Value) -> Value:
    """Return the processor's estimate of x^-1/2, which is good to 11 bits at least."""

    def of_register(register: Value) -> Value:
        code = register.code
        if AVX512 and register.lanes == 16:
            all_lanes = constant(-1, "s16").code
            return register.wrap(call("llvm.x86.avx512.rsqrt14.ps.512", code.type, code, code, all_lanes))
        return register.wrap(call("llvm.x86.avx.rsqrt.ps.256", code.type, code))

    return concatenate([of_register(register) for register in split(x, min(LANES, x.lanes))])


def inverse_powers(x: Value, factor: Value) -> tuple[Value, Value]:
    """Return factor * x^-3/4 and 1 / x, to 6 ulps. With AVX2 or AVX-512 this takes no division.

    Take an estimate r of x^-1/2, so that t = x r^2 is near 1. Then x^-p = r^2p t^-p, and t^-p is about 1 + p - p t.
    """
    if not has_approximate_rsqrt(x.lanes):
        root = sqrt(x)
        return factor / (root * sqrt(root)), 1 / x
    r = approximate_rsqrt(x)
    finite_x = at_most(x, LARGE_BASE)
    if AVX512 and x.lanes >= LANES:
        # A 512-bit square root is slow. So sqrt(r) is estimated too, and r is made to agree with it.
        root = r * at_most(approximate_rsqrt(r), LARGE_ROOT)
        r = root * root
    else:
        root = sqrt(r)
    t = finite_x * r * r
    return factor * r * fma(t, -0.75, 1.75) * root, r * r * (2 - t)
