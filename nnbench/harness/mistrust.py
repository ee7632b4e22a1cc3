"""Tells whether a pass on some data would mean little."""

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.harness.compare import flattened, worst_share
from nnbench.harness.rounds import Round
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import TYPES

SAMPLE = 1024  # elements that tell how good the data is
MOST = 0.5  # of the elements


class Sample:
    """Values and bounds from all over an output."""

    def __init__(self, expected: Expected, type: str) -> None:
        self.expected = expected
        self.type = type
        # An odd stride meets every lane of a vector.
        self.places = slice(None, None, expected.value.size // SAMPLE | 1)
        sampled = flattened(expected, self.places)
        self.value = sampled.value.astype(np.float64, copy=False)
        self.bound = 0.0 if sampled.bound is None else sampled.bound
        self.magnitude = np.abs(self.value)

    def share_below_bound(self, magnitude: Array) -> float:
        return np.count_nonzero(self.bound > magnitude) / magnitude.size

    def would_pass(self, guess: Array | None) -> bool:
        """Tell whether an output that was not computed at all would pass. None stands for zeros."""
        distance = self.magnitude if guess is None else np.abs(guess.flat[self.places] - self.value)
        # As a rule, the sample settles it.
        if np.count_nonzero(distance > self.bound + TYPES[self.type].tiny):
            return False
        right = self.expected.value
        whole = np.zeros_like(right) if guess is None else np.ascontiguousarray(guess, right.dtype)
        return worst_share(whole, self.expected, self.type) <= 1


def is_ill_conditioned(samples: list[Sample]) -> bool:
    """Tell whether for most elements the bound exceeds both their own value and a typical one."""
    if all(sample.share_below_bound(sample.magnitude) <= MOST for sample in samples):
        return False
    finite = np.concatenate([sample.magnitude[np.isfinite(sample.magnitude)] for sample in samples])
    if not finite.any():
        return False
    loose = [sample.share_below_bound(np.maximum(sample.magnitude, finite.mean())) for sample in samples]
    return bool(np.average(loose, weights=[sample.expected.value.size for sample in samples]) > MOST)


def mistrust(problem: Problem, round: Round) -> str:
    """Return the reason why a pass on this round would mean little, or nothing."""
    samples = [Sample(round.expected[name], spec.type) for name, spec in problem.outputs.items() if 0 not in spec.dims]
    if not samples or problem.is_trivial_with(round.inputs):
        return ""
    if is_ill_conditioned(samples):
        return "the data is ill-conditioned: for most elements the bound is larger than the value"
    if all(sample.would_pass(None) for sample in samples):
        return "zeros would pass too"
    for name, values in round.inputs.items():
        if all(values.shape == sample.expected.value.shape and sample.would_pass(values) for sample in samples):
            return f"a copy of {name} would pass too"
    return ""
