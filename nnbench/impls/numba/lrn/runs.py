"""The vectors of a tile, as a table of runs: how the host lists them, and how the kernel walks them.

A vector is contiguous both in the tensors and in scratch. A run is two nested loops over vectors that are alike.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.simd.arithmetic import mask_tail
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.conversions import convert_computed
from nnbench.impls.numba.simd.memory import load, load_partial, store, store_masked
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.tensors.arrays import Array

# A run's record holds the fields of its first `Vector`: offset, scratch offset, valid lanes and writable lanes. Its
# inner and its outer loop follow, each as a stride in the tensors, a stride in scratch, and a count.
LOOP_WORDS = 3
RUN_WORDS = 4 + 2 * LOOP_WORDS
MAX_COLUMNWISE_VECTORS = 3  # rows of so few vectors make longer runs when they are taken column by column


class TileAxis(NamedTuple):
    offsets: Array  # in the tensors, for each index, padding included
    size: int  # without the padding
    stride: int  # its least stride in the tensors
    below: int = 0  # how far a window reaches along it
    above: int = 0


def list_elements(axes: list[TileAxis], scratch_strides: list[int]) -> tuple[Array, Array, Array]:
    """List a tile's elements in the order of memory: their offsets there and in scratch, and which are not padding."""
    memory = np.zeros(1, int)
    scratch = np.zeros(1, int)
    valid = np.ones(1, bool)
    for axis, stride in zip(axes, scratch_strides, strict=False):
        index = np.arange(len(axis.offsets))[:, None]
        memory = (axis.offsets[:, None] + memory).ravel()
        scratch = (index * stride + scratch).ravel()
        valid = ((index < axis.size) & valid).ravel()
    order = memory.argsort(kind="stable")
    return memory[order], scratch[order], valid[order]


def stretch_bounds(breaks: Array) -> tuple[Array, Array]:
    """Given where a list of elements breaks, return for each element the start and the stop of its unbroken stretch."""
    edges = np.concatenate([[True], breaks, [True]]).nonzero()[0]
    starts = edges[:-1]
    stops = edges[1:]
    return starts.repeat(stops - starts), stops.repeat(stops - starts)


def list_vectors(axes: list[TileAxis], scratch_strides: list[int], lanes: int) -> Array:
    """Return the four numbers of each `Vector` of a tile.

    Partial vectors come first, in the order of memory, so that what they store beyond their valid lanes is overwritten.
    Then come the vectors that lie wholly in a row's padding, which makes long runs of them, and last the whole ones.
    """
    memory, scratch, valid = list_elements(axes, scratch_strides)
    # A row is contiguous in memory and in scratch, and has padding only at its end.
    memory_breaks = memory[1:] - memory[:-1] != 1
    scratch_breaks = scratch[1:] - scratch[:-1] != 1
    row_starts, row_stops = stretch_bounds(memory_breaks | scratch_breaks | (valid[1:] > valid[:-1]))
    _, memory_stops = stretch_bounds(memory_breaks)
    firsts = np.flatnonzero((np.arange(len(memory)) - row_starts) % lanes == 0)

    valid_before = np.concatenate([[0], valid.cumsum()])
    valid_lanes = valid_before[np.minimum(firsts + lanes, row_stops[firsts])] - valid_before[firsts]
    writable_lanes = np.minimum(lanes, memory_stops[firsts] - firsts)

    column = (firsts - row_starts[firsts]) // lanes
    rank_if_whole = column if column.max() < MAX_COLUMNWISE_VECTORS else 0
    is_all_padding = (valid_lanes == 0) & (firsts + lanes <= row_stops[firsts])
    order = np.select([is_all_padding, valid_lanes < lanes], [-1, -2], rank_if_whole).argsort(kind="stable")
    return np.array([memory[firsts], scratch[firsts], valid_lanes, writable_lanes]).T[order]


def roll_into_loops(records: list[list[int]]) -> list[list[int]]:
    """Replace neighbours that are alike and evenly spaced by one record, which ends in the words of a new loop."""
    rolled = []
    index = 0
    while index < len(records):
        first = records[index]
        memory, scratch, *rest = first
        stride = 0
        scratch_stride = 0
        count = 1
        while index + count < len(records):
            following = records[index + count]
            if following[2:] != rest:
                break
            if count == 1:
                stride = following[0] - memory
                scratch_stride = following[1] - scratch
            elif following[0] != memory + count * stride or following[1] != scratch + count * scratch_stride:
                break
            count += 1
        rolled.append([*first, stride, scratch_stride, count])
        index += count
    return rolled


def list_tile_runs(axes: list[TileAxis], scratch_strides: list[int], lanes: int) -> list[list[int]]:
    return roll_into_loops(roll_into_loops(list_vectors(axes, scratch_strides, lanes).tolist()))


class Vector(NamedTuple):
    """One vector of a tile, in traced code. A limit of None stands for all lanes."""

    lanes: int
    offset: Value  # in the tensors
    scratch_offset: Value
    valid_lanes: Value | None = None  # the others are padding, or belong to the next row; they are made 0
    writable_lanes: Value | None = None  # the others lie outside the tile, and must not be stored

    def load(self, tensor: Pointer) -> Value:
        if self.writable_lanes is None:
            return load(tensor + self.offset, self.lanes)
        return load_partial(tensor + self.offset, self.writable_lanes, self.lanes)

    def masked(self, values: Value) -> Value:
        return values if self.valid_lanes is None else mask_tail(values, self.valid_lanes)

    def store(self, tensor: Pointer, values: Value) -> None:
        stored = convert_computed(self.masked(values), tensor.element)
        if self.writable_lanes is None:
            store(tensor + self.offset, stored)
        else:
            store_masked(tensor + self.offset, stored, self.writable_lanes)


Body = Callable[[Vector], None]


def for_each_vector(run: list[Value], tile_offset: Value, lanes: int, body: Body, for_padding: Body | None) -> None:
    """Loop over the vectors of a run, given its record. `body` is traced three times, so whole vectors need no mask.

    Vectors that are all padding go to `for_padding` instead, if there is one.
    """
    offset, scratch_offset, valid_lanes, writable_lanes, *loop_words = run
    first_offset = tile_offset + offset

    def nest(visit: Body, loop_words: list[Value], vector: Vector) -> None:
        if not loop_words:
            visit(vector)
            return
        *inner, stride, scratch_stride, count = loop_words

        def iteration(i: Value) -> None:
            offset = vector.offset + i * stride
            scratch_offset = vector.scratch_offset + i * scratch_stride
            nest(visit, inner, vector._replace(offset=offset, scratch_offset=scratch_offset))

        for_range(0, count, 1, iteration)

    def with_limits(visit: Body, *limits: Value) -> Callable[[], None]:
        return lambda: nest(visit, loop_words, Vector(lanes, first_offset, scratch_offset, *limits))

    def partial_vectors(visit: Body | None) -> None:
        if visit:
            all_written = with_limits(visit, valid_lanes)
            branch(writable_lanes == lanes, all_written, with_limits(visit, valid_lanes, writable_lanes))

    def others() -> None:
        branch(valid_lanes > 0, partial(partial_vectors, body), partial(partial_vectors, for_padding))

    branch(valid_lanes == lanes, with_limits(body), others)
