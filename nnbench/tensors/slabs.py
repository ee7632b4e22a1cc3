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
MOST_THREADS = 16  # more would only queue for the interpreter's lock
Result = TypeVar("Result")


@cache
def helpers() -> tuple[ThreadPoolExecutor, int]:
    cores = min(thread_count(), MOST_THREADS)
    return ThreadPoolExecutor(cores), cores - 1


def in_slabs(work: Callable[[slice], Result], rows: int, row_size: int = 1, slab: int = SLAB) -> list[Result]:
    """`work` of each run of rows, in order. The cuts depend on the sizes alone. `work` may call this again."""
    step = max(1, slab // max(1, row_size))
    if rows <= step:
        return [work(slice(0, rows))]
    starts, results = range(0, rows, step), {}
    pending = iter(starts)

    def drain() -> None:
        for start in pending:
            results[start] = work(slice(start, min(rows, start + step)))

    pool, count = helpers()
    # NumPy's error state lives in the context, which threads do not inherit.
    futures = [pool.submit(copy_context().run, drain) for _ in starts[1 : 1 + count]]
    drain()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[start] for start in starts]


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source` for equal shapes, tile by tile, so that a transposition stays in the cache."""
    if target.size <= SLAB:
        target[...] = source
        return
    tile, strides = list(target.shape), np.minimum(np.abs(target.strides), np.abs(source.strides))
    transposes = np.argmin(np.abs(target.strides)) != np.argmin(np.abs(source.strides))
    while math.prod(tile) > (SLAB if transposes else 4 * SLAB):
        widest = max(range(len(tile)), key=lambda axis: (tile[axis] > 1, strides[axis] * tile[axis]))
        tile[widest] = ceil_div(tile[widest], 2)
    cuts = (
        [slice(at, at + step) for at in range(0, size, step)] for size, step in zip(target.shape, tile, strict=True)
    )
    tiles = list(product(*cuts))

    def work(part: slice) -> None:
        index = tiles[part.start]
        target[index] = source[index].copy("K") if transposes else source[index]

    in_slabs(work, len(tiles), SLAB)


def copied(source: Array) -> Array:
    """A contiguous copy."""
    if source.size <= SLAB:
        return source.copy()
    target = np.empty(source.shape, source.dtype)
    copy_into(target, source)
    return target


def fill_bytes(target: Array, byte: int) -> None:
    in_slabs(lambda part: target[part].fill(byte), target.size, slab=BYTE_SLAB)


def same_bytes(a: Array, b: Array) -> bool:
    """Of two arrays with the same size and type."""
    if a.size <= SLAB:
        return a.tobytes() == b.tobytes()
    word = np.uint64 if a.nbytes % 8 == 0 else np.uint8
    ours, theirs = a.reshape(-1).view(word), b.reshape(-1).view(word)
    return all(in_slabs(lambda part: np.array_equal(ours[part], theirs[part]), ours.size))
