"""The host's side of the masked merge: decides whether it pays, and fills its tables. The kernel's file draws it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.call import Route, route_name
from nnbench.impls.numba.concat.masked_merge_kernel import (
    ADDRESS,
    COUNT,
    FIRST_BYTE,
    IMAGE_STRIDE,
    MAX_SEGMENTS,
    RECORD_WORDS,
    ROW_STRIDE,
    MergeArgs,
    masked_merge_kernel,
)
from nnbench.impls.numba.kernel import bind, table
from nnbench.impls.numba.reorder import RAW_TYPES, wants_nontemporal
from nnbench.impls.numba.reorder.kernel import CONVERTED_LANES
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.threads import task_count
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.loops import Loop, axis_offset, axis_terms, merge_loops
from nnbench.tensors.tensor import Tensor

LANE_CHOICES = (64, 32, 16, 8, 4)
MIN_ROWS = max(LANE_CHOICES)  # so that the edge rows lie within one image
MIN_TARGET_BYTES = 128 << 10  # that are worth a compilation
# Longer rows and axes of the target are mostly whole vectors of one source, which a reorder copies as fast.
MAX_ROW_BYTES = 512
MAX_AXIS_BYTES = 4096
MAX_UNALIGNED_ROW_BYTES = 2 * CACHE_LINE  # in longer rows, a column would store across two cache lines
MIN_NONTEMPORAL_BYTES = 16  # the narrowest such store of a vector
SLAB_BYTES = 16 << 10


class Segment(NamedTuple):
    """Lanes of a vector that come from neighbouring elements of one source."""

    source: int  # its index
    address: int  # of lane 0, even if the segment starts later
    first_byte: int
    byte_count: int


def has_suitable_layouts(sources: Sequence[Tensor], target: Tensor, axis: int) -> bool:
    """All must be contiguous along the axis and have no other blocks, and the target must have many short rows."""
    row = target.layout.terms[-1]
    itemsize = target.dtype.itemsize
    if target.data.nbytes < MIN_TARGET_BYTES or row.axis != axis:
        return False
    if row.extent * itemsize > MAX_ROW_BYTES or target.layout.padded_dims[axis] * itemsize > MAX_AXIS_BYTES:
        return False
    layouts = [tensor.layout for tensor in (*sources, target)]
    contiguous = all(axis_terms(layout, axis)[-1].stride == 1 for layout in layouts)
    return contiguous and all(term.divisor == 1 or term.axis == axis for layout in layouts for term in layout.terms)


def row_and_image_loops(sources: Sequence[Tensor], target: Tensor, axis: int) -> tuple[Loop, Loop] | None:
    """Return the two loops over the other axes, with strides in bytes, if they suit the kernel."""
    tensors = [*sources, target]
    loops = merge_loops(
        Loop(term.extent, tuple(axis_terms(t.layout, term.axis)[0].stride * t.dtype.itemsize for t in tensors))
        for term in reversed(target.layout.terms)
        if term.axis != axis
    )
    if len(loops) not in (1, 2):
        return None
    rows = loops[0]
    images = loops[1] if len(loops) == 2 else Loop(1, (CACHE_LINE,) * len(tensors))
    if rows.extent < MIN_ROWS or min(images.strides) < CACHE_LINE:
        return None
    long_and_unaligned = rows.target_stride > MAX_UNALIGNED_ROW_BYTES and rows.target_stride % CACHE_LINE
    if long_and_unaligned and not any(tensor.layout.blocked for tensor in tensors):
        return None
    return rows, images


def addresses_along(tensor: Tensor, axis: int, indices: Sequence[int]) -> list[int]:
    terms = axis_terms(tensor.layout, axis)
    itemsize = tensor.dtype.itemsize
    first = tensor.data.ctypes.data + tensor.layout.offset * itemsize
    return [first + axis_offset(terms, index) * itemsize for index in indices]


def column_starts(target: Tensor, lanes: int) -> list[int]:
    """Return the index along the axis at which each column starts. The last vector of a row overlaps the one before."""
    row = target.layout.terms[-1]
    row_starts = range(0, target.layout.padded_dims[row.axis], row.extent)
    return [start + min(offset, row.extent - lanes) for start in row_starts for offset in range(0, row.extent, lanes)]


def cut_into_columns(
    sources: Sequence[Tensor], target: Tensor, axis: int, max_lanes: int
) -> tuple[int, list[list[Segment]]]:
    """Find the widest vector that never has too many segments. Return its lanes, and the segments of each column."""
    itemsize = sources[0].dtype.itemsize
    # For each index along the target's axis: its source, and its address there.
    origins = [
        (index, address)
        for index, source in enumerate(sources)
        for address in addresses_along(source, axis, range(source.dims[axis]))
    ]

    def segments(start: int, lanes: int) -> list[Segment]:
        # Lanes belong to one segment if the same load brings them.
        vector = origins[start : start + lanes]
        loads = [(index, address - lane * itemsize) for lane, (index, address) in enumerate(vector)]
        counts = Counter(loads)
        return [Segment(*load, loads.index(load) * itemsize, counts[load] * itemsize) for load in counts]

    for lanes in LANE_CHOICES:
        if lanes <= max_lanes:
            columns = [segments(start, lanes) for start in column_starts(target, lanes)]
            if max(map(len, columns)) <= MAX_SEGMENTS:
                return lanes, columns
    return 0, []


def record_table(columns: list[list[Segment]], targets: list[int], rows: Loop, images: Loop) -> Array:
    """`targets` holds the address of each column in the target."""
    records = np.zeros((len(columns), 1 + MAX_SEGMENTS, RECORD_WORDS), np.int64)
    for column, segments in enumerate(columns):
        used = [(targets[column], rows.target_stride, images.target_stride, 0, len(segments))]
        for source, address, first_byte, byte_count in segments:
            used.append((address, rows.strides[source], images.strides[source], first_byte, byte_count))
        records[column, : len(used)] = used
    return records


def mask_table(records: Array, vector_bytes: int) -> Array:
    segments = records[:, 1:]
    position = np.arange(vector_bytes) - segments[:, :, FIRST_BYTE, None]
    return np.where((position >= 0) & (position < segments[:, :, COUNT, None]), 0xFF, 0)


def fills_cache_lines(records: Array, stored_bytes: int, row_stride: int) -> bool:
    """Tell whether all stores are aligned, and those of one column fill whole cache lines one after another."""
    if stored_bytes < MIN_NONTEMPORAL_BYTES or stored_bytes not in (CACHE_LINE, row_stride):
        return False
    return not np.any(records[:, 0, [ADDRESS, ROW_STRIDE, IMAGE_STRIDE]] % stored_bytes)


def bind_masked_merge(all_sources: list[Tensor], scales: Sequence[float], target: Tensor, axis: int) -> Route | None:
    """Return the route, unless a reorder is the better way. It applies scales only along with a change of type."""
    sources = [source for source in all_sources if source.dims[axis]]
    source_type = all_sources[0].type
    converts = source_type != target.type
    if not has_suitable_layouts(sources, target, axis) or (not converts and set(scales) != {1}):
        return None
    loops = row_and_image_loops(sources, target, axis)
    if loops is None:
        return None
    rows, images = loops

    itemsize = sources[0].dtype.itemsize
    max_lanes = min(target.layout.terms[-1].extent, CONVERTED_LANES if converts else CACHE_LINE // itemsize)
    lanes, columns = cut_into_columns(sources, target, axis, max_lanes)
    loaded_bytes = lanes * itemsize
    stored_bytes = lanes * target.dtype.itemsize

    def suits_reorder(segment: Segment) -> bool:
        same_stride = rows.strides[segment.source] == rows.target_stride
        return segment.byte_count == loaded_bytes and (converts or same_stride)

    if not columns or all(suits_reorder(segment) for segments in columns for segment in segments):
        return None

    starts = column_starts(target, lanes)
    records = record_table(columns, addresses_along(target, axis, starts), rows, images)
    padding = target.layout.padded_dims[axis] - target.dims[axis]
    scale_by_index = np.repeat([*scales, 0], [*(source.dims[axis] for source in all_sources), padding])
    image_bytes = rows.extent * len(columns) * max(loaded_bytes, stored_bytes)
    slab_rows = ceil_div(rows.extent, ceil_div(image_bytes, SLAB_BYTES))
    slabs_per_image = ceil_div(rows.extent, slab_rows)
    tasks = task_count(sum(tensor.data.nbytes for tensor in (*sources, target)), images.extent * slabs_per_image)
    args = MergeArgs(
        records=table(records),
        masks=table(mask_table(records, loaded_bytes), "u8"),
        scales=table([scale_by_index[start : start + lanes] for start in starts], "f32"),
        columns=len(columns),
        rows=rows.extent,
        images=images.extent,
        edge_rows=ceil_div(loaded_bytes, min(rows.strides[:-1])),
        slab_rows=slab_rows,
        slabs_per_image=slabs_per_image,
        tasks=tasks,
        lanes=lanes,
        source_type=source_type if converts else RAW_TYPES[itemsize],
        target_type=target.type if converts else RAW_TYPES[itemsize],
        nontemporal=wants_nontemporal(target.data) and fills_cache_lines(records, stored_bytes, rows.target_stride),
    )
    name = route_name("masked_merge", convert=converts, nontemporal=args.nontemporal)
    return Route(name, [bind(masked_merge_kernel, args, tasks)])
