"""Compares an output with what is expected of it."""

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.numerics.bounded import SPECIAL_NUMBERS, greatest
from nnbench.numerics.rounding import half_ulp
from nnbench.outcome import BEYOND_ANY_BOUND
from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.slabs import SLAB, in_slabs, same_bytes
from nnbench.tensors.types import F8_TYPES, FLOATS, TYPES

NEARLY_ZERO = 1e-300  # far below the spacing of any type
MOST_WHOLE = 2.0**53


def flattened(expected: Expected, places: slice) -> Expected:
    return expected.part(lambda array: array.reshape(-1)[places])


def quick_shares(got: Array, expected: Expected) -> Array:
    """Return each element's error over its bound. An element that needs a closer look gets NaN or more than 1."""
    share: Array = got.astype(np.float64)
    share -= expected.value.astype(np.float64, copy=False)
    if expected.modulus:
        share -= np.rint(share / expected.modulus) * expected.modulus
        # float64 has lost the low bits of a larger number.
        share[np.abs(expected.value) > MOST_WHOLE] = np.inf
    np.abs(share, out=share)
    if expected.copied:
        # Even an exact hit needs the closer look, at the sign of 0.
        share /= 0
    else:
        share /= NEARLY_ZERO if expected.bound is None else expected.bound + NEARLY_ZERO
    if expected.floor is not None:
        share[np.abs(got.astype(np.float64)) < expected.floor] = np.inf
    return share


def is_same(got: Array, want: Array) -> Array:
    result: Array = (got == want) | (np.isnan(got) & np.isnan(want))
    return result


def has_overflowed(got: Array, want: Array, bound: Array, type: str) -> Array:
    """Tell where a result is what its type makes of a value within the bound that is too large for it."""
    limit = TYPES[type].greatest
    if type in F8_TYPES:
        # The bound includes half a spacing for the last rounding, and only what lies as far again above overflows.
        limit += half_ulp(np.array([limit]), type)[0] * 2
    infinities = convert([np.inf, -np.inf], type).astype(np.float64)
    upwards = is_same(got, infinities[0]) & (want + bound > limit)
    downwards = is_same(got, infinities[1]) & (want - bound < -limit)
    result: Array = (upwards | downwards) & (bound > 0)
    return result


def look_closer(share: Array, got: Array, expected: Expected, type: str) -> None:
    """Clear the shares of elements that are right all the same, such as a NaN in its place."""
    unsure = (~(share <= 1)).nonzero()
    expected = expected.part(lambda array: array[unsure])
    got = got[unsure].astype(np.float64)
    want = expected.value.astype(np.float64)
    bound = expected.full_bound()
    is_right = is_same(got, want) | (np.isinf(bound) & np.isfinite(want))
    if expected.copied:
        is_right &= (np.signbit(got) == np.signbit(want)) | np.isnan(want)
    elif type in FLOATS:
        was_flushed = (got == 0) & (np.abs(want) - bound < TYPES[type].flushable) & bool(TYPES[type].flushable)
        is_right |= was_flushed | has_overflowed(got, want, bound, type)
    if expected.overflow is not None:
        for flag, number in SPECIAL_NUMBERS.items():
            is_right |= ((expected.overflow & flag) != 0) & is_same(got, convert(number, type).astype(np.float64))
    if expected.floor is not None:
        is_right &= ~(np.abs(got) < expected.floor)
    if expected.unjudged is not None:
        is_right |= expected.unjudged
    least = np.where(is_right, 0, np.fmin(share[unsure], BEYOND_ANY_BOUND))
    for other in expected.also:
        other_share = shares(got, other, type)
        least = np.where(other_share <= 1, np.minimum(least, other_share), least)
    share[unsure] = least


def shares(got: Array, expected: Expected, type: str) -> Array:
    """Return each element's error over its bound, which is above 1 where it is wrong, and never NaN."""
    share = quick_shares(got, expected)
    if not greatest(share) <= 1:
        look_closer(share, got, expected, type)
    return share


def worst_share_of_slab(got: Array, expected: Expected, type: str) -> float:
    share = quick_shares(got, expected)
    worst = greatest(share)
    if worst <= 1:
        return worst
    look_closer(share, got, expected, type)
    return greatest(share)


def worst_share(got: Array, expected: Expected, type: str) -> float:
    if expected.bound is None and same_bytes(got, expected.value):
        return 0.0
    if got.size <= SLAB and got.shape == expected.value.shape:
        return float(worst_share_of_slab(got, expected, type))
    flat = got.reshape(-1)
    whole = flattened(expected, slice(None))
    return float(max(in_slabs(lambda slab: worst_share_of_slab(flat[slab], flattened(whole, slab), type), flat.size)))
