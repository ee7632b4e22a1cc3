"""Describes a copy between any two layouts as a few boxes. A box is a loop nest with constant strides on both sides.

Without blocks, one box does it. With blocks, an axis falls into runs that cross no block boundary on either side, and
there is a box for each combination of runs.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

from nnbench.tensors.layout import Dims, Layout, Term
from nnbench.tensors.loops import Loop, axis_offset, axis_terms, merge_loops

MAX_UNROLLED_RUNS = 16  # of one axis


class Box(NamedTuple):
    source_offset: int  # in elements
    target_offset: int
    loops: tuple[Loop, ...]  # innermost first

    def with_loops(self, *loops: Loop) -> "Box":
        return Box(self.source_offset, self.target_offset, loops)


def axis_boxes(source: list[Term], target: list[Term], length: int, shift: int) -> Iterator[Box]:
    """Yield the boxes of one axis, whose index i in the source is index i + shift in the target."""
    # The pattern of runs repeats once the blocks of both sides have lined up.
    period = math.lcm(source[0].divisor, target[0].divisor)
    if period == 1:
        yield Box(0, axis_offset(target, shift), (Loop(length, (source[0].stride, target[0].stride)),))
        return

    def starts_block(terms: list[Term], index: int) -> bool:
        return len(terms) > 1 and index % terms[-1].extent == 0

    def run_starts(start: int, stop: int) -> list[int]:
        indices = range(start, stop)
        return [i for i in indices if i == start or starts_block(source, i) or starts_block(target, i + shift)]

    def boxes(start: int, stop: int, repeats: int) -> Iterator[Box]:
        over_periods = Loop(repeats, (axis_offset(source, period), axis_offset(target, period)))
        for first, end in pairwise([*run_starts(start, stop), stop]):
            run = Loop(end - first, (source[-1].stride, target[-1].stride))
            yield Box(axis_offset(source, first), axis_offset(target, first + shift), (run, over_periods))

    periods = length // period
    # Where several runs share a block, a short loop over the periods is unrolled. All boxes then have the same loops,
    # so they reach a block at the same time, while it is in the cache.
    if periods and 1 < len(run_starts(0, period)) <= MAX_UNROLLED_RUNS // periods:
        periods = 0
    if periods:
        yield from boxes(0, period, periods)
    yield from boxes(periods * period, length, 1)


def by_target_stride(loop: Loop) -> int:
    return loop.strides[-1]


@lru_cache(maxsize=1024)
def copy_boxes(source: Layout, target: Layout, shifts: Dims) -> tuple[Box, ...]:
    """Return the boxes that copy all of `source` into `target`, with `shifts` added to the indices."""
    if 0 in source.dims:
        return ()
    by_axis = [
        list(axis_boxes(axis_terms(source, axis), axis_terms(target, axis), length, shifts[axis]))
        for axis, length in enumerate(source.dims)
    ]
    boxes = []
    for combination in product(*by_axis):
        source_offset = source.offset
        target_offset = target.offset
        loops: list[Loop] = []
        for box in combination:
            source_offset += box.source_offset
            target_offset += box.target_offset
            loops += box.loops
        loops.sort(key=by_target_stride)
        boxes.append(Box(source_offset, target_offset, merge_loops(loops)))
    return tuple(boxes)


def padding_boxes(layout: Layout) -> Iterator[Box]:
    """Yield boxes that cover the padding once. Their source strides are all 0."""
    if not layout.blocked:
        return
    dims = list(layout.padded_dims)
    for axis, size in enumerate(layout.dims):
        dims[axis] -= size
        broadcast = Layout(tuple(dims), tuple(Term(a, 1, extent, 0) for a, extent in enumerate(dims)), offset=0, size=1)
        shifts = tuple(size if a == axis else 0 for a in range(len(dims)))
        yield from copy_boxes(broadcast, layout, shifts)
        dims[axis] = size  # later axes leave out what this one has covered


def strip_mine(box: Box, depth: int, size: int) -> list[Box]:
    """Cut the loop at `depth` into strips of `size` iterations, which a new outermost loop counts.

    A remainder joins the last strip, in a box of its own, so that no strip is shorter than `size`.
    """
    loop = box.loops[depth]
    if loop.extent < 2 * size:
        return [box]
    strips, remainder = divmod(loop.extent, size)
    if remainder:
        strips -= 1
    inner = box.loops[:depth]
    outer = box.loops[depth + 1 :]
    over_strips = Loop(strips, (size * loop.source_stride, size * loop.target_stride))
    main = box.with_loops(*inner, Loop(size, loop.strides), *outer, over_strips)
    if not remainder:
        return [main]
    source_offset = box.source_offset + strips * over_strips.source_stride
    target_offset = box.target_offset + strips * over_strips.target_stride
    return [main, Box(source_offset, target_offset, (*inner, Loop(size + remainder, loop.strides), *outer))]
