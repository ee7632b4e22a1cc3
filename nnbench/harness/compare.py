"""An output against what is expected of it."""

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.tensors.arrays import Array
from nnbench.tensors.slabs import in_slabs, same_bytes
from nnbench.tensors.types import FLOATS, TYPES

NEARLY_ZERO = 1e-300  # far below the spacing of any type
BEYOND_ANY_BOUND = 1e30  # JSON has no infinity
VOTES = range(48, 4096)  # results that tell which way a kernel rounds
LEANING = 0.9  # of 48 fair votes, so many agree once in 10^9 times


def flattened(expected: Expected, part: slice) -> Expected:
    value, bound, copied = expected
    return Expected(value.reshape(-1)[part], None if bound is None else bound.reshape(-1)[part], copied)


def shares(got: Array, expected: Expected, type: str) -> Array:
    """Each element's error over its bound: above 1 is wrong. Never NaN."""
    want = expected.value.astype(np.float64, copy=False)
    bound = np.zeros_like(want) if expected.bound is None else expected.bound
    share: Array = got.astype(np.float64)
    share -= want
    np.abs(share, out=share)
    # With a bound of 0, an exact hit would give NaN and need the closer look below. Only a copy's does.
    share /= bound if expected.copied else np.maximum(bound, NEARLY_ZERO)
    if share.max(initial=0) <= 1:
        return share
    unsure = np.nonzero(~(share <= 1))
    got, want, bound, facts = got[unsure].astype(np.float64), want[unsure], bound[unsure], TYPES[type]
    right = (got == want) | (np.isnan(got) & np.isnan(want)) | (np.isinf(bound) & np.isfinite(want))
    if expected.copied:
        right &= (np.signbit(got) == np.signbit(want)) | np.isnan(want)
    elif type in FLOATS:
        right |= (got == 0) & (np.abs(want) - bound < facts.tiny)  # a subnormal was flushed
        right |= np.isinf(got) & (np.sign(got) * want + bound > facts.greatest) & (bound > 0)  # it may overflow
    share[unsure] = np.where(right, 0, np.fmin(share[unsure], BEYOND_ANY_BOUND))
    return share


def worst_share(got: Array, expected: Expected, type: str) -> float:
    flat, whole = got.reshape(-1), flattened(expected, slice(None))
    if whole.bound is None and same_bytes(flat, whole.value):
        return 0.0
    worst = in_slabs(lambda part: shares(flat[part], flattened(whole, part), type).max(initial=0), flat.size)
    return float(max(worst))


def is_truncated(got: Array, expected: Expected, type: str) -> bool:
    """Whether nearly all of the larger results fall short of the reference."""
    places = slice(None, None, got.size // VOTES.stop | 1)
    got, want = np.abs(got.flat[places].astype(np.float64)), np.abs(expected.value.flat[places])
    votes = (got != want) & (want > max(want.mean() if want.size else 0, TYPES[type].tiny))
    return TYPES[type].size == 2 and votes.sum() >= VOTES.start and (got < want)[votes].mean() > LEANING
