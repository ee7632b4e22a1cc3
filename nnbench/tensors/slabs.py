"""NumPy work on a large array, cut into slabs that fit a cache and spread over the cores."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import product
from typing import TypeVar

import numpy as np

from nnbench.host import thread_count
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div

SLAB = 1 << 16  # elements
BYTE_SLAB = 1 << 20  # for work that makes no temporaries
STRAIGHT_TILE = 4 * SLAB  # a copy that does not transpose has no need to stay in the cache
MAX_THREADS = 16  # more would only queue for the GIL
Result = TypeVar("Result")


@cache
def thread_pool() -> tuple[ThreadPoolExecutor, int]:
    """Return the pool, and how many of its threads should join a caller."""
    threads = min(thread_count(), MAX_THREADS)
    return ThreadPoolExecutor(threads), threads - 1


def in_slabs(work: Callable[[slice], Result], rows: int, row_size: int = 1, slab: int = SLAB) -> list[Result]:
    """Call `work` on each slab of rows, and return the results in order.

    The slabs depend on the sizes alone, so results do not depend on the threads. `work` may call this again.
    """
    slab_rows = max(1, slab // max(1, row_size))
    if rows <= slab_rows:
        return [work(slice(0, rows))]
    starts = range(0, rows, slab_rows)
    pending = iter(starts)
    results = {}

    def take_slabs() -> None:
        for start in pending:
            results[start] = work(slice(start, min(rows, start + slab_rows)))

    pool, extra_threads = thread_pool()
    # NumPy's error state lives in the context, which threads do not inherit.
    futures = [pool.submit(copy_context().run, take_slabs) for _ in range(min(extra_threads, len(starts) - 1))]
    take_slabs()
    for future in futures:
        # One that has not started is cancelled. To wait for it could deadlock when calls are nested.
        if not future.cancel():
            future.result()
    return [results[start] for start in starts]


def cut_into_tiles(shape: tuple[int, ...], strides: Array, limit: int) -> list[tuple[slice, ...]]:
    """Return tiles of up to `limit` elements. The axis that spans the most memory is halved until they fit."""
    tile = list(shape)
    while math.prod(tile) > limit:
        widest = max(range(len(tile)), key=lambda axis: (tile[axis] > 1, strides[axis] * tile[axis]))
        tile[widest] = ceil_div(tile[widest], 2)
    by_axis = [
        [slice(start, start + side) for start in range(0, size, side)] for size, side in zip(shape, tile, strict=True)
    ]
    return list(product(*by_axis))


def copy_into(target: Array, source: Array) -> None:
    """Do `target[...] = source` for equal shapes, tile by tile, so that a transposition stays in the cache."""
    if target.size <= SLAB:
        target[...] = source
        return
    target_strides = np.abs(target.strides)
    source_strides = np.abs(source.strides)
    transposes = np.argmin(target_strides) != np.argmin(source_strides)
    limit = SLAB if transposes else STRAIGHT_TILE
    tiles = cut_into_tiles(target.shape, np.minimum(target_strides, source_strides), limit)

    def copy_tile(one_tile: slice) -> None:
        tile = tiles[one_tile.start]
        # A copy in the source's own order reads it in sequence, and leaves the tile in the cache.
        target[tile] = source[tile].copy("K") if transposes else source[tile]

    in_slabs(copy_tile, len(tiles), slab=1)


def copied(source: Array) -> Array:
    """Return a row-major copy."""
    if source.size <= SLAB:
        return source.copy()
    target = np.empty(source.shape, source.dtype)
    copy_into(target, source)
    return target


def fill_bytes(target: Array, byte: int) -> None:
    in_slabs(lambda slab: target[slab].fill(byte), target.size, slab=BYTE_SLAB)


def same_bytes(a: Array, b: Array) -> bool:
    """Compare two arrays of the same size and type bit for bit."""
    if a.size <= SLAB:
        return a.tobytes() == b.tobytes()
    word = np.uint64 if a.nbytes % 8 == 0 else np.uint8
    a_words = a.reshape(-1).view(word)
    b_words = b.reshape(-1).view(word)
    return all(in_slabs(lambda slab: np.array_equal(a_words[slab], b_words[slab]), a_words.size))
