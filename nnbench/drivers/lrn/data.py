"""LRN data, scaled so that the window's sum weighs as much as k, however small alpha is."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import Seeds, signed, sprinkle
from nnbench.drivers.lrn.patterns import impose_on_inputs, lines_of, patterns_of
from nnbench.drivers.lrn.problem import Lrn
from nnbench.drivers.patterns import in_turns, line_count, spare_lines, spare_runs
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import TYPES

F16_ROOT = 260  # its square just overflows f16
# Squares of magnitudes between these, and of spikes above them, stay well within f32.
LEAST_MAGNITUDE = 1e-12
GREATEST_MAGNITUDE = 1e12
SPIKE = 2000  # times the usual magnitude
# With a larger beta than this, omega's power would leave f32 at such a spike, so it gets a lower one.
LARGE_BETA = 3
LOW_SPIKE = 30
IMPULSE_FACTORS = np.array([1, -0.9, 0.7, -0.6])


def magnitude(problem: Lrn) -> float:
    """Return the x at which alpha / n times a window's sum of squares equals k."""
    if not problem.alpha:
        return 1.0
    balanced = math.sqrt((problem.k or 1) / problem.alpha * problem.divisor / problem.taps)
    facts = TYPES[problem.dt]
    return min(max(balanced, 64 * facts.tiny, LEAST_MAGNITUDE), facts.greatest / 4, GREATEST_MAGNITUDE)


def dense(problem: Lrn, rng: Generator) -> Array:
    size = magnitude(problem)
    return signed(rng, problem.dims, problem.dt, size / 8, 2.5 * size)


def impulses(problem: Lrn, rng: Generator, height: float, per_window: float) -> Array:
    """Draw small values, and among them a few that each dominate their window."""
    size = magnitude(problem)
    values = signed(rng, problem.dims, problem.dt, size / 16, size / 2)
    peak = min(height * size, TYPES[problem.dt].greatest * 0.9)
    sprinkle(rng, values, peak * IMPULSE_FACTORS, per_window / problem.taps)
    return values


def source(problem: Lrn, fill: str, rng: Generator) -> Array:
    if fill == "random":
        return dense(problem, rng)
    if fill != "extreme":
        return impulses(problem, rng, 2 * math.sqrt(problem.taps), per_window=0.5)
    return impulses(problem, rng, SPIKE if problem.beta <= LARGE_BETA else LOW_SPIKE, per_window=0.2)


def forward_inputs(problem: Lrn, fill: str, rng: Generator) -> Arrays:
    src = source(problem, fill, rng)
    if fill == "special":
        # If alpha or beta is 0, it would meet infinity, and that has no agreed value.
        specials = [np.nan, np.inf, -np.inf, 0] if problem.alpha and problem.beta else [0]
        sprinkle(rng, src, np.array(specials), 0.1 / problem.taps)
    return {"src": src}


def gradient(problem: Lrn, rng: Generator) -> Array:
    return signed(rng, problem.dims, problem.dt, 0.25, 2)


def backward_inputs(problem: Lrn, fill: str, rng: Generator, seeds: Seeds) -> Arrays:
    if fill in ("random", "sharp"):
        diff_dst = gradient(problem, rng)
        if fill == "sharp":
            # Beside an impulse, the second term of the gradient stands alone.
            diff_dst *= diff_dst.dtype.type(2**-6)
            sprinkle(rng, diff_dst, np.array([64, -48]), 0.5 / problem.taps)
        return seeds.fixed(lambda rng: {"src": dense(problem, rng)}) | {"diff_dst": diff_dst}
    src = source(problem, fill, rng)
    if fill == "extreme" and problem.dt == "f16":
        # Beside the spikes omega may overflow. Beside these, only a square does.
        sprinkle(rng, src, np.array([F16_ROOT]), 0.1 / problem.taps)
    diff_dst = gradient(problem, rng)
    if fill == "special":
        # There are zeros as after a ReLU, so nothing may be divided by x.
        sprinkle(rng, src, np.array([0]), 0.25 if problem.k else 0)
        sprinkle(rng, diff_dst, np.array([np.nan]), 0.05 / problem.taps)
    return {"src": src, "diff_dst": diff_dst}


def with_patterns(problem: Lrn, inputs: Arrays, rng: Generator) -> Iterator[Arrays]:
    """Yield a run, and then runs of patterns. A problem that is too large for those gets them within the run."""
    chosen = patterns_of(problem)
    lines = lines_of(problem, inputs["src"])
    spare = spare_runs(problem)
    if not spare:
        impose_on_inputs(problem, rng, inputs, chosen, spare_lines(lines, chosen))
    yield inputs
    for turn in in_turns(chosen, line_count(lines), spare):
        inputs = {"src": dense(problem, rng)}
        if problem.backward:
            inputs["diff_dst"] = gradient(problem, rng)
        impose_on_inputs(problem, rng, inputs, turn)
        yield inputs


def generate(problem: Lrn, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    rng = seeds.fresh(fill)
    inputs = backward_inputs(problem, fill, rng, seeds) if problem.backward else forward_inputs(problem, fill, rng)
    yield from with_patterns(problem, inputs, rng) if fill == "extreme" else [inputs]
