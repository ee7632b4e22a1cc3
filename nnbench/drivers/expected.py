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
    """Half the spacing of a float type's numbers at a float64 magnitude."""
    binade: Array = (np.maximum(magnitude, TYPES[type].tiny).view(np.uint64) & F64_EXPONENT).view(np.float64)
    return binade * TYPES[type].unit


def stored(value: Array, error: Array, type: str) -> tuple[Array, Array]:
    """The value and bound of a float64 result that is off by `error` and then rounded once to its type."""
    if type in FLOATS:
        bound = error + rounding_error(np.abs(value) + error, type)
    else:
        unlimited = np.where(np.isnan(value), 0, value)
        value = unlimited.clip(TYPES[type].least, TYPES[type].greatest)
        bound = np.where(np.abs(unlimited - value) >= error, 0, error + 0.5)  # 0 where it is sure to saturate
    if error.all():
        return value, bound
    exact, rounded = error == 0, convert(value, type).astype(np.float64) if type in FLOATS else np.rint(value)
    return np.where(exact, rounded, value), np.where(exact, 0, bound)
