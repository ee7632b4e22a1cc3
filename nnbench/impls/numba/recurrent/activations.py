"""The activation functions, on vectors."""

import math
from collections.abc import Callable
from typing import NamedTuple

from nnbench.impls.numba.simd.arithmetic import at_least, at_most, fma, select
from nnbench.impls.numba.simd.powers import LN2, ROUNDING_SHIFT, exp2, log2, power_of_two
from nnbench.impls.numba.simd.values import Operand, Value

LOG2E = math.log2(math.e)
SATURATED = 32  # e^-32 is far below an ulp of 1, so sigmoid and tanh are flat beyond this exponent


def clamp(value: Value, limit: Operand) -> Value:
    return at_most(at_least(value, -limit), limit)


class Ratio(NamedTuple):
    """A division that is put off, so that the product of two ratios needs only one."""

    numerator: Value
    denominator: Value

    def times(self, other: "Ratio") -> Value:
        return self.numerator * other.numerator / (self.denominator * other.denominator)

    @property
    def value(self) -> Value:
        return self.numerator / self.denominator


def exponential(x: Value, slope: float) -> tuple[Value, Ratio]:
    """Return e^(slope x) as 2^n times 2^f, where 2^f is the [3/3] Padé approximant, which is good to 2^-27.

    Sigmoid and tanh divide anyway, and the ratio has a much shorter dependency chain than exp2's polynomial.
    """
    x = clamp(x, SATURATED / abs(slope))
    shifted = fma(x, slope * LOG2E, ROUNDING_SHIFT)
    f = fma(x, slope * LOG2E, ROUNDING_SHIFT - shifted)
    f_squared = f * f
    even = f_squared + 10 / LN2**2
    odd = fma(f_squared, LN2 / 12, 5 / LN2)
    return power_of_two(shifted), Ratio(fma(f, odd, even), fma(-f, odd, even))


def sigmoid(x: Value) -> Ratio:
    """With e^-x = scale * p / q, 1 / (1 + e^-x) is q / (q + scale * p)."""
    scale, (p, q) = exponential(x, -1)
    return Ratio(q, fma(scale, p, q))


def tanh(x: Value) -> Ratio:
    """With e^-2x = scale * p / q, tanh(x) is (q - scale * p) / (q + scale * p)."""
    scale, (p, q) = exponential(x, -2)
    return Ratio(fma(-scale, p, q), fma(scale, p, q))


# Each takes x, and the activation's parameters alpha and beta.
ACTIVATIONS: dict[str, Callable[[Value, Operand, Operand], Value]] = {
    "sigmoid": lambda x, a, b: sigmoid(x).value,
    "tanh": lambda x, a, b: tanh(x).value,
    "relu": lambda x, a, b: at_least(x, 0),
    "softsign": lambda x, a, b: x / (1 + abs(x)),
    "softplus": lambda x, a, b: fma(log2(1 + exp2(abs(x) * -LOG2E)), LN2, at_least(x, 0)),
    "leakyrelu": lambda x, a, b: select(x >= 0, x, x * a),
    "elu": lambda x, a, b: select(x >= 0, x, (exp2(x * LOG2E) - 1) * a),
    "thresholdedrelu": lambda x, a, b: select(x <= a, 0, x),
    "affine": lambda x, a, b: fma(x, a, b),
    "scaledtanh": lambda x, a, b: tanh(x * b).value * a,
    "hardsigmoid": lambda x, a, b: at_most(at_least(fma(x, a, b), 0), 1),
}
