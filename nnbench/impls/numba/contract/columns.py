"""The column reduction: the contiguous axis is kept, so whole rows are combined lane by lane.

Why it is fast: a strip of accumulators stays in registers while it runs down a batch of rows, and what the next strips
need is prefetched meanwhile. Short adjacent rows are packed into one long row, so that vectors are full.
"""

from functools import partial
from typing import Any

from nnbench.impls.numba.contract.accumulators import (
    CHAINS,
    COUNT,
    FIRST_RESULT,
    MISSING,
    OFFSET,
    RECORD_WORDS,
    UNROLLED_LANES,
    ReduceArgs,
    allocate_accumulators,
    combine_into,
    identity,
    is_within_source,
    load_accumulators,
    load_mapped,
    load_unordered,
    prefetch_lanes,
    run_epilogue,
    split_runs,
    widens_pairs,
)
from nnbench.impls.numba.contract.operations import register_lanes
from nnbench.impls.numba.simd.arithmetic import align_down, mask_tail, select
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import Variable, store, store_masked
from nnbench.impls.numba.simd.shuffles import concatenate
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition

NARROW_STRIP = 16  # columns: the usual block of channels
BATCH = 8  # rows
LONG_BATCH = 64  # of rows that are no wider than one strip


def widest_strip(args: ReduceArgs) -> int:
    return CHAINS * register_lanes(args.operation.accumulator)


def reduce_strip(args: ReduceArgs, source: Pointer, rows: Any, lanes: int, ahead: Any, count: Any = None) -> Value:
    """Combine so many lanes of each row, and prefetch `ahead` of them. With a count, no more columns are read."""
    in_pairs = widens_pairs(args) and lanes > NARROW_STRIP
    # A strip of few registers combines several rows with each other first, so that it does not wait for its total.
    is_narrow = lanes <= NARROW_STRIP or lanes < widest_strip(args)
    unroll = CHAINS if is_narrow and count is None else 1
    total = Variable(identity(args, lanes))

    def load_row(row: Value) -> Value:
        start = source + row * args.row_stride
        prefetch_lanes(args, start + ahead, lanes)
        if in_pairs:
            return concatenate(load_unordered(args, start, lanes // 2))
        return load_mapped(args, start, lanes, count)

    def add_rows(first: Value, count: int) -> None:
        total.set(combine_into(args, total.get(), concatenate([load_row(first + row) for row in range(count)])))

    whole = align_down(rows, unroll)
    for_range(0, whole, unroll, partial(add_rows, count=unroll))
    if unroll > 1:
        for_range(whole, rows, 1, partial(add_rows, count=1))
    if in_pairs:
        return total.get().shuffle([lane // 2 + lane % 2 * (lanes // 2) for lane in range(lanes)])
    return total.get()


def reduce_edge(args: ReduceArgs, source: Pointer, rows: Any, lanes: int, count: Any, ahead: Any) -> Value:
    """Combine a vector of each row, of which only `count` lanes need to exist. The others give anything."""
    end = source + ((rows - 1) * args.row_stride + lanes)
    strip = partial(reduce_strip, args, source, rows, lanes, ahead)
    return branch(is_within_source(args, end), strip, partial(strip, count))  # type: ignore[no-any-return]


@traced
def accumulate_rows(
    args: ReduceArgs, totals: Pointer, source: Pointer, rows: Any, width: Any, ahead: Any, wrap: Any
) -> None:
    """Combine rows into `totals`, in wide strips of columns, and then vector by vector.

    The prefetches are `ahead` by so many elements. From column `wrap` on, they go on in the next batch.
    """

    def strips(start: Any, stop: Any, lanes: int, masked: bool) -> None:
        def strip(column: Value) -> None:
            distance = ahead + select(column < wrap, 0, BATCH * args.row_stride - width)
            if masked:
                edge = reduce_edge(args, source + column, rows, lanes, width - column, distance)
                total = mask_tail(edge, width - column, args.operation.identity)
            else:
                total = reduce_strip(args, source + column, rows, lanes, distance)
            store(totals + column, combine_into(args, load_accumulators(args, totals + column, lanes), total))

        for_range(start, stop, lanes, strip)

    start = 0
    for lanes in sorted({widest_strip(args), UNROLLED_LANES}, reverse=True):
        strips(start, align_down(width, lanes), lanes, masked=False)
        start = align_down(width, lanes)
    strips(start, width, LANES, masked=True)


def column_kernel(args: ReduceArgs, task: int, _: int) -> None:
    totals = allocate_accumulators(args)
    first_item, end_item = partition(args.splits * args.group_count, task, args.tasks)
    for item in range(first_item, end_item):
        split = item // args.group_count
        group = args.groups + item % args.group_count * RECORD_WORDS
        columns = group[COUNT]
        for column in range(0, columns * args.packed_rows, UNROLLED_LANES):
            store(totals + column, identity(args, UNROLLED_LANES))

        # The prefetches are some whole batches ahead, and some columns.
        full_width = columns * args.packed_rows
        columns_ahead = args.prefetch_distance % full_width
        ahead = args.prefetch_distance // full_width * BATCH * args.row_stride + columns_ahead
        first_run, end_run = split_runs(args, split)
        for run_index in range(first_run, end_run):
            run = args.runs + run_index * RECORD_WORDS
            source = args.source + (group[OFFSET] + run[OFFSET])
            width = full_width - run[MISSING]
            batch = BATCH if width > UNROLLED_LANES else LONG_BATCH
            row = 0
            while row < run[COUNT]:
                left = run[COUNT] - row
                rows = left if left < batch + batch // 2 else batch  # a few rows are not worth a batch of their own
                accumulate_rows(args, totals, source + row * args.row_stride, rows, width, ahead, width - columns_ahead)
                row += rows

        # Unpack: combine the totals of the rows that were taken as one.
        for column in range(0, columns if args.packed_rows > 1 else 0, LANES):
            total = load_accumulators(args, totals + column, LANES)
            for row in range(1, args.packed_rows):
                total = combine_into(args, total, load_accumulators(args, totals + (row * columns + column), LANES))
            store_masked(totals + column, total, columns - column)
        run_epilogue(args, totals, columns, split * args.results + group[FIRST_RESULT])
