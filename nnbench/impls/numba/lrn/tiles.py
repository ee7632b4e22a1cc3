"""Cuts any layout into tiles that hold whole windows, and lists the vectors of a tile."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.boxes import Loop, axis_terms, merged, pieces
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout

TILE = 1024  # elements; with its scratch arrays, a tile should stay in the first cache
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
            length = -(-(length + lanes * padded) // lanes) * lanes
        strides.append(strides[-1] * length)
    return strides


def as_runs(vectors: Array) -> Array:
    """Neighbours that are alike and evenly spaced share a record."""
    runs: list[list[int]] = []
    for memory, scratch, *limits in vectors.tolist():
        if runs and (run := runs[-1])[4:6] == limits:
            if run[6] == 1:
                run[2:4] = memory - run[0], scratch - run[1]
            if (memory, scratch) == (run[0] + run[6] * run[2], run[1] + run[6] * run[3]):
                run[6] += 1
                continue
        runs.append([memory, scratch, 0, 0, *limits, 1])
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


@lru_cache(maxsize=64)
def tiling(layout: Layout, axes: tuple[int, ...], below: int, above: int) -> Tiling:
    """A tile has all of the window's axes, and as much of the innermost others as fits."""
    windows = [window_side(layout, axis, below, above) for axis in axes if layout.padded_dims[axis] > 1]
    loops = [
        *merged(Loop(t.extent, t.stride, t.stride) for t in reversed(layout.terms) if t.axis not in axes),
        Loop(1, 0, 0),
    ]
    size, sides = math.prod(len(side.offsets) for side in windows), list(windows)
    while True:
        loop = loops.pop(0)
        run = SHORTEST_RUN if len(windows) < 2 else 16
        wanted = max(TILE // size, run // loop.source if 0 < loop.source < run and loop.source <= size else 1)
        count = -(-loop.extent // wanted)
        taken = min(loop.extent, -(-loop.extent // count // 16) * 16 if loop.source == 1 else -(-loop.extent // count))
        if taken < loop.extent or not loops or size * taken * 2 > TILE:
            break
        sides.append(Side(np.arange(taken) * loop.source, taken, loop.source))
        size *= taken
    tiles = pieces(0, (loop, *loops), taken)

    def with_turns(turns: int) -> list[Side]:
        last = Side(np.arange(turns) * loop.source, turns, loop.source or layout.size)
        return sorted([*sides, last], key=lambda side: side.stride)

    full = with_turns(taken)
    innermost = full[0].offsets
    contiguous = int(np.argmax(np.append(innermost != np.arange(len(innermost)), True)))
    blocked = any(len(axis_terms(layout, axis)) > 1 for axis in axes)
    ragged = contiguous < 32 and 0 < contiguous % 16 <= 8
    lanes = 8 if ragged and (blocked or full[0].below or full[0].above) else 16
    strides = scratch_strides(full, lanes, padded=blocked and contiguous % lanes > 0)
    lists = [
        as_runs(list_vectors(with_turns(turns), strides, lanes)) for turns in (taken, loop.extent % taken) if turns
    ]
    last = tiles[:, 1] < taken
    tiles[:, 1], tiles[:, 2] = last * len(lists[0]), len(lists[0]) + last * len(lists[-1])
    reaches = [(stride, s.below, s.above) for s, stride in zip(full, strides, strict=False) if s.below or s.above]
    return Tiling(
        np.concatenate([tiles, tiles[-1:]]), np.concatenate(lists), reaches[::-1] or [(1, 0, 0)], strides[-1], lanes
    )
