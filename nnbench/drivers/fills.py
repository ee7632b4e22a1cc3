"""The kinds of data that a check runs, and the random numbers behind them."""

import hashlib
import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.layout import Dims, ceil_div
from nnbench.tensors.slabs import SLAB, in_slabs
from nnbench.tensors.types import TYPES

# Copying is ten times as fast as drawing, so most of a large array repeats stretches of its start. Each stretch is
# taken from a place of its own, which leaves no period for a wrong address to hide in.
POOL_USES = 8


def generator(seed: int) -> Generator:
    return Generator(np.random.SFC64(seed))


class Seeds:
    """The randomness of one problem's data. What a fill gets does not depend on which other fills run."""

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.kept: Arrays | None = None

    def fresh(self, fill: str) -> Generator:
        return generator(int.from_bytes(hashlib.blake2b(f"{self.identity} {fill}".encode(), digest_size=8).digest()))

    def fixed(self, make: Callable[[Generator], Arrays]) -> Arrays:
        """The same arrays for every fill, so that a prepared call is run again."""
        if self.kept is None:
            self.kept = make(self.fresh("fixed"))
        return self.kept


def draw(rng: Generator, dims: Dims, type: str, sample: Callable[[Generator, int], Array]) -> Array:
    """An array of `sample`'s values in a type. A large one is drawn in parallel, with the same result anywhere."""
    count = math.prod(dims)
    if count <= SLAB:
        return convert(sample(rng, count), type).reshape(dims)
    values, seed = np.empty(count, DTYPES[type]), int(rng.integers(1 << 62))

    def afresh(part: slice) -> None:
        values[part] = convert(sample(generator(seed + part.start), part.stop - part.start), type)

    def from_pool(part: slice) -> None:
        values[pool + part.start : pool + part.stop] = values[starts[part.start // SLAB] :][: part.stop - part.start]

    pool = min(count, max(8 * SLAB, count // POOL_USES))
    in_slabs(afresh, pool)
    if count > pool:
        starts = 1 + rng.choice(pool - SLAB, ceil_div(count - pool, SLAB), replace=False)
        in_slabs(from_pool, count - pool)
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


@lru_cache(maxsize=256)
def edges(length: int) -> tuple[int, ...]:
    """The places on an axis where kernels go wrong: its ends, the seams of vectors and tiles, and every lane."""
    places = [length - 1, 0, length // 2, length - 2, 1]
    places += [(length - 1) // width * width - before for width in (16, 64, 8, 256, 4, 1024) for before in (0, 1)]
    places += [(lane + length // 3) % length for lane in range(32 if length else 0)]
    return tuple(dict.fromkeys(place for place in places if 0 <= place < length))


def landmarks(rng: Generator, length: int, count: int, start: int = 0) -> Array:
    """`count` places on an axis, from number `start` on: first the edges, then evenly all over."""
    places = np.array(edges(length))
    if len(places) < min(length, start + count):
        others = (
            rng.permutation(np.delete(np.arange(length), places))
            if length <= SLAB
            else rng.integers(length, size=start + count)
        )
        places = np.concatenate([places, others])
    return places[np.arange(start, start + count) % len(places)]


def sprinkle(rng: Generator, array: Array, values: Array, share: float) -> None:
    """Put `values` in turn on a share of a contiguous array's places, and on both of its ends."""
    if array.size:
        count = min(array.size, 1 + int(array.size * share))
        places = (
            rng.choice(array.size, count, replace=False) if array.size <= SLAB else rng.integers(array.size, size=count)
        )
        ends = np.array([0, array.size - 1])[: array.size // 8]
        array.reshape(-1)[ends] = rng.choice(values, len(ends))
        array.reshape(-1)[places] = np.resize(values, count)
