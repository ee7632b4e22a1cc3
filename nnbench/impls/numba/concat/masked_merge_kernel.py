"""Concat along the contiguous axis, where one vector of the target holds segments of several sources, or padding.

    source 0   a a a . . . . .     loaded so that each segment lies in its lanes of the target,
    source 1   . . . b b b . .     then ANDed with a mask, and ORed together
    target     a a a b b b 0 0

The other axes form two loops, over images and over rows. A column is one vector of the target in all rows of all
images. Addresses and strides count in bytes.

Why it is fast: each vector is converted and stored once and whole, so the store can be non-temporal. A column's masks
stay in registers while it runs down a slab of rows, and the slab stays in L1 until all columns have passed.
"""

from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

from nnbench.impls.numba.reorder.kernel import scale_and_convert
from nnbench.impls.numba.simd.arithmetic import select, splat
from nnbench.impls.numba.simd.control import for_range, switch
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import load, memcpy, pointer_to, reinterpret, store, store_fence, store_nontemporal
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import BITS, Pointer, Value, constant
from nnbench.impls.numba.threads import partition

MAX_SEGMENTS = 4  # in a vector
MAX_UNROLL = 4
# A column has a record for the target, and then one for each segment. ADDRESS is that of lane 0, even if the segment
# starts later. COUNT is a segment's number of bytes, and in the target's record the number of segments.
RECORD_WORDS = 5
ADDRESS, ROW_STRIDE, IMAGE_STRIDE, FIRST_BYTE, COUNT = range(RECORD_WORDS)


class MergeArgs(NamedTuple):
    records: Pointer  # [column, 1 + MAX_SEGMENTS, RECORD_WORDS]
    masks: Pointer  # [column, MAX_SEGMENTS, byte]
    scales: Pointer  # [column, lane]
    columns: int
    rows: int
    images: int
    edge_rows: int  # in so many rows at each end of the sources, a whole vector could reach outside them
    slab_rows: int
    slabs_per_image: int
    tasks: int
    lanes: Constant[int]
    source_type: Constant[str]
    target_type: Constant[str]
    nontemporal: Constant[bool]


def source_vector_bytes(args: MergeArgs) -> int:
    return args.lanes * BITS[args.source_type] // 8


def record_of(args: MergeArgs, column: Any, index: Any) -> Pointer:
    return args.records + constant((column * (MAX_SEGMENTS + 1) + index) * RECORD_WORDS, "s64")


def vector_pointer(record: Pointer, image: Any, row: Any) -> Pointer:
    return pointer_to(record[ADDRESS] + image * record[IMAGE_STRIDE] + row * record[ROW_STRIDE], "u8")


def load_scales(args: MergeArgs, column: Any) -> Value:
    return load(args.scales + column * args.lanes, args.lanes)


def store_merged(args: MergeArgs, target: Pointer, merged: Value, scales: Value) -> None:
    values = merged.bitcast(args.source_type)
    if args.source_type != args.target_type:
        values = scale_and_convert(values, scales, args.target_type)
    store_vector = store_nontemporal if args.nontemporal else store
    store_vector(reinterpret(target, args.target_type), values)


@traced
def merge_rows(args: MergeArgs, column: Any, image: Any, first_row: Any, end_row: Any) -> None:
    width = source_vector_bytes(args)
    scales = load_scales(args, column)

    def with_segments(count: int) -> None:
        records = [record_of(args, column, index) for index in range(1 + count)]
        starts = [vector_pointer(record, image, first_row) for record in records]
        strides = [record[ROW_STRIDE] for record in records]
        masks = [load(args.masks + (column * MAX_SEGMENTS + index) * width, width, "u8") for index in range(count)]

        def merge_row(row: Value) -> None:
            target, *sources = (start + row * stride for start, stride in zip(starts, strides, strict=True))
            segments = [load(source, width, "u8") & mask for source, mask in zip(sources, masks, strict=True)]
            store_merged(args, target, reduce(or_, segments, splat(0, width, "u8")), scales)

        for_range(0, end_row - first_row, 1, merge_row, unroll=min(CACHE_LINE // width, MAX_UNROLL))

    segment_count = record_of(args, column, 0)[COUNT]
    switch(segment_count, [partial(with_segments, count) for count in range(MAX_SEGMENTS + 1)])


@traced
def merge_edge_row(args: MergeArgs, column: Any, image: Any, row: Any) -> None:
    """Merge one vector on the stack, without reading a byte outside its segments."""
    width = source_vector_bytes(args)
    target_record = record_of(args, column, 0)
    merged = stack_array("u8", width)

    def copy_segment(index: Value) -> None:
        segment = record_of(args, column, index + 1)
        memcpy(merged + segment[FIRST_BYTE], vector_pointer(segment, image, row) + segment[FIRST_BYTE], segment[COUNT])

    store(merged, splat(0, width, "u8"))
    for_range(0, target_record[COUNT], 1, copy_segment)
    store_merged(args, vector_pointer(target_record, image, row), load(merged, width, "u8"), load_scales(args, column))


def masked_merge_kernel(args: MergeArgs, task: int, _: int) -> None:
    first_slab, end_slab = partition(args.images * args.slabs_per_image, task, args.tasks)
    for slab in range(first_slab, end_slab):
        image = slab // args.slabs_per_image
        first_row = slab % args.slabs_per_image * args.slab_rows
        end_row = min(first_row + args.slab_rows, args.rows)
        # The rows from `first_safe` to `end_safe` may be loaded as whole vectors.
        top_edge: Any = select(image == 0, args.edge_rows, 0)
        first_safe = min(end_row, max(first_row, top_edge))
        bottom_edge: Any = select(image == args.images - 1, args.edge_rows, 0)
        end_safe = max(first_safe, min(end_row, args.rows - bottom_edge))
        for column in range(args.columns):
            merge_rows(args, column, image, first_safe, end_safe)
            # One loop takes the rows before the safe ones and those after them, so that its body is compiled once.
            for row in range(first_row, first_safe + end_row - end_safe):
                merge_edge_row(args, column, image, row if row < first_safe else row - first_safe + end_safe)
    if args.nontemporal:
        store_fence()
