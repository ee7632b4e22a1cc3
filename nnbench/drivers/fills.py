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
LEAST_POOL = 8 * SLAB
SEAMS = (16, 64, 8, 256, 4, 1024)  # the widths of vectors and tiles, the commonest first
LANES = 32
ELEMENTS_PER_END = 8  # a smaller array is spared the special values at its ends


def generator(seed: int) -> Generator:
    return Generator(np.random.SFC64(seed))


class Seeds:
    """The randomness of one problem's data. What a fill gets does not depend on which other fills run."""

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.kept: Arrays | None = None

    def fresh(self, fill: str) -> Generator:
        digest = hashlib.blake2b(f"{self.identity} {fill}".encode(), digest_size=8).digest()
        return generator(int.from_bytes(digest))

    def fixed(self, make: Callable[[Generator], Arrays]) -> Arrays:
        """Return the same arrays for every fill, so that a prepared call is run again."""
        if self.kept is None:
            self.kept = make(self.fresh("fixed"))
        return self.kept


def draw(rng: Generator, dims: Dims, type: str, sample: Callable[[Generator, int], Array]) -> Array:
    """Fill an array with `sample`'s values. A large one is drawn in parallel, with the same result anywhere."""
    count = math.prod(dims)
    if count <= SLAB:
        return convert(sample(rng, count), type).reshape(dims)
    values = np.empty(count, DTYPES[type])
    seed = int(rng.integers(1 << 62))
    pool = min(count, max(LEAST_POOL, count // POOL_USES))

    def afresh(slab: slice) -> None:
        values[slab] = convert(sample(generator(seed + slab.start), slab.stop - slab.start), type)

    def from_pool(slab: slice) -> None:
        start = starts[slab.start // SLAB]
        values[pool + slab.start : pool + slab.stop] = values[start : start + slab.stop - slab.start]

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
    """Draw either sign, and a magnitude between `low` and `high`. With `low` above 0, every element counts."""

    def sample(rng: Generator, count: int) -> Array:
        values = spread(rng, count, low - high, high - low)
        values += np.copysign(np.float32(low), values)
        return values

    return draw(rng, dims, type, sample)


def integers(rng: Generator, dims: Dims, type: str, low: float, high: float) -> Array:
    """Draw whole numbers from `low` to `high`, as far as an integer type holds them."""
    low = int(max(low, TYPES[type].least))
    high = int(min(high, TYPES[type].greatest))
    return draw(rng, dims, type, lambda rng, count: rng.integers(low, high, count, DTYPES[type], endpoint=True))


@lru_cache(maxsize=256)
def edges(length: int) -> tuple[int, ...]:
    """List the places on an axis where kernels go wrong: its ends, the seams of vectors and tiles, and every lane."""
    places = [length - 1, 0, length // 2, length - 2, 1]
    places += [(length - 1) // width * width - before for width in SEAMS for before in (0, 1)]
    places += [(lane + length // 3) % length for lane in range(LANES if length else 0)]
    return tuple(dict.fromkeys(place for place in places if 0 <= place < length))


def landmarks(rng: Generator, length: int, count: int, start: int = 0) -> Array:
    """Return `count` places on an axis, from number `start` on: first the edges, then evenly all over."""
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
    if not array.size:
        return
    count = min(array.size, 1 + int(array.size * share))
    if array.size <= SLAB:
        places = rng.choice(array.size, count, replace=False)
    else:
        places = rng.integers(array.size, size=count)
    ends = (0, -1)[: array.size // ELEMENTS_PER_END]
    flat = array.reshape(-1)
    for end in ends:
        flat[end] = values[rng.integers(len(values))]
    # This is np.resize, at a fifth of its cost.
    flat[places] = values[np.arange(count) % len(values)]
