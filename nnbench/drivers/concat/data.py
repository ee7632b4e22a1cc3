"""Concat data: no two places alike, and the values at which conversions go wrong."""

import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from numpy.random import Generator

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.fills import Seeds, integers, signed, sprinkle
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.types import FLOATS, TYPES

FULL_NAN = np.uint64(2**63 - 1).view(np.float64)  # as CUDA makes it: rounding by an addition carries it over to 0


def plain(problem: Concat, rng: Generator, count: int) -> Array:
    """Values that dst can tell apart."""
    target = TYPES[problem.ddt]
    if problem.sdt in FLOATS:
        return signed(rng, (count,), problem.sdt, 0.25, 120)
    return integers(rng, (count,), problem.sdt, max(target.least, -(2**15)), min(target.greatest, 2**15))


def wide(problem: Concat, rng: Generator, count: int) -> Array:
    """Values that need every bit of the source, and half as much again as an integer dst holds."""
    source, target = TYPES[problem.sdt], TYPES[problem.ddt]
    if problem.sdt in FLOATS:
        return signed(rng, (count,), problem.sdt, 0.25, min(source.greatest, 1.5 * target.greatest, 3e9))
    return integers(rng, (count,), problem.sdt, -1.5 * target.greatest, 1.5 * target.greatest)


def edge_values(problem: Concat) -> Array:
    """The most telling first, for a problem that has no room for all."""
    source, target = TYPES[problem.sdt], TYPES[problem.ddt]
    ties = [1 + odd * target.unit for odd in (1, 3)] if problem.ddt in FLOATS else [2.5, 1.5, 0.5]
    values = [*ties, source.greatest, 0, target.greatest, 126.5, 127.5, 128.5, 254.5, 255.5, 256, 257, 259, 2049, 2051]
    values += [65519, 65520, 0.49999997, 2**24 + 1, 2**24 + 3, 2**31 - 128, 2**31, 2**32]
    values += [tie + nudge for tie in ties for nudge in (2**-23, -(2**-23))]
    if problem.sdt not in FLOATS:
        return convert(np.outer(values, [1.0, -1.0]).ravel(), problem.sdt)
    first = [FULL_NAN, np.nan] * (problem.ddt in FLOATS) + [np.inf]
    if problem.sdt == problem.ddt and not problem.attr_scales:
        first += [-0.0, source.tiny / 4]
    elif source.tiny < target.tiny:  # too small for the exponent of dst
        first += [0.3 * target.tiny, target.tiny**3]
    finite = np.minimum(values, source.greatest)
    return convert([*first, *np.outer(finite, [1.0, -1.0]).ravel(), *np.negative(first)], problem.sdt)


def generate(problem: Concat, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    if fill == "sharp":
        return
    rng, ends = seeds.fresh(fill), [0, *accumulate(map(math.prod, problem.shapes))]
    values = (wide if fill == "extreme" else plain)(problem, rng, ends[-1])
    if fill == "special":
        sprinkle(rng, values, edge_values(problem), max(1 / 64, min(1, 1024 / max(1, ends[-1]))))
    yield {f"src{n}": values[ends[n] : ends[n + 1]].reshape(shape) for n, shape in enumerate(problem.shapes)}
