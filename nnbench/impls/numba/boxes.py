"""Any copy between two layouts as a few boxes: nests of loops with a fixed stride on each side."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, Term

MOST_WRITTEN_OUT = 16  # runs of one axis


class Loop(NamedTuple):
    extent: int
    source: int  # strides, in elements
    target: int


class Box(NamedTuple):
    source: int  # offsets, in elements
    target: int
    loops: tuple[Loop, ...]  # the innermost first


def merged(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """Without loops of one turn, and with one loop for neighbours that go on where the other ends."""
    result: list[Loop] = []
    for loop in loops:
        inner = result[-1] if result else None
        if inner and (inner.extent * inner.source, inner.extent * inner.target) == (loop.source, loop.target):
            result[-1] = inner._replace(extent=inner.extent * loop.extent)
        elif loop.extent != 1:
            result.append(loop)
    return tuple(result)


def other_loops(layout: Layout, axes: Dims) -> tuple[Loop, ...]:
    """Over all axes but these, padding included."""
    return merged(Loop(t.extent, t.stride, t.stride) for t in reversed(layout.terms) if t.axis not in axes)


def axis_terms(layout: Layout, axis: int) -> list[Term]:
    """The outermost first."""
    return [term for term in layout.terms if term.axis == axis]


def place(terms: list[Term], index: int) -> int:
    outer, *blocks = terms
    return index // outer.divisor * outer.stride + sum(index // t.divisor % t.extent * t.stride for t in blocks)


def axis_boxes(source: list[Term], target: list[Term], length: int, shift: int) -> Iterator[Box]:
    """Index i of one axis goes to i + shift. The pattern repeats once the blocks of both sides have lined up."""
    period = math.lcm(source[0].divisor, target[0].divisor)
    whole = length // period
    if period == 1:
        yield Box(0, place(target, shift), (Loop(length, source[0].stride, target[0].stride),))
        return

    def starts_block(terms: list[Term], index: int) -> bool:
        return len(terms) > 1 and index % terms[-1].extent == 0

    def cuts(start: int, stop: int) -> list[int]:
        return [
            i for i in range(start, stop) if i == start or starts_block(source, i) or starts_block(target, i + shift)
        ]

    # Several runs share each block. Written out, all boxes have the same loops, and so pass a block together.
    if whole and 1 < len(cuts(0, period)) <= MOST_WRITTEN_OUT // whole:
        whole = 0
    for start, stop, times in (0, period * (whole > 0), whole), (whole * period, length, 1):
        for first, end in pairwise([*cuts(start, stop), stop]):
            run = Loop(end - first, source[-1].stride, target[-1].stride)
            periods = Loop(times, place(source, period), place(target, period))
            yield Box(place(source, first), place(target, first + shift), (run, periods))


@lru_cache(maxsize=1024)
def copy_boxes(source: Layout, target: Layout, shifts: Dims) -> tuple[Box, ...]:
    """All of `source` goes to `target`, moved by `shifts` along each axis."""
    if 0 in source.dims:
        return ()
    by_axis = [
        list(axis_boxes(axis_terms(source, axis), axis_terms(target, axis), length, shifts[axis]))
        for axis, length in enumerate(source.dims)
    ]
    return tuple(
        Box(
            source.offset + sum(box.source for box in parts),
            target.offset + sum(box.target for box in parts),
            merged(sorted((loop for box in parts for loop in box.loops), key=lambda loop: loop.target)),
        )
        for parts in product(*by_axis)
    )


def padding_boxes(layout: Layout) -> Iterator[Box]:
    """They cover the padding, from a source whose strides are all 0."""
    dims = list(layout.padded_dims)
    for axis, size in enumerate(layout.dims if layout.blocked else ()):
        dims[axis] -= size
        nowhere = Layout(tuple(dims), tuple(Term(n, 1, extent, 0) for n, extent in enumerate(dims)), 0, 1)
        yield from copy_boxes(nowhere, layout, tuple(size * (n == axis) for n in range(len(dims))))
        dims[axis] = size


def cut(box: Box, number: int, size: int) -> list[Box]:
    """Loop `number` in pieces of `size`, counted by a new loop; the last piece also takes what is left over."""
    loop = box.loops[number]
    if loop.extent < 2 * size:
        return [box]
    pieces = loop.extent // size - (loop.extent % size > 0)
    done, others = pieces * size, (box.loops[:number], box.loops[number + 1 :])
    counted = (*others[0], loop._replace(extent=size), *others[1], Loop(pieces, size * loop.source, size * loop.target))
    rest = (*others[0], loop._replace(extent=loop.extent - done), *others[1])
    last = Box(box.source + done * loop.source, box.target + done * loop.target, rest)
    return [box._replace(loops=counted), last][: 1 + (done < loop.extent)]


def pieces(offset: int, loops: tuple[Loop, ...], most: int) -> Array:
    """The first loop in pieces of at most `most`, for each turn of the others: offset, count, and position in all."""
    inner, *outer = loops
    firsts = np.arange(0, inner.extent, most)
    rows = np.stack([offset + firsts * inner.source, np.minimum(most, inner.extent - firsts), firsts], 1)
    size = inner.extent
    for loop in outer:
        rows = (np.arange(loop.extent)[:, None, None] * np.array([loop.source, 0, size]) + rows).reshape(-1, 3)
        size *= loop.extent
    return rows
