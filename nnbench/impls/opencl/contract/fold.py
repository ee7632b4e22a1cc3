"""Folds any layout and any axes into kept dimensions, and runs of reduced elements."""

import math
from typing import NamedTuple

import numpy as np

from nnbench.impls.opencl.indexing import real_terms
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, Term

LONG_RUN = 64  # elements; among runs as long, the one that lies closest together is best


class Folded(NamedTuple):
    """A result reduces the elements at its offset in `kept`, plus a run's offset, plus multiples of `stride`."""

    kept: list[tuple[int, int]]  # extent and stride, from the innermost
    runs: Array  # offset and length of each; none reaches into padding
    stride: int
    rows: bool  # a run is contiguous, and neighbouring results are not
    result: Layout  # dense, in the order of `kept`

    @property
    def longest(self) -> int:
        return int(self.runs[:, 1].max())

    @property
    def run_stride(self) -> int:
        """Where the runs are equally long and equally far apart; else 0."""
        steps = np.diff(self.runs, axis=0)
        return int(steps[0, 0]) if steps.size and (steps == (steps[0, 0], 0)).all() else 0


def merged(terms: list[Term], padded: set[int]) -> list[Term]:
    """From the innermost. Neighbours in memory become one, unless either has padding to leave out."""
    result: list[Term] = []
    for term in reversed(terms):
        inner = result[-1] if result else None
        if inner and term.stride == inner.extent * inner.stride and not {term.axis, inner.axis} & padded:
            result[-1] = inner._replace(extent=inner.extent * term.extent)
        else:
            result.append(term)
    return result


def list_runs(layout: Layout, along: Term, others: list[Term], padded: set[int]) -> Array:
    extents = [term.extent for term in reversed(others)]
    digits = np.indices(extents).reshape(len(extents), math.prod(extents))[::-1]
    offsets = layout.offset + np.array([term.stride for term in others], np.int64) @ digits
    lengths = np.full_like(offsets, along.extent)
    for axis in padded:
        left = layout.dims[axis] - np.array([term.divisor * (term.axis == axis) for term in others], np.int64) @ digits
        lengths = np.minimum(lengths, (left - 1) // along.divisor + 1) if axis == along.axis else lengths * (left > 0)
    return np.stack([offsets, lengths], 1)[lengths > 0]


def dense_layout(layout: Layout, axes: Dims) -> Layout:
    terms, stride = [], 1
    for term in reversed(layout.terms):
        terms.append(term._replace(extent=1 if term.axis in axes else term.extent, stride=stride))
        stride *= terms[-1].extent
    return Layout(layout.dims, tuple(reversed(terms)), 0, stride)


def fold(layout: Layout, axes: Dims) -> Folded:
    result = dense_layout(layout, axes)
    if 0 in layout.dims:
        return Folded([(result.size, 0)], np.zeros((1, 2), np.int64), 1, True, result)
    terms = real_terms(layout)
    padded = {axis for axis in axes if layout.padded_dims[axis] > layout.dims[axis]}
    kept = [(term.extent, term.stride) for term in merged([t for t in terms if t.axis not in axes], set())]
    reduced = merged([term for term in terms if term.axis in axes], padded) or [Term(-1, 1, 1, 0)]
    rows = reduced[0].stride == 1
    along = reduced[0] if rows else max(reduced, key=lambda term: min(term.extent, LONG_RUN))
    reduced.remove(along)
    return Folded(kept or [(1, 0)], list_runs(layout, along, reduced, padded), along.stride, rows, result)
