"""Turns any layout and any axes into the loop nest of reduce.cl: kept dimensions, and runs of reduced elements."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, Term
from nnbench.tensors.loops import Loop, layout_loops

LONG_RUN = 64  # elements; among loops at least this long, the one with the least stride makes the best runs
NO_AXIS = -1
NO_LOOP = Loop(1, (0,), (Term(NO_AXIS, 1, 1, 0),))


@dataclass(frozen=True)
class Nest:
    """A result reduces the elements at its offset in `kept`, plus a run's offset, plus multiples of `stride`."""

    kept: tuple[Loop, ...]  # from the innermost
    runs: Array  # the offset and the length of each
    stride: int
    rows: bool  # a run is contiguous, and neighbouring results are not
    result: Layout  # dense, in the order of `kept`

    @cached_property
    def longest_run(self) -> int:
        return int(self.runs[:, 1].max())

    @cached_property
    def run_multiples(self) -> tuple[int, int]:
        """The greatest numbers that divide the offsets of all runs, and their lengths."""
        offsets, lengths = np.gcd.reduce(self.runs)
        return int(offsets), int(lengths)

    @cached_property
    def run_stride(self) -> int:
        """The distance between the runs if they are equally long and equally far apart, and else 0."""
        differences = np.diff(self.runs, axis=0)
        if differences.size and (differences == (differences[0, 0], 0)).all():
            return int(differences[0, 0])
        return 0


def unpadded_runs(layout: Layout, along: Loop, others: list[Loop], padded_axes: set[int]) -> Array:
    """Lists a run of the loop `along` for each iteration of the others, and cuts off what lies in the padding.

    A loop on a padded axis is never merged, so it has just one term.
    """
    extents = [loop.extent for loop in reversed(others)]
    counters = np.indices(extents).reshape(len(extents), math.prod(extents))[::-1]  # a row for each loop
    offsets = layout.offset + np.array([loop.stride for loop in others], np.int64) @ counters
    lengths = np.full_like(offsets, along.extent)
    for axis in padded_axes:
        weights = [loop.terms[0].divisor if loop.terms[0].axis == axis else 0 for loop in others]
        remaining = layout.dims[axis] - np.array(weights, np.int64) @ counters  # from each run's first index on
        if axis == along.terms[0].axis:
            lengths = np.minimum(lengths, (remaining - 1) // along.terms[0].divisor + 1)
        else:
            lengths = np.where(remaining > 0, lengths, 0)
    return np.stack([offsets, lengths], axis=1)[lengths > 0]


def dense_result(layout: Layout, axes: Dims) -> Layout:
    terms = []
    stride = 1
    for term in reversed(layout.terms):
        extent = 1 if term.axis in axes else term.extent
        terms.append(term._replace(extent=extent, stride=stride))
        stride *= extent
    return Layout(layout.dims, tuple(reversed(terms)), 0, stride)


def make_nest(layout: Layout, axes: Dims, reads_padding: bool) -> Nest:
    """Runs that go on through the padding are longer, and more regular."""
    result = dense_result(layout, axes)
    if 0 in layout.dims:  # every result is that of one empty run
        return Nest((Loop(result.size, (0,)),), np.zeros((1, 2), np.int64), 1, True, result)
    kept_axes = [axis for axis in range(len(layout.dims)) if axis not in axes]
    padded_axes = {axis for axis in axes if layout.padded_dims[axis] > layout.dims[axis] and not reads_padding}
    kept = layout_loops(layout, kept_axes) or (NO_LOOP,)
    reduced = list(layout_loops(layout, axes, padded_axes)) or [NO_LOOP]
    rows = reduced[0].stride == 1
    along = reduced[0] if rows else max(reduced, key=lambda loop: min(loop.extent, LONG_RUN))
    reduced.remove(along)
    return Nest(kept, unpadded_runs(layout, along, reduced, padded_axes), along.stride, rows, result)
