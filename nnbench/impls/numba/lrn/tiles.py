"""Cuts any layout into tiles that hold whole windows, and lists the vectors of a tile."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.boxes import Loop, axis_terms, other_loops, pieces
from nnbench.impls.numba.simd.host import LAST_CACHE
from nnbench.impls.numba.threads import THREADS
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, ceil_div, round_up

TILE = 768  # elements; with its scratch arrays, a tile should stay in the first cache
# Elements in all slices of a window. Where memory sets the pace, long runs gain more than the first cache does.
BACKWARD_RING, NEAR_RING, FAR_RING = 2048, 4096, 16384
SHORTEST_RUN = 128  # contiguous elements, below which memory is slow to fetch


class Side(NamedTuple):
    """One axis of a tile."""

    offsets: Array  # in the tensor, for each index, padding included
    size: int  # without padding
    stride: int  # the least in the tensor
    below: int = 0
    above: int = 0


class Tiling(NamedTuple):
    tiles: Array
    runs: Array
    windows: list[tuple[int, int, int]]  # stride in scratch, taps below and above; the innermost last
    span: int  # of a tile in scratch
    lanes: int
    slices: int = 1
    pitch: int = 0


def window_side(layout: Layout, axis: int, below: int, above: int) -> Side:
    terms, size = axis_terms(layout, axis), layout.dims[axis]
    index = np.arange(layout.padded_dims[axis])
    offsets = sum(index // term.divisor % term.extent * term.stride for term in terms)
    return Side(np.asarray(offsets), size, terms[-1].stride, min(below, size - 1), min(above, size - 1))


def scratch_strides(sides: list[Side], lanes: int, padded: bool) -> list[int]:
    """One for each side, the innermost first, and then the whole span. Neighbouring rows share their zeros."""
    strides = [1]
    for side in sides:
        length = len(side.offsets) + max(side.below, side.above)
        if len(strides) == 1 and (padded or length >= lanes):
            length = round_up(length + lanes * padded, lanes)
        strides.append(strides[-1] * length)
    return strides


def as_runs(records: Array) -> Array:
    """Neighbours that are alike and evenly spaced share a record, which gains two steps and a count."""
    runs: list[list[int]] = []
    for memory, scratch, *rest in records.tolist():
        if runs and (run := runs[-1])[2:-3] == rest:
            if run[-1] == 1:
                run[-3:-1] = memory - run[0], scratch - run[1]
            if (memory, scratch) == (run[0] + run[-1] * run[-3], run[1] + run[-1] * run[-2]):
                run[-1] += 1
                continue
        runs.append([memory, scratch, *rest, 0, 0, 1])
    return np.array(runs)


def list_vectors(sides: list[Side], strides: list[int], lanes: int) -> Array:
    """Those that are not whole come first, in the order of memory: what they store beyond is then overwritten."""
    memory, scratch, valid = np.zeros(1, int), np.zeros(1, int), np.ones(1, bool)
    for side, stride in zip(sides, strides, strict=False):
        index = np.arange(len(side.offsets))[:, None]
        memory, scratch = (side.offsets[:, None] + memory).ravel(), (index * stride + scratch).ravel()
        valid = ((index < side.size) & valid).ravel()
    order = np.argsort(memory, kind="stable")
    memory, scratch, valid = memory[order], scratch[order], valid[order]
    gaps = np.diff(memory) != 1

    def ends(breaks: Array) -> tuple[Array, Array]:
        """For each element, where its run starts and stops."""
        edges = np.concatenate([[0], np.flatnonzero(breaks) + 1, [len(memory)]])
        return np.repeat(edges[:-1], np.diff(edges)), np.repeat(edges[1:], np.diff(edges))

    starts, stops = ends(gaps | (np.diff(scratch) != 1) | (valid[1:] > valid[:-1]))
    firsts = np.flatnonzero((np.arange(len(memory)) - starts) % lanes == 0)
    counted = np.concatenate([[0], np.cumsum(valid)])
    lanes_valid = counted[np.minimum(firsts + lanes, stops[firsts])] - counted[firsts]
    room = np.minimum(lanes, ends(gaps)[1][firsts] - firsts)
    column = (firsts - starts[firsts]) // lanes  # short rows make longer runs when they are taken by columns
    order = np.argsort(np.where(lanes_valid < lanes, -1, column * (column.max() < 3)), kind="stable")
    return np.stack([memory[firsts], scratch[firsts], lanes_valid, room], 1)[order]


def tables(loops: list[Loop], taken: int, vectors: Callable[[int], Array]) -> tuple[Array, Array]:
    """The tiles and their runs, where each takes so many turns of the first loop. `vectors` lists a tile's."""
    tiles = pieces(0, tuple(loops), taken)
    lists = [as_runs(as_runs(vectors(turns))) for turns in (taken, loops[0].extent % taken) if turns]
    last = tiles[:, 1] < taken
    tiles[:, 1], tiles[:, 2] = last * len(lists[0]), len(lists[0]) + last * len(lists[-1])
    return tiles, np.concatenate(lists)


def even_share(loop: Loop, most: int) -> int:
    share = ceil_div(loop.extent, ceil_div(loop.extent, most))
    return min(loop.extent, round_up(share, 16) if loop.source == 1 else share)


def sliced_tiling(window: Side, loops: list[Loop], ring: int) -> Tiling:
    """A slice is a piece of the contiguous axis."""
    taps, others = window.below + window.above + 1, math.prod(loop.extent for loop in loops[1:])
    cuts = THREADS // math.gcd(THREADS, others) if others < 4 * THREADS else 1  # so that all threads get as much
    cuts = round_up(ceil_div(loops[0].extent * taps, ring), cuts)
    taken = even_share(loops[0], max(ceil_div(loops[0].extent, cuts), SHORTEST_RUN))
    stride = round_up(taken, 16)
    tiles, runs = tables(loops, taken, lambda turns: list_vectors([Side(np.arange(turns), turns, 1)], [1], 16))
    return Tiling(tiles, runs, [(stride, window.below, window.above)], taps * stride, 16, window.size, window.stride)


def whole_tiling(windows: list[Side], loops: list[Loop], blocked: bool, beyond: int) -> Tiling:
    """A tile has all of the window's axes, and as much of the innermost others as fits."""
    size, sides = math.prod(len(side.offsets) for side in windows), list(windows)
    while True:
        loop, run = loops[0], SHORTEST_RUN if len(windows) < 2 else 16
        wanted = max(TILE // size, run // loop.source if 0 < loop.source < run and loop.source <= size else 1)
        taken = even_share(loop, wanted)
        if taken < loop.extent or len(loops) == 1 or size * taken * 2 > TILE:
            break
        sides.append(Side(np.arange(taken) * loop.source, taken, loop.source))
        size, loops = size * taken, loops[1:]

    def with_turns(turns: int) -> list[Side]:
        last = Side(np.arange(turns) * loop.source, turns, loop.source or beyond)
        return sorted([*sides, last], key=lambda side: side.stride)

    full = with_turns(taken)
    innermost = full[0].offsets
    contiguous = int(np.argmax(np.append(innermost != np.arange(len(innermost)), True)))
    ragged = contiguous < 32 and 0 < contiguous % 16 <= 8
    lanes = 8 if ragged and (blocked or full[0].below or full[0].above) else 16
    strides = scratch_strides(full, lanes, padded=blocked and contiguous % lanes > 0)
    tiles, runs = tables(loops, taken, lambda turns: list_vectors(with_turns(turns), strides, lanes))
    reaches = [(stride, s.below, s.above) for s, stride in zip(full, strides, strict=False) if s.below or s.above]
    return Tiling(tiles, runs, reaches[::-1] or [(1, 0, 0)], strides[-1], lanes)


@lru_cache(maxsize=64)
def tiling(layout: Layout, axes: Dims, below: int, above: int, backward: bool) -> Tiling:
    windows = [window_side(layout, axis, below, above) for axis in axes if layout.padded_dims[axis] > 1]
    loops = [*other_loops(layout, axes), Loop(1, 0, 0)]
    blocked = any(len(axis_terms(layout, axis)) > 1 for axis in axes)
    long_channels = len(windows) == 1 and not blocked and loops[0].source == 1 and loops[0].extent > SHORTEST_RUN
    if long_channels and windows[0].size * SHORTEST_RUN > 4 * TILE:
        forward_ring = FAR_RING if 8 * layout.size > LAST_CACHE else NEAR_RING
        return sliced_tiling(windows[0], loops, BACKWARD_RING if backward else forward_ring)
    return whole_tiling(windows, loops, blocked, layout.size)
