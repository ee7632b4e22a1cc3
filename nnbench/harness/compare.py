"""An output against what is expected of it."""

from typing import NamedTuple

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import in_slabs, same_bytes
from nnbench.tensors.types import FLOATS, TYPES

BEYOND_ANY_BOUND = 1e30  # JSON has no infinity
SAMPLE = 1024  # elements that tell how good the data is


class Round(NamedTuple):
    """One set of inputs, and what must come of them."""

    fill: str
    inputs: Arrays
    expected: dict[str, Expected]
    repeats: int = 0  # further calls after a check's first run, for a race or a leak of state to show in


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
    share[unsure] = np.where(right, 0, np.fmin(share[unsure], BEYOND_ANY_BOUND))
    return share


def worst_share(got: Array, expected: Expected, type: str) -> float:
    flat, whole = got.reshape(-1), flattened(expected, slice(None))
    if whole.bound is None and same_bytes(flat, whole.value):
        return 0.0
    worst = in_slabs(lambda part: shares(flat[part], flattened(whole, part), type).max(initial=0), flat.size)
    return min(float(max(worst)), BEYOND_ANY_BOUND)


def sampled(expected: Expected) -> tuple[Array, Array | float, slice]:
    """Values and bounds from all over an output, and where they are from."""
    places = slice(None, None, expected.value.size // SAMPLE | 1)
    value, bound, _ = flattened(expected, places)
    return value.astype(np.float64, copy=False), 0.0 if bound is None else bound, places


def would_pass(guess: Array | None, expected: Expected, type: str) -> bool:
    """None stands for zeros."""
    value, bound, places = sampled(expected)
    distance = np.abs(value if guess is None else guess.flat[places] - value)
    if np.count_nonzero(distance > bound + TYPES[type].tiny):  # as a rule this settles it
        return False
    whole = np.zeros_like(expected.value) if guess is None else np.ascontiguousarray(guess, expected.value.dtype)
    return worst_share(whole, expected, type) <= 1


def is_ill_conditioned(outputs: list[Expected]) -> bool:
    """Whether for most elements the bound exceeds both their own value and a typical one."""
    samples = [sampled(expected)[:2] for expected in outputs]
    if not any(np.count_nonzero(bound > np.abs(value)) for value, bound in samples):
        return False
    sizes = np.abs(np.concatenate([value[np.isfinite(value)] for value, _ in samples]))
    loose = [np.mean(bound > np.maximum(np.abs(value), sizes.sum() / max(1, sizes.size))) for value, bound in samples]
    return bool(sizes.any() and np.average(loose, weights=[expected.value.size for expected in outputs]) > 0.5)


def mistrust(problem: Problem, round: Round) -> str:
    """Why a pass on this data would mean little, or nothing."""
    outputs = [(round.expected[name], spec) for name, spec in problem.outputs.items() if 0 not in spec.dims]
    if not outputs or problem.is_trivial_with(round.inputs):
        return ""
    if is_ill_conditioned([expected for expected, _ in outputs]):
        return "the data is ill-conditioned: for most elements the bound is larger than the value"
    if all(would_pass(None, expected, spec.type) for expected, spec in outputs):
        return "zeros would pass too"
    for name, values in round.inputs.items():
        if all(values.shape == spec.dims and would_pass(values, expected, spec.type) for expected, spec in outputs):
            return f"a copy of {name} would pass too"
    return ""
