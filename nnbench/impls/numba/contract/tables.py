"""Turns any axes of any layout into the two tables of accumulators.py: groups of results, and runs of elements."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.contract.accumulators import (
    COUNT,
    MAX_GROUP_COLUMNS,
    MAX_GROUP_ROWS,
    MISSING,
    OFFSET,
    RECORD_WORDS,
    STREAMS,
    UNROLLED_LANES,
)
from nnbench.impls.numba.contract.columns import NARROW_STRIP
from nnbench.impls.numba.kernel import table
from nnbench.impls.numba.reorder.boxes import Box, copy_boxes
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, Term, ceil_div, round_up
from nnbench.tensors.loops import Loop, axis_terms, layout_loops, list_runs

MAX_RUN = 1 << 15  # elements; a run is also the least work that threads share
WIDEST_VECTOR = 16  # lanes
MIN_RUN_ROWS = 4 * STREAMS
MIN_PACKED_ROWS = 16  # that packing must leave, to repay the unpacking
MIN_ROWS_TO_PACK_STRIPS = 256  # rows that are whole narrow strips already gain less from packing
MIN_FIRST_PASS_SHRINK = 4  # a first pass must make the data so many times smaller


class Tables(NamedTuple):
    by_columns: bool
    groups: Pointer
    runs: Pointer
    results: int
    row_stride: int
    packed_rows: int = 1


def kept_loops(layout: Layout, axes: Dims) -> tuple[Loop, ...]:
    return layout_loops(layout, [axis for axis in range(len(layout.dims)) if axis not in axes])


def reduced_boxes(layout: Layout, axes: Dims) -> tuple[Box, ...]:
    """Return the elements that go into the first result. A block that is partly padding makes several boxes."""
    reduced = replace(layout, dims=tuple(size if axis in axes else 1 for axis, size in enumerate(layout.dims)))
    return copy_boxes(reduced, reduced, (0,) * len(layout.dims))


def innermost_with_stride(stride: int, loops: tuple[Loop, ...]) -> list[Loop]:
    """Move the loop of that stride to the front. If there is none, put a loop of one iteration there."""
    innermost = [loop for loop in loops if loop.stride == stride] or [Loop(1, (stride,))]
    return innermost + [loop for loop in loops if loop.stride != stride]


def in_memory_order(tables: list[Array]) -> Array:
    """Join tables of runs. With nothing to reduce, there is one empty run, so that the results are still written."""
    if not tables:
        return np.zeros((1, RECORD_WORDS), int)
    if len(tables) == 1:
        return tables[0]
    runs = np.concatenate(tables)
    return runs[np.argsort(runs[:, OFFSET], kind="stable")]


def row_tables(kept: tuple[Loop, ...], boxes: tuple[Box, ...], results: int) -> Tables:
    kept = kept or (Loop(1, (0,)),)
    runs = in_memory_order(
        [list_runs(box.source_offset, innermost_with_stride(1, box.loops), MAX_RUN) for box in boxes]
    )
    rows_for_a_run = ceil_div(MAX_RUN, max(1, runs[0, COUNT]))
    groups = list_runs(0, kept, min(MAX_GROUP_ROWS, round_up(rows_for_a_run, WIDEST_VECTOR)))
    return Tables(False, table(groups), table(runs), results, kept[0].stride)


def rows_to_pack(columns: int, rows: Loop) -> int:
    """Choose how many short, adjacent rows the column kernel takes as one, so that its wide strips are full."""
    if rows.stride != columns or columns >= 2 * UNROLLED_LANES:
        return 1
    if columns % NARROW_STRIP == 0 and rows.extent < MIN_ROWS_TO_PACK_STRIPS:
        return 1
    count = UNROLLED_LANES // math.gcd(columns, UNROLLED_LANES)
    while count > 1 and (count * columns > MAX_GROUP_COLUMNS or count * MIN_PACKED_ROWS > rows.extent):
        count //= 2
    return count


def pack_runs(runs: Array, packed_rows: int, columns: int) -> Array:
    """Count the runs in packed rows. The rows that one has left over become a run of a single, shorter packed row."""
    tails = runs[runs[:, COUNT] % packed_rows > 0]
    left_over = tails[:, COUNT] % packed_rows
    tails[:, OFFSET] += (tails[:, COUNT] - left_over) * columns
    tails[:, COUNT] = 1
    tails[:, MISSING] = (packed_rows - left_over) * columns
    runs[:, COUNT] //= packed_rows
    return in_memory_order([runs, tails])


def column_tables(kept: list[Loop], boxes: tuple[Box, ...], results: int) -> Tables:
    columns = kept[0].extent
    row_stride = boxes[0].loops[0].stride if boxes and boxes[0].loops else 0
    nests = [innermost_with_stride(row_stride, box.loops) for box in boxes]
    packed_rows = rows_to_pack(columns, nests[0][0]) if nests else 1
    max_rows = packed_rows * max(MIN_RUN_ROWS, MAX_RUN // (packed_rows * columns))
    runs = in_memory_order(
        [list_runs(box.source_offset, nest, max_rows) for box, nest in zip(boxes, nests, strict=True)]
    )
    runs[:, MISSING] = 0
    if packed_rows > 1:
        runs = pack_runs(runs, packed_rows, columns)
    groups_per_row = ceil_div(columns, MAX_GROUP_COLUMNS)
    groups = list_runs(0, kept, round_up(ceil_div(columns, groups_per_row), UNROLLED_LANES))
    return Tables(True, table(groups), table(runs), results, row_stride * packed_rows, packed_rows)


@lru_cache(maxsize=64)
def tables_for(layout: Layout, axes: Dims) -> Tables:
    kept = kept_loops(layout, axes)
    boxes = reduced_boxes(layout, axes)
    results = math.prod(loop.extent for loop in kept)
    if any(loop.stride == 1 for box in boxes for loop in box.loops):
        return row_tables(kept, boxes, results)
    return column_tables(innermost_with_stride(1, kept), boxes, results)


@lru_cache(maxsize=1024)
def first_pass_axes(layout: Layout, axes: Dims) -> Dims:
    """Return the axes for a first of two passes, or none if one pass is better.

    Where the contiguous loop is no longer than a vector, it pays to reduce the outer axes first, over full vectors.
    """
    boxes = reduced_boxes(layout, axes)
    if all(len(box.loops) < 2 for box in boxes):
        return ()
    kept = kept_loops(layout, axes)
    if kept and kept[0].stride == 1:
        contiguous = [kept[0]]
    else:
        contiguous = [innermost_with_stride(1, box.loops)[0] for box in boxes]
    if all(loop.extent > WIDEST_VECTOR for loop in contiguous):
        return ()
    outer = tuple(axis for axis in axes if min(term.stride for term in axis_terms(layout, axis)) >= WIDEST_VECTOR)
    shrink = math.prod(layout.dims[axis] for axis in outer)
    return outer if shrink >= MIN_FIRST_PASS_SHRINK and len(outer) < len(axes) else ()


@lru_cache(maxsize=1024)
def result_layout(source: Layout, axes: Dims) -> Layout:
    """Return a dense layout for the results, with the kept axes in the source's order and with its blocks."""
    kept_terms = []
    size = 1
    for axis, divisor, extent, _ in reversed(source.terms):
        if axis not in axes:
            kept_terms.append(Term(axis, divisor, extent, size))
            size *= extent
    reduced_terms = [Term(axis, divisor=1, extent=1, stride=0) for axis in axes]
    dims = tuple(1 if axis in axes else extent for axis, extent in enumerate(source.dims))
    return Layout(dims, (*reduced_terms, *reversed(kept_terms)), offset=0, size=size)
