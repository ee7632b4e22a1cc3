"""Concat along the contiguous axis, where a vector of the target holds pieces of several sources, or padding.

The pieces are masked and joined in a register, so that each vector is converted and stored once, and can pass the
caches by. A column is one such vector, at every index of the other axes. Addresses and steps count in bytes.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from nnbench.impls.numba.boxes import axis_terms, place
from nnbench.impls.numba.copying import RAW, is_streamed
from nnbench.impls.numba.kernel import Step, bind, table
from nnbench.impls.numba.moves import scaled
from nnbench.impls.numba.simd.arithmetic import splat
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import copy_bytes, finish_streams, load, pointer_to, retyped, store, stream
from nnbench.impls.numba.simd.tracing import Constant, stack, traced
from nnbench.impls.numba.simd.values import BITS, Pointer, Value, constant, repeat, switch
from nnbench.impls.numba.threads import share, task_count
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.tensor import Tensor

MOST_PIECES = 4  # in a vector
LANES = (64, 32, 16, 8, 4)  # that a vector may have
LONGEST_ROW, LONGEST_AXIS = 512, 4096  # bytes of the target; longer ones are mostly whole vectors of one source
LEAST_BYTES = 128 << 10  # that are worth a compile
FEWEST_ROWS = max(LANES)  # so that an edge lies within one image
SLAB = 16 << 10
# The record of a column's target, and of each of its pieces. ADDRESS is that of lane 0, even if the piece starts later.
ADDRESS, ROW_STEP, IMAGE_STEP, FIRST, COUNT = range(5)
RECORD = 5


class Piece(NamedTuple):
    tensor: int  # 0 is the target
    address: int
    first: int  # byte of the vector
    size: int


class Splice(NamedTuple):
    columns: Pointer  # for each: the target's record, whose COUNT is that of the pieces, and then theirs
    masks: Pointer  # for each piece
    scales: Pointer  # for each lane of each column
    column_count: int
    rows: int  # the turns of the inner loop over the other axes
    images: int  # and of the outer one
    edge: int  # the rows at each end of the sources in which whole vectors could reach outside
    slab: int  # rows
    slabs: int  # in an image
    tasks: int
    lanes: Constant[int]
    source_type: Constant[str]
    target_type: Constant[str]
    streams: Constant[bool]


def vector_bytes(plan: Splice) -> int:
    return plan.lanes * BITS[plan.source_type] // 8


def record(plan: Splice, column: Any, number: Any) -> Pointer:
    return plan.columns + constant((column * (MOST_PIECES + 1) + number) * RECORD, "s64")


def location(record: Pointer, image: Any, row: Any) -> Pointer:
    return pointer_to(record[ADDRESS] + image * record[IMAGE_STEP] + row * record[ROW_STEP], "u8")


def put(plan: Splice, target: Pointer, joined: Value, scales: Value) -> None:
    values = joined.view(plan.source_type)
    values = values if plan.source_type == plan.target_type else scaled(values, scales, plan.target_type)
    (stream if plan.streams else store)(retyped(target, plan.target_type), values)


@traced
def splice_rows(plan: Splice, column: Any, image: Any, first: Any, end: Any) -> None:
    width, scales = vector_bytes(plan), load(plan.scales + column * plan.lanes, plan.lanes)

    def of(count: int) -> None:
        records = [record(plan, column, number) for number in range(count + 1)]
        starts, steps = [location(r, image, first) for r in records], [r[ROW_STEP] for r in records]
        masks = [load(plan.masks + (column * MOST_PIECES + number) * width, width, "u8") for number in range(count)]

        def splice(row: Value) -> None:
            target, *sources = (start + row * step for start, step in zip(starts, steps, strict=True))
            pieces = [load(source, width, "u8") & mask for source, mask in zip(sources, masks, strict=True)]
            put(plan, target, reduce(or_, pieces, splat(0, width, "u8")), scales)

        repeat(0, end - first, 1, splice, unroll=CACHE_LINE // max(width, 16))

    switch(record(plan, column, 0)[COUNT], [partial(of, count) for count in range(MOST_PIECES + 1)])


@traced
def splice_edge_row(plan: Splice, column: Any, image: Any, row: Any) -> None:
    width, target = vector_bytes(plan), record(plan, column, 0)
    joined = stack("u8", width)

    def copy(number: Value) -> None:
        piece = record(plan, column, number + 1)
        copy_bytes(joined + piece[FIRST], location(piece, image, row) + piece[FIRST], piece[COUNT])

    store(joined, splat(0, width, "u8"))
    repeat(0, target[COUNT], 1, copy)
    put(
        plan,
        location(target, image, row),
        load(joined, width, "u8"),
        load(plan.scales + column * plan.lanes, plan.lanes),
    )


def splice_kernel(plan: Splice, task: int, _: int) -> None:
    units = plan.images * plan.slabs
    first_unit, end_unit = share(units, task, plan.tasks)
    for unit in range(first_unit, end_unit):
        image, first = unit // plan.slabs, unit % plan.slabs * plan.slab
        end = min(first + plan.slab, plan.rows)
        start = min(end, max(first, plan.edge * (image == 0)))
        stop = max(start, min(end, plan.rows - plan.edge * (image == plan.images - 1)))
        for column in range(plan.column_count):
            splice_rows(plan, column, image, start, stop)
            for row in range(first, start + end - stop):
                splice_edge_row(plan, column, image, row if row < start else row - start + stop)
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
    terms, size = axis_terms(tensor.layout, axis), tensor.dtype.itemsize
    first = tensor.data.ctypes.data + tensor.layout.offset * size
    return [first + place(terms, index) * size for index in range(count)]


def first_indices(target: Tensor, lanes: int) -> list[int]:
    """Of each column along the axis. The last vector of a row overlaps the one before it."""
    axis, _, row, _ = target.layout.terms[-1]
    starts = range(0, target.layout.padded_dims[axis], row)
    return [start + min(at, row - lanes) for start in starts for at in range(0, row, lanes)]


def cut_columns(tensors: Sequence[Tensor], axis: int, lanes: int) -> list[list[Piece]]:
    """For each, the target and then its pieces; or none, if there would be too many pieces."""
    target, *sources = tensors
    size, places = sources[0].dtype.itemsize, addresses(target, axis, target.layout.padded_dims[axis])
    origins = [(n, at) for n, source in enumerate(sources, 1) for at in addresses(source, axis, source.dims[axis])]
    columns = []
    for first in first_indices(target, lanes):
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
        and row.extent * size <= LONGEST_ROW
        and target.layout.padded_dims[axis] * size <= LONGEST_AXIS
        and all(axis_terms(tensor.layout, axis)[-1].stride == 1 for tensor in tensors)
        and all(term.divisor == 1 or term.axis == axis for tensor in tensors for term in tensor.layout.terms)
    )


def splice(sources: list[Tensor], scales: Sequence[float], target: Tensor, axis: int) -> list[Step]:
    """A step, unless copying boxes is the better way. Scales need a change of type."""
    tensors = [target, *(source for source in sources if source.dims[axis])]
    converts, size, target_size = sources[0].type != target.type, sources[0].dtype.itemsize, target.dtype.itemsize
    if not suits(tensors, axis) or len(loops := common_loops(tensors, axis)) > 2 or not (converts or {*scales} == {1}):
        return []
    (rows, row_steps), (images, image_steps) = loops
    if rows < FEWEST_ROWS or min(image_steps) < CACHE_LINE:
        return []
    plain = not any(tensor.layout.blocked for tensor in tensors)
    if plain and row_steps[0] > 2 * CACHE_LINE and row_steps[0] % CACHE_LINE:
        return []  # each column would store across two cache lines
    most = min(target.layout.terms[-1].extent, 16 if converts else CACHE_LINE // size)
    lanes, columns = next(((n, cut) for n in LANES if n <= most and (cut := cut_columns(tensors, axis, n))), (0, []))
    width, pieces = lanes * size, [piece for column in columns for piece in column[1:]]
    if all(piece.size == width and (converts or row_steps[piece.tensor] == row_steps[0]) for piece in pieces):
        return []  # they make longer runs as boxes
    records = np.zeros((len(columns), 1 + MOST_PIECES, RECORD), np.int64)
    for filled, column in zip(records, columns, strict=True):
        filled[: len(column)] = [(at, row_steps[n], image_steps[n], first, count) for n, at, first, count in column]
    within = np.arange(width) - records[:, 1:, FIRST, None]
    masks = 0xFF * ((within >= 0) & (within < records[:, 1:, COUNT, None]))
    padding = target.layout.padded_dims[axis] - target.dims[axis]
    by_index = np.repeat([*scales, 0], [*(source.dims[axis] for source in sources), padding])
    by_lane = [by_index[first : first + lanes] for first in first_indices(target, lanes)]
    stored = lanes * target_size
    whole_lines = stored >= 16 and not np.any(records[:, 0, :FIRST] % stored) and stored in (CACHE_LINE, row_steps[0])
    slab = ceil_div(rows, ceil_div(rows * len(columns) * max(width, stored), SLAB))
    edge, slabs = ceil_div(width, min(row_steps[1:])), ceil_div(rows, slab)
    tasks = task_count(sum(tensor.data.nbytes for tensor in tensors), images * slabs)
    tables = table(records), table(masks, "u8"), table(by_lane, "f32")
    types = (sources[0].type, target.type) if converts else (RAW[size], RAW[size])
    sizes = len(columns), rows, images, edge, slab, slabs, tasks, lanes
    return [bind(splice_kernel, Splice(*tables, *sizes, *types, whole_lines and is_streamed(target.data)), tasks)]
