"""Cuts any layout into tiles that hold whole windows, and lays a tile out in scratch.

A tile has all of the window's axes, and a stretch of the other axes.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.lrn.runs import TileAxis, list_tile_runs
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, ceil_div, round_up
from nnbench.tensors.loops import Loop, axis_offset, axis_terms, layout_loops, list_runs

FULL_LANES = 16  # on every processor; LLVM spreads them over as many registers as that takes
HALF_LANES = 8
# These count elements.
TILE_SIZE = 768  # with its scratch arrays, a tile should stay in L1
MIN_CONTIGUOUS = 128  # shorter stretches of memory are slow to fetch

# A row of the table of tiles.
TILE_WORDS = 3
OFFSET, FIRST_RUN, END_RUN = range(TILE_WORDS)


class Window(NamedTuple):
    """A window along one axis."""

    stride: int  # between its taps, in scratch
    below: int  # taps before the centre
    above: int

    @property
    def taps(self) -> int:
        return self.below + self.above + 1


class Tiling(NamedTuple):
    tiles: Array
    runs: Array
    windows: list[Window]  # the innermost last
    scratch_size: int  # of one array, without its margins
    lanes: int


def window_axis(layout: Layout, axis: int, below: int, above: int) -> TileAxis:
    terms = axis_terms(layout, axis)
    size = layout.dims[axis]
    offsets = axis_offset(terms, np.arange(layout.padded_dims[axis]))
    return TileAxis(offsets, size, terms[-1].stride, min(below, size - 1), min(above, size - 1))


def plain_axis(extent: int, stride: int) -> TileAxis:
    return TileAxis(np.arange(extent) * stride, extent, stride)


def scratch_strides(axes: list[TileAxis], lanes: int, spare_vector: bool) -> list[int]:
    """Return the stride of each axis, innermost first, and then the size of the whole.

    Each axis is followed by as many zeros as a window reaches, which also serve as those before the next row. With
    `spare_vector`, a vector that starts anywhere in an innermost row ends before the next one.
    """
    strides = [1]
    for axis in axes:
        length = len(axis.offsets) + max(axis.below, axis.above)
        is_innermost = len(strides) == 1
        if is_innermost and spare_vector:
            length += lanes
        if is_innermost and length >= lanes:
            length = round_up(length, lanes)
        strides.append(strides[-1] * length)
    return strides


def tile_tables(loops: list[Loop], extent: int, runs_for: Callable[[int], list[list[int]]]) -> tuple[Array, Array]:
    """Return the tables of tiles and of runs, where a tile takes `extent` iterations of the first loop.

    `runs_for` lists the runs of a tile of some extent. All full tiles share one list, and the remainders another.
    """
    tiles = list_runs(0, loops, extent)
    is_remainder = tiles[:, 1] < extent
    runs = runs_for(extent)
    tiles[:, FIRST_RUN] = 0
    tiles[:, END_RUN] = len(runs)
    remainder = loops[0].extent % extent
    if remainder:
        tiles[is_remainder, FIRST_RUN] = len(runs)
        runs += runs_for(remainder)
        tiles[is_remainder, END_RUN] = len(runs)
    return tiles, np.array(runs)


def even_extent(loop: Loop, limit: int) -> int:
    """Cut a loop into nearly equal tiles of up to `limit` iterations, in whole vectors if it is contiguous."""
    extent = ceil_div(loop.extent, ceil_div(loop.extent, limit))
    if loop.stride == 1:
        extent = round_up(extent, FULL_LANES)
    return min(loop.extent, extent)


def grow_tile(window_axes: list[TileAxis], loops: list[Loop]) -> tuple[list[TileAxis], list[Loop], int]:
    """Add the innermost other loops to a tile while they fit whole.

    Return the tile's axes so far, the loops that are left, and how many iterations of the first of those a tile takes.
    """
    axes = list(window_axes)
    size = math.prod(len(axis.offsets) for axis in axes)
    min_contiguous = MIN_CONTIGUOUS if len(window_axes) < 2 else FULL_LANES
    while True:
        loop = loops[0]
        lengthens_stretch = 0 < loop.stride < min_contiguous and loop.stride <= size
        fewest = min_contiguous // loop.stride if lengthens_stretch else 1
        extent = even_extent(loop, max(TILE_SIZE // size, fewest))
        if extent < loop.extent or len(loops) == 1 or 2 * size * extent > TILE_SIZE:
            return axes, loops, extent
        axes.append(plain_axis(extent, loop.stride))
        size *= extent
        loops = loops[1:]


def contiguous_length(axis: TileAxis) -> int:
    """Return how many of an axis's first elements are neighbours in memory."""
    elsewhere = np.flatnonzero(axis.offsets != np.arange(len(axis.offsets)))
    return int(elsewhere[0]) if len(elsewhere) else len(axis.offsets)


@lru_cache(maxsize=64)
def tiling_for(layout: Layout, summed: Dims, below: int, above: int) -> Tiling:
    """The window reaches `below` and `above` along each of the `summed` axes."""
    window_axes = [window_axis(layout, axis, below, above) for axis in summed if layout.padded_dims[axis] > 1]
    other_axes = [axis for axis in range(len(layout.dims)) if axis not in summed]
    loops = [*layout_loops(layout, other_axes), Loop(1, (0,))]  # the closing loop keeps the list from running empty
    blocked = any(len(axis_terms(layout, axis)) > 1 for axis in summed)
    inner_axes, loops, extent = grow_tile(window_axes, loops)

    def tile_axes(count: int) -> list[TileAxis]:
        stride = loops[0].stride or layout.size  # the closing loop of one iteration has to sort last
        return sorted([*inner_axes, plain_axis(count, stride)], key=lambda axis: axis.stride)

    axes = tile_axes(extent)
    contiguous = contiguous_length(axes[0])
    # Rows that windows or blocks keep apart in scratch waste fewer lanes in half vectors, if they are short and ragged.
    rows_lie_apart = blocked or axes[0].below or axes[0].above
    ragged = contiguous < 2 * FULL_LANES and 0 < contiguous % FULL_LANES <= HALF_LANES
    ends_in_half_block = blocked and axes[0].size < 2 * FULL_LANES and 0 < axes[0].size % FULL_LANES <= HALF_LANES
    lanes = HALF_LANES if (ragged and rows_lie_apart) or ends_in_half_block else FULL_LANES
    strides = scratch_strides(axes, lanes, spare_vector=blocked and contiguous % lanes > 0)
    tiles, runs = tile_tables(loops, extent, lambda count: list_tile_runs(tile_axes(count), strides, lanes))
    windows = [Window(strides[n], axis.below, axis.above) for n, axis in enumerate(axes) if axis.below or axis.above]
    return Tiling(tiles, runs, windows[::-1] or [Window(1, 0, 0)], strides[-1], lanes)
