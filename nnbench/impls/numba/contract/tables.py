"""Turns any axes of any layout into the two tables of accumulators.py: groups of results, and runs of elements."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.contract.accumulators import (
    COUNT,
    FIRST_RESULT,
    MAX_GROUP_RESULTS,
    MAX_GROUP_ROWS,
    MISSING,
    OFFSET,
    RECORD_WORDS,
    UNROLLED_LANES,
)
from nnbench.impls.numba.contract.columns import BATCH, NARROW_STRIP
from nnbench.impls.numba.contract.operations import register_lanes
from nnbench.impls.numba.kernel import table
from nnbench.impls.numba.reorder.boxes import Box, copy_boxes
from nnbench.impls.numba.simd.host import LANES, LLC_BYTES, PAGE, ZEN_5
from nnbench.impls.numba.simd.values import BITS, Pointer
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, Term, ceil_div, next_power_of_two, round_up
from nnbench.tensors.loops import Loop, axis_terms, layout_loops, list_runs

# A run is also the least work that threads share. These count elements.
MIN_RUN = 1 << 12
MAX_RUN = 1 << 15
RUNS_PER_TASK = 8  # then one more or less hardly unbalances them
WIDEST_VECTOR = 16  # lanes
MIN_RUN_ROWS = 4 * BATCH
MIN_PACKED_ROWS = 16  # that packing must leave, to repay the unpacking
MIN_ROWS_TO_PACK_STRIPS = 256  # rows that are whole narrow strips already gain less from packing
MIN_FIRST_PASS_SHRINK = 4  # a first pass must make the data so many times smaller
MAX_SHORT_ROW = 256
MAX_SHORT_RUNS = 64  # of rows that fit a vector; each is a stream in memory
MAX_PANEL = 1 << 14  # elements; it should stay in L1 from one vector of columns to the next
MAX_PANEL_COLUMNS = 128
MAX_IDLE_VECTORS = 256  # where a panel's idle lanes add up to more, packing its rows is faster
MIN_GROUP = 1 << 12  # elements, over which the epilogue's call is spread
TOTAL_PREFETCH_BYTES = 4096  # of all streams
# In a larger source, long streams are left to the hardware's prefetcher, which keeps more of them in the last cache.
MAX_PREFETCHED_ROW_BYTES = LLC_BYTES // 2
MAX_PREFETCHED_COLUMN_BYTES = LLC_BYTES * 3 // 2
MAX_ONE_STREAM_BYTES = LLC_BYTES * 3 // 2
MIN_SPREAD_ROW_BYTES = 128  # shorter rows are bound by instructions, and a spread prefetch takes more of them
MIN_STREAMING_BATCH_BYTES = 2 * PAGE  # such a batch of rows is several streams already, and spreading slows it
STREAMS = 8
PREFETCHED_STREAMS = 4
MIN_SPLIT_ROWS = 128  # with fewer, a split's partial results are a cost that shows
MIN_GROUP_COLUMNS = 256
FEW_GROUPS = 4  # for each task; fewer have to be shared out with care


class Work(NamedTuple):
    """What the tables depend on, beyond the loops."""

    results: int
    size: int  # of the source
    itemsize: int
    accumulator: str
    tasks: int  # at most

    @property
    def ahead(self) -> int:
        """How many elements are prefetched."""
        return TOTAL_PREFETCH_BYTES // self.itemsize

    @property
    def longest_run(self) -> int:
        if self.tasks == 1:
            return MAX_RUN
        return min(round_up(ceil_div(self.size, RUNS_PER_TASK * self.tasks), MIN_RUN), MAX_RUN)

    def gains_by_prefetching(self, stream_length: int, max_bytes: int) -> bool:
        return self.size * self.itemsize <= max_bytes or stream_length * self.itemsize < PAGE


class Tables(NamedTuple):
    """The kernel's name, and those of its arguments that follow from the layout."""

    kernel: str
    groups: Pointer
    runs: Pointer
    results: int
    row_stride: int
    prefetch_distance: int
    packed_rows: int = 1
    columns: int = 0
    panel_stride: int = 0
    row_lanes: int = 0
    prefetches: bool = True
    spreads_prefetches: bool = False
    streams: int = 0

    @property
    def may_split(self) -> bool:
        return self.kernel in ("rows", "columns")


def kept_loops(layout: Layout, axes: Dims) -> tuple[Loop, ...]:
    return layout_loops(layout, [axis for axis in range(len(layout.dims)) if axis not in axes])


def reduced_boxes(layout: Layout, axes: Dims) -> tuple[Box, ...]:
    """Return the elements that go into the first result. A block that is partly padding makes several boxes."""
    reduced = replace(layout, dims=tuple(size if axis in axes else 1 for axis, size in enumerate(layout.dims)))
    return copy_boxes(reduced, reduced, (0,) * len(layout.dims))


def innermost_with_stride(stride: int, loops: tuple[Loop, ...]) -> list[Loop]:
    """Move the loop of that stride to the front. If there is none, put a loop of one iteration there."""
    innermost = [loop for loop in loops if loop.stride == stride] or [Loop(1, (stride,))]
    return innermost + [loop for loop in loops if loop.stride != stride]


def in_memory_order(tables: list[Array]) -> Array:
    """Join tables of runs. With nothing to reduce, there is one empty run, so that the results are still written."""
    if not tables:
        return np.zeros((1, RECORD_WORDS), int)
    if len(tables) == 1:
        return tables[0]
    runs = np.concatenate(tables)
    return runs[np.argsort(runs[:, OFFSET], kind="stable")]


def short_row_tables(kept: tuple[Loop, ...], runs: Array, work: Work) -> Tables:
    stride = kept[0].stride
    rows = round_up(ceil_div(MIN_GROUP, int(runs[:, COUNT].sum())), WIDEST_VECTOR)
    groups = list_runs(0, kept, min(rows, MAX_GROUP_RESULTS))
    row_lanes = min(next_power_of_two(stride), LANES) if BITS[work.accumulator] <= 32 else LANES
    if len(runs) == 1 and runs[0, COUNT] >= register_lanes(work.accumulator):
        row_lanes = register_lanes(work.accumulator)
    distance = round_up(work.ahead // len(runs) + 1, LANES * stride)
    return Tables("short_rows", table(groups), table(runs), work.results, stride, distance, row_lanes=row_lanes)


def stream_count(work: Work, prefetches: bool) -> int:
    """Memory delivers several streams faster than one. But where Zen 5's last cache is tight, one stays in it best."""
    if ZEN_5 and prefetches:
        return PREFETCHED_STREAMS
    return 1 if ZEN_5 and work.size * work.itemsize <= MAX_ONE_STREAM_BYTES else STREAMS


def row_tables(kept: tuple[Loop, ...], boxes: tuple[Box, ...], work: Work) -> Tables:
    kept = kept or (Loop(1, (0,)),)
    runs = in_memory_order(
        [list_runs(box.source_offset, innermost_with_stride(1, box.loops), work.longest_run) for box in boxes]
    )
    length = int(runs[:, COUNT].max())
    is_short = length <= MAX_SHORT_ROW if len(runs) == 1 else length <= WIDEST_VECTOR and len(runs) <= MAX_SHORT_RUNS
    if is_short and kept[0].extent > 1:
        return short_row_tables(kept, runs, work)
    groups = list_runs(0, kept, min(MAX_GROUP_ROWS, round_up(ceil_div(work.longest_run, length), WIDEST_VECTOR)))
    # Where rows end soon, the prefetches go to those that are read next.
    stride = kept[0].stride
    prefetches = work.gains_by_prefetching(length, MAX_PREFETCHED_ROW_BYTES)
    streams = stream_count(work, prefetches)
    distance = round_up(work.ahead, streams * stride) if stride and length < work.ahead else work.ahead // streams
    return Tables(
        "rows", table(groups), table(runs), work.results, stride, distance, prefetches=prefetches, streams=streams
    )


def row_nests(boxes: tuple[Box, ...]) -> tuple[int, list[list[Loop]]]:
    """Return the stride between the rows of a column, and each box's loops with that one first."""
    stride = boxes[0].loops[0].stride if boxes and boxes[0].loops else 0
    return stride, [innermost_with_stride(stride, box.loops) for box in boxes]


def column_runs(boxes: tuple[Box, ...], max_rows: int) -> Array:
    _, nests = row_nests(boxes)
    return in_memory_order(
        [list_runs(box.source_offset, nest, max_rows) for box, nest in zip(boxes, nests, strict=True)]
    )


def suits_panels(kept: list[Loop], boxes: tuple[Box, ...]) -> bool:
    columns = kept[0].extent
    rows = sum(math.prod(loop.extent for loop in box.loops) for box in boxes)
    idle_vectors = rows * (-columns % LANES) / LANES
    is_small = columns <= MAX_PANEL_COLUMNS and 0 < rows * columns <= MAX_PANEL
    return len(kept) > 1 and is_small and idle_vectors <= MAX_IDLE_VECTORS


def panel_tables(kept: list[Loop], boxes: tuple[Box, ...], work: Work) -> Tables:
    columns = kept[0].extent
    stride = kept[1].stride
    row_stride, _ = row_nests(boxes)
    runs = column_runs(boxes, MAX_PANEL)
    panel_size = int(runs[:, COUNT].sum()) * columns
    groups = list_runs(0, kept[1:], min(ceil_div(MIN_GROUP, panel_size), MAX_GROUP_RESULTS // columns))
    distance = ceil_div(work.ahead, panel_size) * stride
    most_lanes = max(WIDEST_VECTOR, register_lanes(work.accumulator))
    lanes = min(max(LANES, next_power_of_two(columns)), most_lanes)
    tables = Tables("panels", table(groups), table(runs), work.results, row_stride, distance)
    return tables._replace(columns=columns, panel_stride=stride, row_lanes=lanes)


def rows_to_pack(columns: int, rows: Loop) -> int:
    """Choose how many short, adjacent rows the column kernel takes as one, so that its wide strips are full."""
    if rows.stride != columns or columns >= 2 * UNROLLED_LANES:
        return 1
    if columns % NARROW_STRIP == 0 and rows.extent < MIN_ROWS_TO_PACK_STRIPS:
        return 1
    count = UNROLLED_LANES // math.gcd(columns, UNROLLED_LANES)
    while count > 1 and (count * columns > MAX_GROUP_RESULTS or count * MIN_PACKED_ROWS > rows.extent):
        count //= 2
    return count


def pack_runs(runs: Array, packed_rows: int, columns: int) -> Array:
    """Count the runs in packed rows. The rows that one has left over become a run of a single, shorter packed row."""
    tails = runs[runs[:, COUNT] % packed_rows > 0]
    left_over = tails[:, COUNT] % packed_rows
    tails[:, OFFSET] += (tails[:, COUNT] - left_over) * columns
    tails[:, COUNT] = 1
    tails[:, MISSING] = (packed_rows - left_over) * columns
    runs[:, COUNT] //= packed_rows
    return in_memory_order([runs, tails])


def column_groups(kept: list[Loop], work: Work) -> Array:
    """Cut the columns into nearly equal groups of whole strips.

    Wide groups read memory best. But where the rows are too few to be split cheaply, there are enough for all tasks.
    """
    columns = kept[0].extent
    matrices = work.results // columns
    count = ceil_div(columns, MAX_GROUP_RESULTS)
    if work.size < MIN_SPLIT_ROWS * work.tasks * columns / count and matrices * count < FEW_GROUPS * work.tasks:
        even_count = round_up(count, work.tasks // math.gcd(work.tasks, matrices))
        count = max(count, min(even_count, columns // MIN_GROUP_COLUMNS))
    starts = np.arange(count) * ceil_div(columns, UNROLLED_LANES) // count * UNROLLED_LANES
    groups = list_runs(0, kept, columns).repeat(count, axis=0)
    groups[:, COUNT] = np.tile(np.diff(starts, append=columns), matrices)
    groups[:, [OFFSET, FIRST_RESULT]] += np.tile(starts, matrices)[:, None]
    return groups


def column_tables(kept: list[Loop], boxes: tuple[Box, ...], work: Work) -> Tables:
    columns = kept[0].extent
    row_stride, nests = row_nests(boxes)
    packed_rows = rows_to_pack(columns, nests[0][0]) if nests else 1
    max_rows = packed_rows * max(MIN_RUN_ROWS, work.longest_run // (packed_rows * columns))
    runs = column_runs(boxes, max_rows)
    runs[:, MISSING] = 0
    if packed_rows > 1:
        runs = pack_runs(runs, packed_rows, columns)
    groups = column_groups(kept, work)
    return Tables(
        "columns",
        table(groups),
        table(runs),
        work.results,
        row_stride * packed_rows,
        work.ahead // BATCH,
        packed_rows,
        prefetches=work.gains_by_prefetching(columns * packed_rows, MAX_PREFETCHED_COLUMN_BYTES),
    )


def gains_by_spreading(tables: Tables, work: Work) -> bool:
    """The source has to outgrow the last cache, and each group to read one stretch of it.

    The gain was measured on Zen 3, and Zen 5 keeps the prefetches that were tuned on it.
    """
    row_bytes = tables.row_stride * work.itemsize
    if ZEN_5 or not tables.prefetches or row_bytes < MIN_SPREAD_ROW_BYTES:
        return False
    if tables.kernel == "columns" and BATCH * row_bytes >= MIN_STREAMING_BATCH_BYTES:
        return False
    first, last = tables.runs.array[[0, -1]]
    span = last[OFFSET] - first[OFFSET]
    if tables.kernel in ("columns", "panels"):
        span += (last[COUNT] - 1) * tables.row_stride
    is_one_stretch = span < work.size // len(tables.groups.array)
    return bool(is_one_stretch and work.size * work.itemsize > MAX_ONE_STREAM_BYTES)


@lru_cache(maxsize=64)
def tables_for(layout: Layout, axes: Dims, itemsize: int, accumulator: str, tasks: int) -> Tables:
    kept = kept_loops(layout, axes)
    boxes = reduced_boxes(layout, axes)
    work = Work(math.prod(loop.extent for loop in kept), layout.size, itemsize, accumulator, tasks)
    loops = innermost_with_stride(1, kept)
    if any(loop.stride == 1 for box in boxes for loop in box.loops):
        tables = row_tables(kept, boxes, work)
    elif suits_panels(loops, boxes):
        tables = panel_tables(loops, boxes, work)
    else:
        tables = column_tables(loops, boxes, work)
    return tables._replace(spreads_prefetches=gains_by_spreading(tables, work))


@lru_cache(maxsize=1024)
def first_pass_axes(layout: Layout, axes: Dims) -> Dims:
    """Return the axes for a first of two passes, or none if one pass is better.

    Where the contiguous loop is no longer than a vector, it pays to reduce the outer axes first, over full vectors.
    """
    boxes = reduced_boxes(layout, axes)
    if all(len(box.loops) < 2 for box in boxes):
        return ()
    kept = kept_loops(layout, axes)
    if kept and kept[0].stride == 1:
        contiguous = [kept[0]]
    else:
        contiguous = [innermost_with_stride(1, box.loops)[0] for box in boxes]
    if all(loop.extent > WIDEST_VECTOR for loop in contiguous):
        return ()
    outer = tuple(axis for axis in axes if min(term.stride for term in axis_terms(layout, axis)) >= WIDEST_VECTOR)
    shrink = math.prod(layout.dims[axis] for axis in outer)
    return outer if shrink >= MIN_FIRST_PASS_SHRINK and len(outer) < len(axes) else ()


@lru_cache(maxsize=1024)
def result_layout(source: Layout, axes: Dims) -> Layout:
    """Return a dense layout for the results, with the kept axes in the source's order and with its blocks."""
    kept_terms = []
    size = 1
    for axis, divisor, extent, _ in reversed(source.terms):
        if axis not in axes:
            kept_terms.append(Term(axis, divisor, extent, size))
            size *= extent
    reduced_terms = [Term(axis, divisor=1, extent=1, stride=0) for axis in axes]
    dims = tuple(1 if axis in axes else extent for axis, extent in enumerate(source.dims))
    return Layout(dims, (*reduced_terms, *reversed(kept_terms)), offset=0, size=size)
