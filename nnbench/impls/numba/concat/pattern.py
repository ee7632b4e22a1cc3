"""Finds the pattern that a concat's target repeats, and cuts it into columns and windows.

shuffle_kernel.py draws those. Offsets and strides count in elements here.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.concat.shuffle_kernel import MAX_WINDOWS
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, ceil_div
from nnbench.tensors.loops import Loop, axis_offset, axis_terms, element_offsets, layout_loops, merge_loops

MAX_ELEMENTS = 32 << 10  # of a pattern, whose tables have to stay in the cache
MAX_RUN_VECTORS = 32
SLAB_BYTES = 16 << 10  # of the target
MIN_SLAB_REPEATS = 32

# These count loads and stores.
UNALIGNED_STORE_COST = 1.5
COLUMN_COST = 32  # of setting one up for a slab
TYPICAL_WINDOWS = 2

PADDING = -1  # stands for the source of an element that has none
NO_ORIGIN = 1 << 62
SOURCE_SHIFT = 48  # an origin is one number: the index of a source above so many bits, and an offset in it


class Pattern(NamedTuple):
    """For each of its elements, in the target's order: where it goes, and where it comes from."""

    targets: Array
    sources: Array  # an index, or PADDING
    offsets: Array

    def repeated(self, loop: Loop, count: int) -> "Pattern":
        """Return it with `count` iterations of a loop over the sources and the target."""
        iterations = np.arange(count)[:, None]
        targets = (self.targets + iterations * loop.target_stride).ravel()
        offsets = (self.offsets + iterations * np.array(loop.strides)[self.sources]).ravel()
        order = targets.argsort(kind="stable")
        return Pattern(targets[order], np.tile(self.sources, count)[order], offsets[order])


class Nest(NamedTuple):
    """A pattern, and the loops around it."""

    pattern: Pattern
    pattern_rows: int  # the iterations of `rows` that it spans
    rows: Loop
    outer: Sequence[Loop]

    @property
    def run(self) -> int:
        """How many of the pattern's elements lie together in the target. The next repeat follows them."""
        return self.pattern_rows * self.rows.target_stride


class Windows(NamedTuple):
    """They are sorted by column."""

    columns: Array
    sources: Array
    offsets: Array
    lanes: Array  # [window, lane]: where in the lane's group of the loaded vector its element lies, or -1


def periods(layouts: Sequence[Layout], concat_axis: int) -> tuple[list[int], list[Loop]]:
    """Return after how many indices each axis of the target repeats in all layouts, and the loops over the repeats."""
    target = layouts[-1]
    shape = list(target.padded_dims)
    loops = []
    for axis, size in enumerate(target.dims):
        terms = [axis_terms(layout, axis) for layout in layouts]
        period = math.lcm(*(outer.divisor for outer, *_ in terms))
        if axis != concat_axis and size % period == 0:
            shape[axis] = period
            loops.append(Loop(size // period, tuple(axis_offset(each, period) for each in terms)))
    return shape, list(merge_loops(sorted(loops, key=lambda loop: loop.target_stride)))


def pattern_of(layouts: Sequence[Layout], concat_axis: int, shape: list[int]) -> Pattern:
    sources = np.full(shape, PADDING)
    offsets = np.zeros(shape, np.int64)
    start = 0
    for index, layout in enumerate(layouts[:-1]):
        dims = list(map(min, layout.dims, shape))
        place = [slice(size) for size in dims]
        place[concat_axis] = slice(start, start + dims[concat_axis])
        sources[tuple(place)] = index
        offsets[tuple(place)] = element_offsets(layout, dims)
        start += dims[concat_axis]
    return Pattern(element_offsets(layouts[-1], shape).ravel(), sources.ravel(), offsets.ravel())


def contiguous_elements(layout: Layout) -> int:
    """Return how many elements lie together. In a slice of a tensor, the other slices lie between such stretches."""
    loops = layout_loops(layout, range(len(layout.dims)))
    return loops[0].extent if loops and loops[0].stride == 1 else 1


def slab_repeats(pattern_bytes: int) -> int:
    return max(MIN_SLAB_REPEATS, SLAB_BYTES // pattern_bytes)


def store_cost(run: int, lanes: int) -> float:
    return UNALIGNED_STORE_COST if run % lanes else 1


def cost_per_element(loop: Loop, rows: int, lanes: int, pattern_bytes: int) -> float:
    """Estimate the loads and stores, if the pattern takes so many iterations of the loop and repeats along it."""
    run = rows * loop.target_stride
    slabs = ceil_div(loop.extent // rows, slab_repeats(pattern_bytes)) + (loop.extent % rows > 0)
    per_column = ceil_div(loop.extent, rows) * (TYPICAL_WINDOWS + store_cost(run, lanes)) + slabs * COLUMN_COST
    return ceil_div(run, lanes) * per_column / (loop.extent * loop.target_stride)


@lru_cache(maxsize=64)  # a batch has the same layouts in many types, and this is a third of a small check
def nest_of(layouts: tuple[Layout, ...], concat_axis: int, lanes: int, itemsize: int) -> Nest | None:
    """Return the nest, unless the pattern would be too large. The target's layout comes last.

    The pattern repeats along one of the loops. It takes some iterations of that, and all of those within it.
    """
    shape, loops = periods(layouts, concat_axis)
    choices = []
    elements = math.prod(shape)
    contiguous = contiguous_elements(layouts[-1])
    for depth, loop in enumerate(loops):
        width = loop.target_stride
        if width * loop.extent > contiguous:  # the repeats have to follow each other without a gap
            break
        whole_vectors = lanes // math.gcd(lanes, width)
        most = min(loop.extent, whole_vectors, MAX_RUN_VECTORS * lanes // width, MAX_ELEMENTS // elements)
        for rows in range(ceil_div(lanes, width), most + 1):
            choices.append((cost_per_element(loop, rows, lanes, rows * elements * itemsize), depth, rows))
        elements *= loop.extent
    if not choices:
        return None
    _, depth, rows = min(choices)
    pattern = pattern_of(layouts, concat_axis, shape)
    for loop in loops[:depth]:
        pattern = pattern.repeated(loop, loop.extent)
    return Nest(pattern.repeated(loops[depth], rows), rows, loops[depth], loops[depth + 1 :])


def columns_of(nest: Nest, lanes: int) -> Pattern:
    """Return the pattern as [column, lane]. The last vector of a contiguous run overlaps the one before."""
    run = nest.run
    elements = np.minimum(np.arange(0, run, lanes), run - lanes)[:, None] + np.arange(lanes)
    return Pattern(*(values.reshape(-1, run)[:, elements].reshape(-1, lanes) for values in nest.pattern))


def windows_of(columns: Pattern, reach: int, most: float) -> Windows | None:
    """Cover each column with the fewest windows, unless that takes more than `most` in all.

    A lane can take any element of its own group of `reach` lanes in the loaded vector.
    """
    lanes = columns.targets.shape[1]
    group_starts = np.arange(lanes) // reach * reach
    # The load from which each lane would get its element at the start of its group. Adding `lanes` keeps it positive.
    origins = (columns.sources << SOURCE_SHIFT) + columns.offsets - group_starts + lanes
    origins[columns.sources == PADDING] = NO_ORIGIN
    pending = np.arange(len(origins))
    found: list[tuple[Array, Array, Array]] = []
    while True:
        lowest = origins.min(axis=1)
        is_open = lowest < NO_ORIGIN
        if not is_open.any():
            break
        pending = pending[is_open]
        origins = origins[is_open]
        lowest = lowest[is_open]
        most -= len(pending)
        if most < 0 or len(found) == MAX_WINDOWS:
            return None
        places = origins - lowest[:, None]
        origins[places < reach] = NO_ORIGIN
        found.append((pending, lowest, np.where(places < reach, places, -1)))
    column, origin, places = map(np.concatenate, zip(*found, strict=True))
    order = column.argsort(kind="stable")
    sources, offsets = np.divmod(origin[order], 1 << SOURCE_SHIFT)
    return Windows(column[order], sources, offsets - lanes, places[order])
