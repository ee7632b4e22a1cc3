"""NumPy work on a large array, cut into slabs that fit a cache and spread over the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

SLAB = 1 << 16  # elements
Result = TypeVar("Result")


@cache
def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())


def in_slabs(work: Callable[[slice], Result], rows: int, row_size: int = 1) -> list[Result]:
    """`work` of each run of rows, in order. The cuts depend on the sizes alone. `work` may not call this again."""
    step = max(1, SLAB // max(1, row_size))
    if rows <= step:
        return [work(slice(0, rows))]
    # NumPy's error state lives in the context, which threads do not inherit.
    cuts = [slice(start, min(rows, start + step)) for start in range(0, rows, step)]
    futures = [threads().submit(copy_context().run, work, cut) for cut in cuts]
    return [future.result() for future in futures]
