"""Concat along the contiguous axis, where a vector of the target holds pieces of several sources, or padding.

The pieces are masked and joined in a register, so that each vector is stored once, and can pass the caches by.
A column is one such vector, at every index of the other axes. Everything here counts in bytes.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from nnbench.impls.numba.boxes import axis_terms, place
from nnbench.impls.numba.copying import is_streamed
from nnbench.impls.numba.kernel import Step, bind, table
from nnbench.impls.numba.simd.arithmetic import splat
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import copy_bytes, finish_streams, load, pointer_to, store, stream
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value, constant, repeat, switch
from nnbench.impls.numba.threads import task_count
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.tensor import Tensor

MOST_PIECES = 4  # in a vector
WIDTHS = (64, 32, 16, 8)
LONGEST_AXIS = 4096
LONGEST_ROW = 512  # of the target; longer ones are mostly whole vectors of one source
LEAST_BYTES = 128 << 10  # that are worth a compile
FEWEST_ROWS = 64  # so that an edge lies within one image
SLAB = 16 << 10
# The record of a column's target, and of each of its pieces. ADDRESS is that of lane 0, even if the piece starts later.
ADDRESS, ROW_STEP, IMAGE_STEP, FIRST, COUNT = range(5)
RECORD = 5


class Piece(NamedTuple):
    tensor: int  # 0 is the target
    address: int
    first: int
    size: int


class Splice(NamedTuple):
    columns: Pointer  # for each: the target's record, whose COUNT is that of the pieces, and then theirs
    masks: Pointer  # for each record
    column_count: int
    rows: int  # the turns of the inner loop over the other axes
    images: int  # and of the outer one
    edge: int  # the rows at each end of the tensors in which whole vectors could reach outside
    slab: int  # rows
    slabs: int  # in an image
    tasks: int
    width: Constant[int]
    streams: Constant[bool]


def record(plan: Splice, column: Any, number: Any) -> Pointer:
    return plan.columns + constant((column * (MOST_PIECES + 1) + number) * RECORD, "s64")


def location(record: Pointer, image: Any, row: Any) -> Pointer:
    return pointer_to(record[ADDRESS] + image * record[IMAGE_STEP] + row * record[ROW_STEP], "u8")


@traced
def splice_rows(plan: Splice, column: Any, image: Any, first: Any, end: Any) -> None:
    def of(count: int) -> None:
        records = [record(plan, column, number) for number in range(count + 1)]
        starts, steps = [location(r, image, first) for r in records], [r[ROW_STEP] for r in records]
        masks = [load(plan.masks + (column * MOST_PIECES + n) * plan.width, plan.width, "u8") for n in range(count)]

        def splice(row: Value) -> None:
            target, *sources = (start + row * step for start, step in zip(starts, steps, strict=True))
            pieces = [load(source, plan.width, "u8") & mask for source, mask in zip(sources, masks, strict=True)]
            (stream if plan.streams else store)(target, reduce(or_, pieces, splat(0, plan.width, "u8")))

        repeat(0, end - first, 1, splice, unroll=CACHE_LINE // max(plan.width, 16))

    switch(record(plan, column, 0)[COUNT], [partial(of, count) for count in range(MOST_PIECES + 1)])


@traced
def copy_edge_row(plan: Splice, column: Any, image: Any, row: Any) -> None:
    target = location(record(plan, column, 0), image, row)

    def copy(number: Value) -> None:
        piece = record(plan, column, number + 1)
        copy_bytes(target + piece[FIRST], location(piece, image, row) + piece[FIRST], piece[COUNT])

    store(target, splat(0, plan.width, "u8"))
    repeat(0, record(plan, column, 0)[COUNT], 1, copy)


def splice_kernel(plan: Splice, task: int, _: int) -> None:
    units = plan.images * plan.slabs
    for unit in range(task * units // plan.tasks, (task + 1) * units // plan.tasks):
        image, first = unit // plan.slabs, unit % plan.slabs * plan.slab
        end = min(first + plan.slab, plan.rows)
        start = min(end, max(first, plan.edge * (image == 0)))
        stop = max(start, min(end, plan.rows - plan.edge * (image == plan.images - 1)))
        for column in range(plan.column_count):
            splice_rows(plan, column, image, start, stop)
            for row in range(first, start + end - stop):
                copy_edge_row(plan, column, image, row if row < start else row - start + stop)
    if plan.streams:
        finish_streams()


def common_loops(tensors: Sequence[Tensor], axis: int) -> list[tuple[int, list[int]]]:
    """Over the other axes, the innermost first: the extent, and each tensor's step. At least two."""
    loops: list[tuple[int, list[int]]] = []
    for term in reversed(tensors[0].layout.terms):
        if term.axis != axis and term.extent > 1:
            steps = [axis_terms(t.layout, term.axis)[0].stride * t.dtype.itemsize for t in tensors]
            if loops and steps == [loops[-1][0] * step for step in loops[-1][1]]:
                loops[-1] = loops[-1][0] * term.extent, loops[-1][1]
            else:
                loops.append((term.extent, steps))
    return loops + [(1, [CACHE_LINE] * len(tensors))] * (2 - len(loops))


def addresses(tensor: Tensor, axis: int, count: int) -> list[int]:
    terms, first = axis_terms(tensor.layout, axis), tensor.layout.offset
    return [tensor.data.ctypes.data + (first + place(terms, index)) * tensor.dtype.itemsize for index in range(count)]


def cut_columns(tensors: Sequence[Tensor], axis: int, width: int) -> list[list[Piece]]:
    """For each, the target and then its pieces. The last vector of a row overlaps the one before it."""
    target, *sources = tensors
    size, row, length = target.dtype.itemsize, target.layout.terms[-1].extent, target.layout.padded_dims[axis]
    places, lanes = addresses(target, axis, length), width // size
    origins = [(n, at) for n, source in enumerate(sources, 1) for at in addresses(source, axis, source.dims[axis])]
    columns = []
    for first in (start + min(at, row - lanes) for start in range(0, length, row) for at in range(0, row, lanes)):
        shifted = [(n, at - lane * size) for lane, (n, at) in enumerate(origins[first : first + lanes])]
        pieces = [Piece(*key, shifted.index(key) * size, count * size) for key, count in Counter(shifted).items()]
        columns.append([Piece(0, places[first], 0, len(pieces)), *pieces])
    return columns if max(map(len, columns)) <= 1 + MOST_PIECES else []


def suits(tensors: Sequence[Tensor], axis: int) -> bool:
    """All are contiguous along the axis and have no other blocks, and the target has many short rows."""
    target = tensors[0]
    row, size = target.layout.terms[-1], target.dtype.itemsize
    return (
        target.data.nbytes >= LEAST_BYTES
        and row.axis == axis
        and WIDTHS[-1] <= row.extent * size <= LONGEST_ROW
        and target.layout.padded_dims[axis] * size <= LONGEST_AXIS
        and all(axis_terms(tensor.layout, axis)[-1].stride == 1 for tensor in tensors)
        and all(term.divisor == 1 or term.axis == axis for tensor in tensors for term in tensor.layout.terms)
    )


def splice(sources: list[Tensor], target: Tensor, axis: int) -> list[Step]:
    """A step, unless plain copies are the better way."""
    tensors = [target, *(source for source in sources if source.dims[axis])]
    if not suits(tensors, axis) or len(loops := common_loops(tensors, axis)) > 2:
        return []
    (rows, row_steps), (images, image_steps) = loops
    widths = [width for width in WIDTHS if width <= target.layout.terms[-1].extent * target.dtype.itemsize]
    width, columns = next(((w, cut) for w in widths if (cut := cut_columns(tensors, axis, w))), (0, []))
    long_runs = all(p.size == width and row_steps[p.tensor] == row_steps[0] for c in columns for p in c[1:])
    if long_runs or rows < FEWEST_ROWS or min(image_steps) < width:
        return []
    records = np.zeros((len(columns), 1 + MOST_PIECES, RECORD), np.int64)
    for column, pieces in zip(records, columns, strict=True):
        column[: len(pieces)] = [(at, row_steps[n], image_steps[n], first, count) for n, at, first, count in pieces]
    lanes = np.arange(width) - records[:, 1:, FIRST, None]
    masks = 0xFF * ((lanes >= 0) & (lanes < records[:, 1:, COUNT, None]))
    whole_lines = not np.any(records[:, 0, :FIRST] % width) and width in (CACHE_LINE, row_steps[0])
    slab = ceil_div(rows, ceil_div(rows * len(columns) * width, SLAB))
    edge, slabs = ceil_div(width, min(row_steps)), ceil_div(rows, slab)
    tasks = task_count(2 * target.data.nbytes, images * slabs)
    sizes = len(columns), rows, images, edge, slab, slabs, tasks, width
    plan = Splice(table(records), table(masks, "u8"), *sizes, whole_lines and is_streamed(target.data))
    return [bind(splice_kernel, plan, tasks)]
