"""The functions that all arithmetics share, on plain arrays."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnbench.tensors.arrays import Array

Activation = tuple[str, float, float]  # a name in ACTIVATIONS, alpha and beta


def erf(values: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(values), values.dtype)


# Each is monotonic, or nearly so, which lets a bound look at the two ends of an interval.
ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "sigmoid": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, a, b: np.tanh(x),
    "erf": lambda x, a, b: erf(x),
    "relu": lambda x, a, b: np.maximum(x, 0),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "softplus": lambda x, a, b: np.logaddexp(0, x),
    "leakyrelu": lambda x, a, b: np.where(x >= 0, x, a * x),
    "elu": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "thresholdedrelu": lambda x, a, b: np.where(x <= a, 0, x),
    "affine": lambda x, a, b: a * x + b,
    "scaledtanh": lambda x, a, b: a * np.tanh(b * x),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
}
# A kernel can only approximate these. The others take a few exact steps.
APPROXIMATED = ("sigmoid", "tanh", "erf", "softsign", "softplus", "elu", "scaledtanh")


def clamp(values: Array, limit: float) -> Array:
    """Limit the magnitudes. A limit of 0 means none."""
    return np.clip(values, -limit, limit) if limit else values


def activate(values: Array, activation: Activation, clip: float = 0) -> Array:
    name, alpha, beta = activation
    return ACTIVATIONS[name](clamp(values, clip), alpha, beta)


def power(base: Array, exponent: float) -> Array:
    if abs(exponent) != 0.75:
        return base**exponent
    # LRN's usual exponent is four times as fast by roots.
    root: Array = np.sqrt(base)
    root *= np.sqrt(root)
    return root if exponent > 0 else 1 / root


def normalise(values: Array, eps: float) -> Array:
    """Give the last axis a mean of 0 and a variance of 1."""
    centred = values - values.mean(-1, keepdims=True)
    result: Array = centred / np.sqrt(values.var(-1, keepdims=True) + eps)
    return result


class Window(NamedTuple):
    """The places from `below` before a place to `above` after it, on each of some axes, cut off at the borders."""

    axes: tuple[int, ...]
    below: int
    above: int
    transposed: bool = False  # it is the transpose of a forward pass's window
    offset: float = 0.0  # a constant that the formula adds later, and that a running sum may start from

    def transpose(self) -> "Window":
        """Return the window of the places whose own window holds a place. A gradient is summed over it."""
        return Window(self.axes, self.above, self.below, not self.transposed)

    def taps(self, shape: tuple[int, ...]) -> int:
        """Count the places in the fullest window of an array."""
        return max(1, math.prod(min(self.below + 1 + self.above, shape[axis]) for axis in self.axes))


def window_sum(values: Array, window: Window) -> Array:
    for axis in window.axes:
        source = values.swapaxes(0, axis)
        total = source.copy(order="K")
        for shift in range(1, min(window.below + 1, len(source))):
            total[shift:] += source[:-shift]
        for shift in range(1, min(window.above + 1, len(source))):
            total[:-shift] += source[shift:]
        values = total.swapaxes(0, axis)
    return values
