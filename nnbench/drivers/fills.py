"""The kinds of data that a check runs, and the random numbers behind them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nnbench.tensors.arrays import DTYPES, Array, convert
from nnbench.tensors.layout import Dims
from nnbench.tensors.slabs import SLAB, in_slabs
from nnbench.tensors.types import TYPES


class Dice(NamedTuple):
    fresh: Generator  # differs from fill to fill
    fixed: Generator  # the same for every fill, so that weights stay and a prepared call is run again


def generator(seed: int) -> Generator:
    return Generator(np.random.SFC64(seed))


def draw(rng: Generator, dims: Dims, type: str, sample: Callable[[Generator, int], Array]) -> Array:
    """An array of `sample`'s values in a type. A large one is drawn in parallel, with the same result anywhere."""
    count = math.prod(dims)
    if count <= SLAB:
        return convert(sample(rng, count), type).reshape(dims)
    values, seed = np.empty(count, DTYPES[type]), int(rng.integers(1 << 62))

    def fill(part: slice) -> None:
        values[part] = convert(sample(generator(seed + part.start), part.stop - part.start), type)

    in_slabs(fill, count)
    return values.reshape(dims)


def spread(rng: Generator, count: int, low: float, high: float) -> Array:
    values = rng.random(count, np.float32)
    values *= high - low
    values += low
    return values


def uniform(rng: Generator, dims: Dims, type: str, low: float, high: float) -> Array:
    return draw(rng, dims, type, lambda rng, count: spread(rng, count, low, high))


def signed(rng: Generator, dims: Dims, type: str, low: float, high: float) -> Array:
    """Either sign, and a magnitude between `low` and `high`: with `low` above 0, every element counts."""

    def sample(rng: Generator, count: int) -> Array:
        values = spread(rng, count, low - high, high - low)
        values += np.copysign(np.float32(low), values)
        return values

    return draw(rng, dims, type, sample)


def integers(rng: Generator, dims: Dims, type: str, low: float, high: float) -> Array:
    """Whole numbers from `low` to `high`, as far as an integer type holds them."""
    low, high = int(max(low, TYPES[type].least)), int(min(high, TYPES[type].greatest))
    return draw(rng, dims, type, lambda rng, count: rng.integers(low, high, count, DTYPES[type], endpoint=True))


def landmarks(rng: Generator, length: int, count: int, start: int = 0) -> Array:
    """`count` places on an axis, from number `start` on: first where kernels go wrong, then evenly all over."""
    edges = [length - 1, 0, length // 2, length - 2, 1]
    edges += [(length - 1) // width * width - before for width in (16, 64, 8, 256, 4, 1024) for before in (0, 1)]
    first = list(dict.fromkeys(place for place in edges if 0 <= place < length))
    if length <= SLAB:
        rest = np.ones(length, bool)
        rest[first] = False
        others = rng.permutation(np.flatnonzero(rest))
    else:
        others = rng.integers(length, size=start + count)
    places = np.concatenate([first, others])
    return np.take(places, np.arange(start, start + count) % len(places))


def sprinkle(rng: Generator, array: Array, values: Array, share: float) -> None:
    """Put `values` in turn on both ends of a contiguous array, and on a share of its other places."""
    if array.size:
        count = min(array.size, 1 + int(array.size * share))
        places = np.append(rng.integers(array.size, size=count), np.array([0, array.size - 1])[: array.size // 8])
        array.reshape(-1)[places] = np.resize(rng.permutation(values), len(places))
