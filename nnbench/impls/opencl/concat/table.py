"""Describes a copy between any layouts, for lines.cl and bundles.cl.

Two loops on which every tensor has a constant stride are left to the kernel: one runs along the lines, and one over
batches. Everything else, blocks and padding included, is listed in a table of lines.
"""

import math
from typing import NamedTuple

import numpy as np

from nnbench.impls.opencl.concat.copy import TYPE_OF_SIZE, Copy
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Term
from nnbench.tensors.loops import Loop, axis_terms, element_offsets, merge_loops

LONG_LINE = 16  # elements that make a line worth its entry in the table
WIDE_STRIDE = 16  # elements; a loop with such a stride cannot help accesses to coalesce
PADDING = -1  # the source offset of a line that is padding in dst


class Table(NamedTuple):
    along: Loop
    batch: Loop
    lines: Array  # the rows of struct Line
    scales: Array  # one for each line

    @property
    def src_strides(self) -> Array:
        return self.lines[:, 1]

    @property
    def dst_offsets(self) -> Array:
        return self.lines[:, -1]


def possible_loops(copy: Copy) -> tuple[Loop, ...]:
    """Returns the merged loops on which all strides are constant, from the innermost in dst.

    On a blocked axis, a loop steps by a period that is a multiple of every tensor's block. Its term has that period as
    its divisor, and the indices within a period are left to the table.
    """
    layouts = [*(source.layout for source in copy.sources), copy.layout]
    loops = []
    for axis, size in enumerate(copy.layout.dims):
        if axis == copy.axis and len(copy.sources) > 1:
            continue
        outer_terms = [axis_terms(layout, axis)[0] for layout in layouts]
        period = math.lcm(*(term.divisor for term in outer_terms))
        if size > period and size % period == 0:
            strides = tuple(period // term.divisor * term.stride for term in outer_terms)
            loops.append(Loop(size // period, strides, (Term(axis, period, size // period, strides[-1]),)))
    return merge_loops(sorted(loops, key=lambda loop: loop.target_stride))


def choose_loops(copy: Copy) -> tuple[Loop, Loop]:
    """Returns the loop along the lines, and that over batches."""

    def merit_as_line(loop: Loop) -> tuple[int, int, int]:
        """Among loops that are long enough, a short stride lets successive elements share cache lines."""
        return min(loop.extent, LONG_LINE), -min(loop.strides), loop.extent

    loops = possible_loops(copy)
    no_loop = Loop(1, (0,) * (len(copy.sources) + 1))
    along = max(loops, key=merit_as_line, default=no_loop)
    wide = [loop for loop in loops if loop is not along and min(loop.strides) >= WIDE_STRIDE]
    return along, max(wide, key=lambda loop: loop.extent, default=no_loop)


def make_table(copy: Copy) -> Table:
    along, batch = choose_loops(copy)
    periods = {term.axis: term.divisor for term in along.terms + batch.terms}

    def listed_shape(dims: tuple[int, ...]) -> list[int]:
        return [periods.get(axis, size) for axis, size in enumerate(dims)]

    dst = element_offsets(copy.layout, listed_shape(copy.layout.padded_dims))
    src = np.full_like(dst, PADDING)
    owners = np.full_like(dst, len(copy.sources))  # padding has the number after the last source
    for number, (source, position) in enumerate(zip(copy.sources, copy.positions, strict=True)):
        shape = listed_shape(source.layout.dims)
        region = [slice(size) for size in shape]
        region[copy.axis] = slice(position, position + shape[copy.axis])
        src[*region] = source.start + element_offsets(source.layout, shape)
        owners[*region] = number

    # Neighbouring lines should be adjacent in memory on the side that is strided along them.
    order = np.argsort(src if along.target_stride == 1 else dst, axis=None)
    owners = owners.ravel()[order]
    strides = np.array([*along.strides[:-1], 0])[owners]
    batch_strides = np.array([*batch.strides[:-1], 0])[owners]
    lines = np.stack([src.ravel()[order], strides, batch_strides, dst.ravel()[order]], axis=1)
    return Table(along, batch, lines, np.append(copy.scales, np.float32(1))[owners])


def lines_pair_up(table: Table) -> bool:
    """Tells whether each two lines lie side by side in both tensors, at even offsets, or are both padding."""
    along, batch, lines, _ = table
    if len(lines) % 2 or any(stride % 2 for stride in along.strides + batch.strides):
        return False
    src_offsets, strides, batch_strides, dst_offsets = lines[0::2].T
    is_data = src_offsets != PADDING
    if (src_offsets[is_data] % 2).any() or (dst_offsets % 2).any():
        return False
    next_src_offsets = np.where(is_data, src_offsets + 1, PADDING)
    return np.array_equal(lines[1::2].T, [next_src_offsets, strides, batch_strides, dst_offsets + 1])


def with_half_strides(loop: Loop) -> Loop:
    return loop._replace(strides=tuple(stride // 2 for stride in loop.strides))


def packed(copy: Copy, table: Table) -> tuple[Copy, Table]:
    """Joins pairs of lines into one of wider elements, for as long as they pair up."""
    while copy.copies_bits and 2 * copy.element_size in TYPE_OF_SIZE and lines_pair_up(table):
        lines = table.lines[::2] // 2  # PADDING is -1, which this division keeps
        table = Table(with_half_strides(table.along), with_half_strides(table.batch), lines, table.scales[::2])
        copy = copy._replace(pack=2 * copy.pack)
    return copy, table
