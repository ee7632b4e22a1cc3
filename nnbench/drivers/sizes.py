"""Random sizes and layouts that favour edges, and smaller ones for shrinking."""

import math
from collections.abc import Iterator
from random import Random

from nnbench.tensors.layout import LETTERS, Dims

WIDTHS = (4, 8, 16, 16, 32, 32, 64, 128, 256, 512, 1024, 4096)  # of vectors, tiles and work-groups
USUAL_TAGS = ("abx", "abx", "axb", "axb", "aBx16b", "aBx16b", "aBx8b", "aBx4b", "xba", "ABx16a16b")
USUAL_TAG_CHANCE = 0.8
# A random number below each of these gives that kind of size, unless it gave the one before.
EMPTY_BELOW = 0.02
TINY_BELOW = 0.25
NEAR_A_WIDTH_BELOW = 0.7


def edgy_size(rng: Random, most: int, least: int = 1) -> int:
    """Draw a size that is tiny, or beside a multiple of a vector or a tile, or anything."""
    chance = rng.random()
    widths = [width for width in WIDTHS if width <= most]
    if chance < EMPTY_BELOW:
        size = 0
    elif chance < TINY_BELOW:
        size = rng.randint(1, 3)
    elif chance < NEAR_A_WIDTH_BELOW and widths:
        size = rng.choice(widths) * rng.choice((1, 1, 1, 2, 3)) + rng.choice((-1, 0, 0, 1))
    else:
        size = round(max(most, 1) ** rng.uniform(0.3, 1))
    return max(least, min(size, most))


def edgy_dims(rng: Random, rank: int, elements: int) -> Dims:
    sizes: list[int] = []
    for left in range(rank, 0, -1):
        room = max(1, elements // max(1, math.prod(sizes)))
        # An axis may take more than its even share of what is left, so that shapes are lopsided.
        most = max(1, round(room ** min(1, 1.6 / left)))
        sizes.append(edgy_size(rng, most, least=0))
    return tuple(rng.sample(sizes, rank))


def edgy_tag(rng: Random, rank: int) -> str:
    """Draw a usual layout, or now and then any order of the axes, with any blocks."""
    if rng.random() < USUAL_TAG_CHANCE:
        return rng.choice(USUAL_TAGS)
    letters = rng.sample(LETTERS[:rank], rank)
    blocked = rng.choices(letters, k=rng.choice((0, 0, 1, 1, 2, 3)))
    outer = "".join(letter.upper() if letter in blocked else letter for letter in letters)
    return outer + "".join(f"{rng.choice((2, 3, 4, 8))}{letter}" for letter in blocked)


def smaller(size: int) -> Iterator[int]:
    """Yield smaller sizes, the boldest step first."""
    steps = (1, 2, size // 2, size * 3 // 4, size - 16, size - 8, size - 4, size - 2, size - 1)
    return (step for step in dict.fromkeys(steps) if 1 <= step < size)


def without(dims: Dims, axis: int) -> Dims:
    return dims[:axis] + dims[axis + 1 :]


def smaller_dims(dims: Dims) -> Iterator[Dims]:
    for axis in sorted(range(len(dims)), key=dims.__getitem__, reverse=True):
        for size in smaller(dims[axis]):
            yield (*dims[:axis], size, *dims[axis + 1 :])
