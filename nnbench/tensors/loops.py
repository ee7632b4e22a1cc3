"""Loop nests over layouts, and the addresses that they reach. Every kernel's host code takes both from here.

A layout is a nest of loops, one for each of its terms. Kernels want few loops with long trip counts, so neighbours
that walk on through memory at the same pace are merged. An nchw tensor of 2x3x4x5, reduced over c, keeps two loops:
h and w as 20 iterations with a stride of 1, and n as 2 iterations with a stride of 60.

Nests are listed from the innermost loop outwards. Strides and offsets count in elements.
"""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, Term

Index = TypeVar("Index", int, Array)


class Loop(NamedTuple):
    """A loop that walks through one tensor, or through several in step."""

    extent: int
    strides: tuple[int, ...]  # one for each tensor; a copy lists its sources first and its target last
    terms: tuple[Term, ...] = ()  # what it runs over, innermost first, for callers that need indices as well

    @property
    def stride(self) -> int:
        """The stride of a loop over a single tensor."""
        return self.strides[0]

    @property
    def source_stride(self) -> int:
        return self.strides[0]

    @property
    def target_stride(self) -> int:
        return self.strides[-1]


def merge_loops(loops: Iterable[Loop], unmerged_axes: Container[int] = ()) -> tuple[Loop, ...]:
    """Drop the loops of one iteration, and fuse each loop that goes on where its inner neighbour ends in all tensors.

    A loop with a term on one of `unmerged_axes` stays by itself, so that a kernel can stop it short of the padding.
    """
    merged: list[Loop] = []
    for loop in loops:
        if loop.extent == 1:
            continue
        if merged and _continues(merged[-1], loop, unmerged_axes):
            inner = merged[-1]
            merged[-1] = Loop(inner.extent * loop.extent, inner.strides, inner.terms + loop.terms)
        else:
            merged.append(loop)
    return tuple(merged)


def _continues(inner: Loop, outer: Loop, unmerged_axes: Container[int]) -> bool:
    for tensor, stride in enumerate(inner.strides):
        if outer.strides[tensor] != inner.extent * stride:
            return False
    return not (unmerged_axes and any(term.axis in unmerged_axes for term in inner.terms + outer.terms))


def layout_loops(layout: Layout, axes: Container[int], unmerged_axes: Container[int] = ()) -> tuple[Loop, ...]:
    """Return the merged loops over some axes of a layout. They run over the padding too."""
    loops = [Loop(term.extent, (term.stride,), (term,)) for term in reversed(layout.terms) if term.axis in axes]
    return merge_loops(loops, unmerged_axes)


def axis_terms(layout: Layout, axis: int) -> list[Term]:
    """Return the terms of one axis: its outer term, and then its blocks from outermost to innermost."""
    return [term for term in layout.terms if term.axis == axis]


def nontrivial_terms(layout: Layout) -> list[Term]:
    return [term for term in layout.terms if term.extent != 1]


def axes_from_innermost(layout: Layout) -> list[int]:
    """Return the axis of each nontrivial term. Neighbours in memory lie along the first."""
    return [term.axis for term in reversed(nontrivial_terms(layout))]


def axis_slices(layout: Layout, axis: int, sizes: Iterable[int]) -> list[Layout]:
    """Cut an axis into slices of these sizes, each of which has the others as borders. A blocked axis gives none."""
    whole, *blocks = axis_terms(layout, axis)
    if blocks:
        return []
    slices = []
    offset = layout.offset
    for size in sizes:
        dims = (*layout.dims[:axis], size, *layout.dims[axis + 1 :])
        terms = tuple(term._replace(extent=size) if term is whole else term for term in layout.terms)
        slices.append(Layout(dims, terms, offset, layout.size))
        offset += size * whole.stride
    return slices


def axis_offset(terms: Sequence[Term], index: Index) -> Index:
    """Return what an index, or an array of them, adds to an address. `terms` come from `axis_terms`.

    The outer term does not wrap, so an index past the end of the axis gives an offset past the end too.
    """
    outer = terms[0]
    offset: Index = index // outer.divisor * outer.stride
    for block in terms[1:]:
        offset = offset + index // block.divisor % block.extent * block.stride
    return offset


def element_offsets(layout: Layout, shape: Sequence[int]) -> Array:
    """Return an array of that shape, which holds `layout.address` of each of its indices."""
    offsets: Array = np.array(layout.offset, np.int64)
    for axis, size in enumerate(shape):
        offsets = np.add.outer(offsets, axis_offset(axis_terms(layout, axis), np.arange(size, dtype=np.int64)))
    return offsets


def list_runs(offset: int, loops: Sequence[Loop], longest: int) -> Array:
    """Flatten a nest into a table of runs. A run is at most `longest` iterations of the innermost loop.

    Each row holds a run's offset in the first tensor, its length, and how many iterations of the nest precede it.
    """
    inner, *outer = loops
    starts = np.arange(0, inner.extent, longest)
    runs = np.empty((len(starts), 3), np.int64)
    runs[:, 0] = offset + starts * inner.stride
    runs[:, 1] = np.minimum(longest, inner.extent - starts)
    runs[:, 2] = starts
    iterations = inner.extent
    for loop in outer:
        advance = np.array([loop.stride, 0, iterations])
        runs = (np.arange(loop.extent)[:, None, None] * advance + runs).reshape(-1, 3)
        iterations *= loop.extent
    return runs
