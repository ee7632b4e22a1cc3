"""The ways in which a number is cut to a type, right and wrong."""

import numpy as np

from nnbench.numerics.bounded import least
from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.types import FLOATS, TYPES

F64_EXPONENT_BITS = np.uint64(0x7FF << 52)


def rounded(values: Array, type: str) -> Array:
    """Round to nearest even in a type, and return to the array's own."""
    return convert(values, type).astype(values.dtype)


def shortened(values: Array, bits: int) -> Array:
    """Round to that many significant bits."""
    fraction, exponent = np.frexp(values)
    result: Array = np.ldexp(np.rint(fraction * 2.0**bits), exponent - bits)
    return result


def truncated(values: Array, type: str) -> Array:
    """Round toward 0."""
    if type not in FLOATS:
        return np.trunc(values)
    nearest = np.array(convert(values, type))
    went_up = np.abs(nearest.astype(np.float64)) > np.abs(values)
    nearest.view(f"u{nearest.itemsize}")[went_up] -= 1
    return nearest


def flushed(values: Array, type: str) -> Array:
    """Replace a type's subnormals by 0."""
    return np.where(np.abs(values) < TYPES[type].tiny, values.dtype.type(0), values)


def nudged(values: Array, ulps: int) -> Array:
    """Move each finite number but 0 up by that many ulps."""
    spacing = np.where(np.isfinite(values) & (values != 0), np.abs(np.spacing(values)), 0)
    result: Array = values + spacing * values.dtype.type(ulps)
    return result


def wrapped(values: Array, type: str) -> Array:
    """Convert to an integer type without saturation."""
    whole: Array = np.fmod(np.rint(np.nan_to_num(values)), 2.0**32)
    return whole.astype(np.int64).astype(TYPES[type].numpy_name)


def is_beyond_f32(values: Array) -> Array:
    """Tell where f32 has to round. It does not at a NaN."""
    single: Array = values.astype(np.float32)
    return (single < values) | (single > values)


def half_ulp(magnitude: Array, type: str) -> Array:
    """Turn float64 magnitudes, in place, into half the spacing of a type's numbers at each."""
    if not least(magnitude) >= TYPES[type].tiny:
        np.maximum(magnitude, TYPES[type].tiny, out=magnitude)
    # What is left of a magnitude is the power of two below it.
    bits = magnitude.view(np.uint64)
    bits &= F64_EXPONENT_BITS
    magnitude *= TYPES[type].unit
    return magnitude


def stored_bound(value: Array, error: Array, type: str) -> tuple[Array, Array]:
    """Return the value and the bound of a float64 result that is off by `error` and then rounded once to a type.

    Where the error is 0, the value comes back rounded and has to be met exactly.
    """
    is_exact = error == 0
    exact_count = np.count_nonzero(is_exact)
    if type in FLOATS and exact_count == error.size:
        return rounded(value, type), error
    if type in FLOATS:
        bound = half_ulp(np.abs(value) + error, type)
        bound += error
    else:
        unlimited = np.where(np.isnan(value), 0, value)
        value = np.minimum(np.maximum(unlimited, TYPES[type].least), TYPES[type].greatest)
        surely_saturates = np.abs(unlimited - value) >= error
        bound = np.where(surely_saturates, 0, error + 0.5)
    if exact_count:
        value = value.copy()
        value[is_exact] = rounded(value[is_exact], type) if type in FLOATS else np.rint(value[is_exact])
        bound[is_exact] = 0
    return value, bound
