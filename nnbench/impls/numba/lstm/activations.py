"""The activation functions, on vectors."""

import math
from collections.abc import Callable
from typing import NamedTuple

from nnbench.impls.numba.simd.arithmetic import LN2, ROUNDER, at_least, at_most, exp2, fma, log2, select
from nnbench.impls.numba.simd.values import Operand, Value

LOG2E = math.log2(math.e)
SATURATED = 32  # beyond e to this power, nothing changes that an f32 next to 1 could show


def clamp(value: Value, limit: Operand) -> Value:
    return at_most(at_least(value, -limit), limit)


class Ratio(NamedTuple):
    """A division that is put off, so that a product of two needs only one."""

    above: Value
    below: Value

    def times(self, other: "Ratio") -> Value:
        return self.above * other.above / (self.below * other.below)

    @property
    def value(self) -> Value:
        return self.above / self.below


def exponential(x: Value, slope: float) -> tuple[Value, Ratio]:
    """Of `slope * x`: a power of two, and the Padé approximant of the rest, which is good to 2^-27.

    Its users divide anyway, and this has a much shorter chain of operations than exp2's polynomial.
    """
    x = clamp(x, SATURATED / abs(slope))
    shifted = fma(x, slope * LOG2E, ROUNDER + 127)
    fraction = fma(x, slope * LOG2E, (ROUNDER + 127) - shifted)
    square = fraction * fraction
    even, odd = square + 10 / LN2**2, fma(square, LN2 / 12, 5 / LN2)
    return (shifted.view("s32") << 23).view("f32"), Ratio(fma(fraction, odd, even), fma(-fraction, odd, even))


def sigmoid(x: Value) -> Ratio:
    power, (above, below) = exponential(x, -1)
    return Ratio(below, fma(power, above, below))


def tanh(x: Value) -> Ratio:
    power, (above, below) = exponential(x, -2)
    return Ratio(fma(-power, above, below), fma(power, above, below))


FUNCTIONS: dict[str, Callable[[Value, Operand, Operand], Value]] = {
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
