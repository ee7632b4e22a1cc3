"""Operations on each lane."""

from collections.abc import Sequence
from typing import Any

from nnbench.impls.numba.simd.host import AVX2, AVX512, LANES
from nnbench.impls.numba.simd.shuffles import join, split
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Operand, Value, alike, builder, call, constant

LN2 = 0.6931471805599453
ROUNDER = 1.5 * 2**23  # adding it leaves a small number's nearest integer in the low bits
# A minimax fit of (2^f - 1) / f for |f| <= 1/2, and the series of log2(m) / s in s^2, where s = (m - 1) / (m + 1).
EXP2_TERMS = (0.693147203, 0.240226479, 0.0555033247, 0.00961843736, 0.00133988744, 0.000153533618)
LOG2_TERMS = tuple(2 / LN2 / odd for odd in (1, 3, 5, 7, 9))


@traced
def splat(value: Operand, lanes: int, element: str = "f32") -> Value:
    return constant(value, element, lanes)


@traced
def select(condition: Any, chosen: Operand, otherwise: Operand) -> Value:
    model = max((v for v in (chosen, otherwise) if isinstance(v, Value)), key=lambda v: v.lanes, default=None)
    element, lanes = (model.element, max(model.lanes, condition.lanes)) if model else ("f32", condition.lanes)
    a, b = constant(chosen, element, lanes), constant(otherwise, element, lanes)
    return a.like(builder().select(condition.code, a.code, b.code))


@traced
def at_least(value: Operand, floor: Operand) -> Value:
    """A NaN in `value` stays."""
    value, floor = alike(value, floor)
    return select(floor > value, floor, value)


@traced
def at_most(value: Operand, ceiling: Operand) -> Value:
    """A NaN in `value` stays."""
    value, ceiling = alike(value, ceiling)
    return select(ceiling < value, ceiling, value)


@traced
def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, fused where the host can."""
    first, *others = alike(a, b, c)
    return first.intrinsic("fmuladd", *others)


@traced
def sqrt(value: Value) -> Value:
    return value.intrinsic("sqrt")


@traced
def keep_first(value: Value, count: Operand, others: Operand = 0) -> Value:
    return select(first_lanes(value.lanes, count), value, others)


def first_lanes(lanes: int, count: Operand) -> Value:
    """`count` may be anything that fits 32 bits."""
    return constant(range(lanes), "s32") < count  # type: ignore[no-any-return]


def polynomial(x: Value, terms: Sequence[float]) -> Value:
    """`terms` start with the constant one."""
    total = constant(terms[-1], x.element, x.lanes)
    for term in reversed(terms[:-1]):
        total = fma(total, x, term)
    return total


def estimate(name: str, value: Value) -> Value | None:
    """`rcp` or `rsqrt` to 11 bits at least, if the host has an instruction for it."""
    width = min(LANES, value.lanes)
    if not AVX2 or width < 8:
        return None

    def of(piece: Value) -> Value:
        if AVX512 and width == 16:
            every = constant(-1, "s16").code
            return piece.like(call(f"llvm.x86.avx512.{name}14.ps.512", piece.code.type, piece.code, piece.code, every))
        return piece.like(call(f"llvm.x86.avx.{name}.ps.256", piece.code.type, piece.code))

    return join([of(piece) for piece in split(value, width)])


@traced
def exp2(x: Value) -> Value:
    """To 2 ulps. Results below 2^-126.5 are 0, those above 2^127.5 are infinite, and NaN stays."""
    x = at_most(at_least(x, -127), 128)
    shifted = x + (ROUNDER + 127)
    fraction = x - (shifted - (ROUNDER + 127))
    return polynomial(fraction, (1, *EXP2_TERMS)) * (shifted.view("s32") << 23).view("f32")


@traced
def log2(x: Value) -> Value:
    """Of a normal number that is not negative, 0 or infinity, to 3 ulps. NaN stays."""
    exponent = (x.view("s32") - 0x3F3504F3) >> 23  # the bits of the root of a half
    mantissa = (x.view("s32") - (exponent << 23)).view("f32")
    s = (mantissa - 1) / (mantissa + 1)
    whole = select((x > 0) & (x < float("inf")), exponent.cast("f32"), (x - 1) * float("inf"))
    return fma(s, polynomial(s * s, LOG2_TERMS), whole)


@traced
def power(base: Value, exponent: Operand) -> Value:
    """For a base that is not negative, and an exponent that is not 0."""
    return exp2(log2(base) * exponent)


def inverse_powers(x: Value, factor: Value) -> tuple[Value, Value]:
    """factor * x^-3/4 and 1 / x, to 6 ulps, without a division. Where t = x r^2 is near 1, t^-p is near 1 + p - p t."""
    r, finite = estimate("rsqrt", x), at_most(x, 3e38)
    if r is None:
        root = sqrt(x)
        return factor / (root * sqrt(root)), 1 / x
    if AVX512 and x.lanes >= LANES and (inverse := estimate("rsqrt", r)):  # its square root is slow
        root = r * at_most(inverse, 1e30)
        r = root * root
    else:
        root = sqrt(r)
    t = finite * r * r
    return factor * r * fma(t, -0.75, 1.75) * root, r * r * (2 - t)
