"""Copies between any layouts. This is the host's side: it fits boxes to the kernel's methods, and fills its tables."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnbench.impls.numba.call import Route, route_name
from nnbench.impls.numba.kernel import bind, table, zeros
from nnbench.impls.numba.reorder.boxes import Box, by_target_stride, padding_boxes, strip_mine
from nnbench.impls.numba.reorder.kernel import (
    BULK_ROW,
    FIRST_TRANSPOSE,
    LONG_ROW,
    TILE_SHAPES,
    BoxRecord,
    ReorderArgs,
    long_row_lanes,
    reorder_kernel,
    short_row_methods,
)
from nnbench.impls.numba.simd.host import CACHE_LINE, L2_BYTES, LLC_BYTES, PAGE
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import THREADS, task_count
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, ceil_div, round_up
from nnbench.tensors.loops import Loop

# These count bytes of the target.
SLAB_BYTES = 32 << 10
MIN_SLAB_BYTES_PER_BOX = 1 << 10  # a box takes some divisions to find its place in each slab
MIN_NONTEMPORAL_ROW = 256
MIN_MEMCPY_ROW = 2 << 10
MAX_ROW = 128 << 10
MAX_PANEL_ROW = 2 * CACHE_LINE
MIN_ROWS = 32  # long rows are cut until the target has so many, which the threads can share

# These count elements.
MIN_TILE_SIDE = 4
STRIP = 256  # the side of a matrix that is transposed in the cache, and the length of a loop that was moved inwards
MIN_ELEMENTS_PER_CALL = 32  # of `copy_items`; for fewer, the bookkeeping between the calls dominates

PANEL_BYTES = 32 << 10  # from its first pixel to its last, on the side where they lie further apart
MIN_PANEL_PIXELS = 32
JOINED_SLABS = 8  # beyond L2, where the prefetchers need longer streams
L1_WAYS = 8  # the lines of one offset in their pages that L1 can hold

ZEROS = zeros(2 * MAX_ROW, "u8")  # the source of padding; `strip_mine` leaves rows of up to twice their limit
RAW_TYPES = {1: "u8", 2: "s16", 4: "s32", 8: "s64"}  # by size: a copy of bits needs no kernel for each type
SINGLE_ELEMENT = Loop(1, (1, 1))
NO_LOOP = Loop(1, (0, 0))


class Source(NamedTuple):
    """What one tensor contributes to the target."""

    data: Pointer
    boxes: Sequence[Box]
    scale: float = 1.0


def padding_source(layout: Layout, type: str) -> Source:
    """Return a source that writes zeros to the padding of a layout."""
    return Source(Pointer(ZEROS.array, type), list(padding_boxes(layout)))


def wants_nontemporal(target: Array) -> bool:
    """Tell whether a copy is well beyond the last cache. Non-temporal stores then save reading what they overwrite."""
    is_large = 2 * target.nbytes > 1.5 * LLC_BYTES
    return is_large and target.ctypes.data % CACHE_LINE == 0  # the routes count on that to align such stores


def stays_in_l2(moved_bytes: int) -> bool:
    return moved_bytes <= THREADS * L2_BYTES


def with_long_item_loop(box: Box, item_rank: int) -> list[Box]:
    """Order the loops around an item by their target strides, but put a long one first if the first is too short."""
    item = box.loops[:item_rank]
    outer = sorted(box.loops[item_rank:], key=by_target_stride) or [NO_LOOP]
    enough = MIN_ELEMENTS_PER_CALL // math.prod([loop.extent for loop in item])
    if outer[0].extent >= enough:
        return [box.with_loops(*item, *outer)]
    longest = max(outer, key=lambda loop: min(loop.extent, enough))
    outer.remove(longest)
    return strip_mine(box.with_loops(*item, longest, *outer), item_rank, STRIP)


def in_panels(box: Box, itemsize: int) -> list[Box]:
    """Cut a copy between nhwc and blocks of channels into panels, which take some pixels of one block after another.

    Any box of short rows is such a copy if they adjoin along different loops on its two sides. For others, and where a
    panel's stores would evict each other, return no boxes.
    """
    row, *outer = box.loops
    if not outer or not row.source_stride or row.extent * itemsize > MAX_PANEL_ROW:
        return []
    along_source = min(outer, key=lambda loop: loop.source_stride)
    along_target = min(outer, key=by_target_stride)
    pixels, blocks = sorted([along_source, along_target], key=lambda loop: max(loop.strides))
    if pixels is blocks or pixels.extent * row.extent < MIN_ELEMENTS_PER_CALL:
        return []
    most_in_l1 = L1_WAYS * PAGE // math.gcd(pixels.target_stride * itemsize, PAGE)
    if most_in_l1 < MIN_PANEL_PIXELS:
        return []
    length = min(max(MIN_PANEL_PIXELS, PANEL_BYTES // (max(pixels.strides) * itemsize)), most_in_l1)
    others = [loop for loop in outer if loop is not pixels and loop is not blocks]
    strips = strip_mine(box.with_loops(row, pixels, blocks, *others), 1, length)
    return [strip.with_loops(*strip.loops[:3], *sorted(strip.loops[3:], key=by_target_stride)) for strip in strips]


def fitted_boxes(box: Box, max_row: int, itemsize: int) -> Iterator[tuple[Box, bool]]:
    """Yield boxes whose first loop is a row, or whose first two are a matrix; and whether it is a matrix."""
    loops = list(box.loops)
    along_target = loops[0] if loops and loops[0].target_stride == 1 else None
    along_source = next((loop for loop in loops if loop.source_stride == 1), None)
    transposes = False
    if along_target and along_target.source_stride in (0, 1):  # a stride of 0 reads ZEROS, which has room for a row
        strips = strip_mine(box, 0, max_row)
    elif along_target and along_source and min(along_target.extent, along_source.extent) >= MIN_TILE_SIDE:
        transposes = True
        loops.remove(along_source)
        matrices = box.with_loops(along_target, along_source, *loops[1:])
        strips = [both for one in strip_mine(matrices, 0, STRIP) for both in strip_mine(one, 1, STRIP)]
    else:
        strips = [box.with_loops(SINGLE_ELEMENT, *loops)]
    for strip in strips:
        panels = [] if transposes else in_panels(strip, itemsize)
        for fitted in panels or with_long_item_loop(strip, item_rank=2 if transposes else 1):
            yield fitted, transposes


def row_method(width: int, itemsize: int, converts: bool, nontemporal: bool) -> int:
    log2_width = width.bit_length() - 1
    if log2_width < short_row_methods(itemsize, converts):
        return log2_width
    min_bulk_row = MIN_NONTEMPORAL_ROW if nontemporal else MIN_MEMCPY_ROW
    return BULK_ROW if not converts and width * itemsize >= min_bulk_row else LONG_ROW


def transpose_method(box: Box, itemsize: int, nontemporal: bool) -> int:
    """Choose the largest tile that fits. Its stores can be non-temporal if each fills exactly one cache line."""
    row, column, *_ = box.loops
    shapes = TILE_SHAPES[itemsize]
    best = max(n for n, (width, height) in enumerate(shapes) if width <= row.extent and height <= column.extent)
    if nontemporal and shapes[best][0] * itemsize == CACHE_LINE:
        alignment = math.gcd(box.target_offset, row.extent, *(loop.target_stride for loop in box.loops[1:]))
        if alignment * itemsize % CACHE_LINE == 0:
            return FIRST_TRANSPOSE + len(shapes)
    return FIRST_TRANSPOSE + best


def reorder_accesses(sources: Sequence[Source], itemsize: int, converts: bool) -> float:
    """Estimate the loads and stores of a reorder into elements of that size."""
    lanes = long_row_lanes(itemsize, converts)
    accesses = 0.0
    for whole in (box for source in sources for box in source.boxes):
        for box, transposes in fitted_boxes(whole, MAX_ROW, itemsize):
            elements = math.prod([loop.extent for loop in box.loops])
            width = box.loops[0].extent
            if transposes:
                tile_width, tile_height = TILE_SHAPES[itemsize][
                    transpose_method(box, itemsize, False) - FIRST_TRANSPOSE
                ]
                height = box.loops[1].extent
                tiles = ceil_div(width, tile_width) * ceil_div(height, tile_height) * elements / (width * height)
                accesses += tiles * (tile_width + tile_height)
            else:
                move = min(lanes, 1 << (width.bit_length() - 1))
                accesses += 2 * ceil_div(width, move) * elements / width
    return accesses


def bind_reorder(sources: Sequence[Source], target: Pointer, converts: bool = False) -> Route:
    """Return the route that copies the sources. If they are empty, it has no kernel.

    Unless it `converts`, it copies bits and ignores the scales. If it does, all sources must have one type.
    """
    itemsize = target.itemsize
    target_address = target.host_address
    nontemporal = not converts and wants_nontemporal(target.array)
    max_row = min(max(target.array.nbytes // MIN_ROWS, SLAB_BYTES // 2), MAX_ROW) // itemsize
    records = []
    loop_words = [0]  # never empty, so that the table has an address
    scales = []
    written_bytes = 0
    for source, boxes, scale in sources:
        source_address = source.host_address
        source_itemsize = source.itemsize
        for box, transposes in (fitted for whole in boxes for fitted in fitted_boxes(whole, max_row, itemsize)):
            if transposes:
                row, column, *outer = box.loops
                method = transpose_method(box, itemsize, nontemporal)
            else:
                row, *outer = box.loops
                column = NO_LOOP
                method = row_method(row.extent, itemsize, converts, nontemporal)
            items = math.prod([loop.extent for loop in outer])
            record = BoxRecord(
                source=source_address + box.source_offset * source_itemsize,
                target=target_address + box.target_offset * itemsize,
                width=row.extent,
                height=column.extent,
                source_pitch=row.source_stride,
                target_pitch=column.target_stride,
                method=method,
                items=items,
                first_loop_word=len(loop_words),
                loop_count=len(outer),
            )
            records.append(record)
            for extent, (source_stride, target_stride), _ in outer:
                loop_words += [extent, source_stride * source_itemsize, target_stride * itemsize]
            scales.append(scale)
            written_bytes += items * row.extent * column.extent * itemsize
    if not records:
        return Route("reorder", [])

    slab_bytes = max(SLAB_BYTES, MIN_SLAB_BYTES_PER_BOX * len(records))
    slabs = min(ceil_div(written_bytes, slab_bytes), max(record.items for record in records))
    tasks = task_count(2 * written_bytes, slabs)
    if not stays_in_l2(2 * written_bytes):
        slabs = ceil_div(slabs, JOINED_SLABS)
    args = ReorderArgs(
        boxes=table(records),
        loops=table(loop_words),
        scales=table(scales, "f32"),
        box_count=len(records),
        slabs=round_up(slabs, tasks),
        tasks=tasks,
        source_type=sources[0].data.element if converts else RAW_TYPES[itemsize],
        target_type=target.element if converts else RAW_TYPES[itemsize],
        converts=converts,
        nontemporal=nontemporal,
    )
    kernel = bind(reorder_kernel, args, tasks).keeping(sources, target)
    has_transposes = any(record.method >= FIRST_TRANSPOSE for record in records)
    return Route(route_name("reorder", transpose=has_transposes, convert=converts, nontemporal=nontemporal), [kernel])
