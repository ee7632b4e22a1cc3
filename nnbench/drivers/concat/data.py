"""Concat data: no two places alike, and the values at which conversions go wrong."""

import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from numpy.random import Generator

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.fills import Dice, integers, signed, sprinkle
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.types import FLOATS, TYPES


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
    source, target = TYPES[problem.sdt], TYPES[problem.ddt]
    values = [0.5, 1.5, 2.5, 126.5, 127.5, 128.5, 254.5, 255.5, 256, 257, 259, 2049, 2051, 65519, 65520, 0.49999997]
    values += [2**24 + 1, 2**24 + 3, 2**31 - 128, 2**31, 2**32, source.greatest, target.greatest, 0]
    values += [1 + odd * unit + nudge for unit in (2**-8, 2**-11) for odd in (1, 3) for nudge in (0, 2**-23, -(2**-23))]
    if problem.sdt in FLOATS:
        values = [min(value, source.greatest) for value in values] + [np.inf]
        if problem.ddt in FLOATS:
            values.append(np.nan)
        if problem.sdt == problem.ddt and not problem.attr_scales:
            values.append(source.tiny / 4)
    return convert(np.outer([1.0, -1.0], values).ravel(), problem.sdt)


def generate(problem: Concat, fill: str, dice: Dice) -> Iterator[Arrays]:
    if fill == "sharp":
        return
    rng, ends = dice.fresh(fill), [0, *accumulate(map(math.prod, problem.shapes))]
    values = (wide if fill == "extreme" else plain)(problem, rng, ends[-1])
    if fill == "special":
        sprinkle(rng, values, edge_values(problem), max(1 / 64, min(1, 1024 / max(1, ends[-1]))))
    yield {f"src{n}": values[ends[n] : ends[n + 1]].reshape(shape) for n, shape in enumerate(problem.shapes)}
