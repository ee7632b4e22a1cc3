"""The derivatives of the activations, and the places where they jump."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from nnbench.numerics import functions
from nnbench.numerics.functions import Activation
from nnbench.tensors.arrays import Array

IDENTITY: Activation = ("affine", 1.0, 0.0)
BESIDE_A_KINK = 1e-9
# Of the argument x and the result y. As in kernels, the smooth parts come from y.
SLOPES: dict[str, Callable[[Array, Array, float, float], Array]] = {
    "sigmoid": lambda x, y, a, b: y * (1 - y),
    "tanh": lambda x, y, a, b: 1 - y * y,
    "relu": lambda x, y, a, b: x > 0,
    "softsign": lambda x, y, a, b: np.square(1 - np.abs(y)),
    "softplus": lambda x, y, a, b: -np.expm1(-y),
    "leakyrelu": lambda x, y, a, b: np.where(x > 0, 1, a),
    "elu": lambda x, y, a, b: np.where(x > 0, 1, y + a),
    "thresholdedrelu": lambda x, y, a, b: x > a,
    "affine": lambda x, y, a, b: np.full_like(x, a),
    "scaledtanh": lambda x, y, a, b: b * (a - y * y / (a or 1)),
    "hardsigmoid": lambda x, y, a, b: a * (np.abs(a * x + b - 0.5) < 0.5),
}


class Kink(NamedTuple):
    place: float
    jump: float  # of the slope


def slope(x: Array, y: Array, activation: Activation, clip: float) -> Array:
    """Return the derivative of `functions.activate`, which made y of x."""
    name, alpha, beta = activation
    result = SLOPES[name](x, y, alpha, beta).astype(y.dtype, copy=False)
    return np.where(np.abs(x) > clip, 0, result) if clip else result


@cache
def kinks(activation: Activation, clip: float) -> tuple[Kink, ...]:
    name, alpha, beta = activation
    places = [-clip, clip] if clip else []
    if name in ("relu", "leakyrelu", "elu"):
        places.append(0)
    elif name == "thresholdedrelu":
        places.append(alpha)
    elif name == "hardsigmoid" and alpha:
        places += [-beta / alpha, (1 - beta) / alpha]
    found = []
    for place in set(places):
        sides = place + np.array([-BESIDE_A_KINK, BESIDE_A_KINK]) * max(1, abs(place))
        below, above = slope(sides, functions.activate(sides, activation, clip), activation, clip)
        found.append(Kink(place, abs(above - below)))
    return tuple(sorted(kink for kink in found if kink.jump))


def norm_gradient(x: Array, y: Array, gradient: Array, eps: float) -> Array:
    """Return the gradient of x, given that of y = `functions.normalise(x, eps)`."""
    along_y = (gradient * y).mean(-1, keepdims=True)
    centred = gradient - gradient.mean(-1, keepdims=True)
    result: Array = (centred - y * along_y) / np.sqrt(x.var(-1, keepdims=True) + eps)
    return result
