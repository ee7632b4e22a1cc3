"""What an output must be: the reference's value, and how far from it each element may lie."""

from typing import NamedTuple

import numpy as np

from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.types import FLOATS, TYPES

POWER_ROUNDINGS = 36  # OpenCL allows pow 16 ulps, each up to two units, and a few products follow
F64_EXPONENT = np.uint64(0x7FF << 52)


class Expected(NamedTuple):
    value: Array
    bound: Array | None = None  # None: `value` is in the output's type, and has to be met exactly
    copied: bool = False  # no arithmetic was done, so subnormals and the sign of zero must survive too


def rounding_error(magnitude: Array, type: str) -> Array:
    """Half the spacing of the type's numbers at a float64 magnitude."""
    if type not in FLOATS:
        return np.full_like(magnitude, 0.5)
    binade: Array = (np.maximum(magnitude, TYPES[type].tiny).view(np.uint64) & F64_EXPONENT).view(np.float64)
    return binade * TYPES[type].unit


def stored(value: Array, error: Array, type: str) -> tuple[Array, Array]:
    """The value and bound of a float64 result that is off by `error` and then rounded once to its type."""
    bound = error + rounding_error(np.abs(value) + error, type)
    if type not in FLOATS:
        value = np.clip(np.where(np.isnan(value), 0, value), TYPES[type].least - error, TYPES[type].greatest + error)
        bound[(value == TYPES[type].least - error) | (value == TYPES[type].greatest + error)] = 0
        value = np.clip(value, TYPES[type].least, TYPES[type].greatest)
    if not error.all():
        exact = error == 0
        value, bound = np.where(exact, convert(value, type).astype(np.float64), value), np.where(exact, 0, bound)
    return value, bound
