"""What each kind of post-op does to a vector."""

import math
from collections.abc import Callable

from nnbench.impls.numba.recurrent.activations import ACTIVATIONS, LOG2E, sigmoid, tanh
from nnbench.impls.numba.simd.arithmetic import at_least, at_most, extreme, fma, select, sqrt
from nnbench.impls.numba.simd.powers import LN2, exp2, log2, polynomial, power
from nnbench.impls.numba.simd.values import Value
from nnbench.tensors.types import TYPES

GELU_CUBE = 0.044715
# erfc(x) is about t P(t) e^(-x^2) with t = 1 / (1 + p x), to 1.5e-7 (Abramowitz and Stegun, 7.1.26).
ERFC_P = 0.3275911
ERFC_COEFFICIENTS = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


def flushed(x: Value) -> Value:
    """The logarithm takes no subnormal."""
    return select(abs(x) < TYPES["f32"].tiny, 0, x)


def exp(x: Value) -> Value:
    """As a square, since exp2 stops short of both ends of f32."""
    root = exp2(x * (LOG2E / 2))
    return root * root


def log(x: Value) -> Value:
    return select(x < 0, math.nan, log2(flushed(x)) * LN2)


def signed_power(x: Value, exponent: Value) -> Value:
    """As C's pow. A negative base needs a whole exponent, and an odd one keeps its sign."""
    half = exponent * 0.5
    root = power(flushed(abs(x)), half)
    is_whole = exponent.intrinsic("rint") == exponent
    sign = select(is_whole, select(half.intrinsic("rint") == half, 1, -1), math.nan)
    return select(exponent == 0, 1, root * root * select(x < 0, sign, 1))


def normal_cdf(x: Value) -> Value:
    z = abs(x) * math.sqrt(0.5)
    t = 1 / fma(z, ERFC_P, 1)
    tail = polynomial(t, ERFC_COEFFICIENTS) * t * exp2(z * z * -LOG2E) * 0.5
    return select(x > 0, 1 - tail, tail)


def gelu_tanh(x: Value) -> Value:
    """(1 + tanh(z)) / 2 is sigmoid(2 z)."""
    return x * sigmoid(x * fma(x * x, GELU_CUBE, 1) * math.sqrt(8 / math.pi)).value


def softplus(x: Value) -> Value:
    return ACTIVATIONS["softplus"](x, 0, 0)


def truth(mask: Value) -> Value:
    return select(mask, 1, 0)


# Each takes the result so far, alpha and beta.
ELTWISE: dict[str, Callable[[Value, Value, Value], Value]] = {
    "abs": lambda y, a, b: abs(y),
    "clip": lambda y, a, b: at_most(at_least(y, a), b),
    "elu": ACTIVATIONS["elu"],
    "exp": lambda y, a, b: exp(y),
    "gelu_erf": lambda y, a, b: y * normal_cdf(y),
    "gelu_tanh": lambda y, a, b: gelu_tanh(y),
    "hardsigmoid": ACTIVATIONS["hardsigmoid"],
    "hardswish": lambda y, a, b: y * ACTIVATIONS["hardsigmoid"](y, a, b),
    "linear": ACTIVATIONS["affine"],
    "log": lambda y, a, b: log(y),
    "logistic": ACTIVATIONS["sigmoid"],
    "mish": lambda y, a, b: y * tanh(softplus(y)).value,
    "pow": lambda y, a, b: signed_power(y, b) * a,
    "relu": ACTIVATIONS["leakyrelu"],
    "round": lambda y, a, b: y.intrinsic("rint"),
    "soft_relu": lambda y, a, b: softplus(y * a) / a,
    "sqrt": lambda y, a, b: sqrt(y),
    "square": lambda y, a, b: y * y,
    "swish": lambda y, a, b: y * sigmoid(y * a).value,
    "tanh": ACTIVATIONS["tanh"],
}
# Each takes the result so far and its operand.
BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda y, t: y + t,
    "sub": lambda y, t: y - t,
    "mul": lambda y, t: y * t,
    "div": lambda y, t: y / t,
    "min": lambda y, t: extreme("min", y, t),
    "max": lambda y, t: extreme("max", y, t),
    "eq": lambda y, t: truth(y == t),
    "ne": lambda y, t: truth(y != t),
    "lt": lambda y, t: truth(y < t),
    "le": lambda y, t: truth(y <= t),
    "gt": lambda y, t: truth(y > t),
    "ge": lambda y, t: truth(y >= t),
}
