"""LRN data, scaled so that the window's sum weighs as much as k, however small alpha is."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import Seeds, signed, sprinkle
from nnbench.drivers.lrn.problem import Lrn
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import TYPES

F16_ROOT = 260


def magnitude(problem: Lrn) -> float:
    """The x at which alpha / n times a window's sum of squares equals k."""
    if not problem.alpha:
        return 1.0
    balanced = math.sqrt((problem.k or 1) / problem.alpha * problem.divisor / problem.taps)
    return min(max(balanced, 64 * TYPES[problem.dt].tiny, 1e-12), TYPES[problem.dt].greatest / 4, 1e12)


def dense(problem: Lrn, rng: Generator) -> Array:
    return signed(rng, problem.dims, problem.dt, magnitude(problem) / 8, 2.5 * magnitude(problem))


def impulses(problem: Lrn, rng: Generator, height: float, share: float) -> Array:
    """Small values, and among them a few that each rule their window."""
    size = magnitude(problem)
    values = signed(rng, problem.dims, problem.dt, size / 16, size / 2)
    peak = min(height * size, TYPES[problem.dt].greatest * 0.9)
    sprinkle(rng, values, peak * np.array([1, -0.9, 0.7, -0.6]), share)
    return values


def gradient(problem: Lrn, rng: Generator) -> Array:
    return signed(rng, problem.dims, problem.dt, 0.25, 2)


def generate(problem: Lrn, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    rng, window = seeds.fresh(fill), problem.taps
    if problem.backward and fill in ("random", "sharp"):
        diff_dst = gradient(problem, rng)
        if fill == "sharp":  # beside an impulse, the second term of the gradient stands alone
            diff_dst *= diff_dst.dtype.type(2**-6)
            sprinkle(rng, diff_dst, np.array([64, -48]), 0.5 / window)
        yield seeds.fixed(lambda rng: {"src": dense(problem, rng)}) | {"diff_dst": diff_dst}
        return
    if fill == "random":
        src = dense(problem, rng)
    elif fill == "extreme":
        src = impulses(problem, rng, 2000 if problem.beta <= 3 else 30, 0.2 / window)
        if problem.backward and problem.dt == "f16":  # beside the spikes omega may overflow; here only a square does
            sprinkle(rng, src, np.array([F16_ROOT]), 0.1 / window)
    else:
        src = impulses(problem, rng, 2 * math.sqrt(window), 0.5 / window)
    inputs = {"src": src, "diff_dst": gradient(problem, rng)} if problem.backward else {"src": src}
    if fill == "special" and problem.backward:
        sprinkle(rng, src, np.array([0]), 0.25 if problem.k else 0)  # as after a ReLU: nothing may be divided by x
        sprinkle(rng, inputs["diff_dst"], np.array([np.nan]), 0.05 / window)
    elif fill == "special":
        finite_only = not (problem.alpha and problem.beta)  # where 0 times infinity has no agreed value
        sprinkle(rng, src, np.array([0] if finite_only else [np.nan, np.inf, -np.inf, 0]), 0.1 / window)
    yield inputs
