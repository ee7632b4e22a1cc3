"""An output against what is expected of it."""

from typing import NamedTuple

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import in_slabs, same_bytes
from nnbench.tensors.types import FLOATS, TYPES

BEYOND_ANY_BOUND = 1e30  # JSON has no infinity


class Round(NamedTuple):
    """One set of inputs, and what must come of them."""

    fill: str
    inputs: Arrays
    expected: dict[str, Expected]
    repeats: int = 0  # further calls on the same inputs, for a race or a leak of state to show in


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
    share /= bound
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
    share[unsure] = np.where(right, 0, np.nan_to_num(share[unsure], nan=BEYOND_ANY_BOUND, posinf=BEYOND_ANY_BOUND))
    return share


def worst_share(got: Array, expected: Expected, type: str) -> float:
    flat, whole = got.reshape(-1), flattened(expected, slice(None))
    if whole.bound is None and same_bytes(flat, whole.value):
        return 0.0
    worst = in_slabs(lambda part: shares(flat[part], flattened(whole, part), type).max(initial=0), flat.size)
    return min(float(max(worst)), BEYOND_ANY_BOUND)


def mistrust(problem: Problem, round: Round) -> str:
    """Why a pass on this data would mean little, or nothing."""
    outputs = [
        (round.expected[name], spec) for name, spec in problem.outputs.items() if round.expected[name].value.size
    ]
    if problem.is_trivial_with(round.inputs) or not outputs:
        return ""

    def would_pass(guess: Array, expected: Expected, type: str) -> bool:
        glance = slice(64)  # as a rule this settles it
        if shares(guess.flat[glance], flattened(expected, glance), type).max() > 1:
            return False
        return worst_share(np.ascontiguousarray(guess).astype(expected.value.dtype), expected, type) <= 1

    bounded = [(e.value, e.bound) for e, _ in outputs if e.bound is not None]
    loose = total = 0
    for value, bound in bounded:
        sample = slice(None, None, value.size // 4096 | 1)
        sizes = np.abs(value.reshape(-1)[sample])
        typical = np.mean(sizes, where=np.isfinite(sizes)) if np.isfinite(sizes).any() else np.inf
        loose += np.mean(bound.reshape(-1)[sample] > np.maximum(sizes, typical)) * value.size
        total += value.size
    if loose > total / 2:
        return "the data is ill-conditioned: for most elements the bound is larger than the value"
    if all(would_pass(np.broadcast_to(0.0, spec.dims), expected, spec.type) for expected, spec in outputs):
        return "zeros would pass too"
    for name, values in round.inputs.items():
        if all(values.shape == spec.dims and would_pass(values, expected, spec.type) for expected, spec in outputs):
            return f"a copy of {name} would pass too"
    return ""
