"""The column reduction: the contiguous axis is kept, so whole rows are combined lane by lane.

Why it is fast: a strip of accumulators stays in registers while it runs down STREAMS rows, and each row is a stream
that the hardware prefetches. Short adjacent rows are packed into one long row, so that vectors are full.
"""

from typing import Any

from nnbench.impls.numba.contract.accumulators import (
    CHAINS,
    COUNT,
    FIRST_RESULT,
    MISSING,
    OFFSET,
    RECORD_WORDS,
    STREAMS,
    UNROLLED_LANES,
    ReduceArgs,
    accumulate,
    allocate_accumulators,
    combine_into,
    identity,
    load_accumulators,
    load_mapped,
    run_epilogue,
)
from nnbench.impls.numba.simd.arithmetic import align_down
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.host import LANES, PAGE
from nnbench.impls.numba.simd.memory import address_of, store, store_masked
from nnbench.impls.numba.simd.shuffles import concatenate
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition

NARROW_STRIP = 16  # columns: the usual block of channels


@traced
def accumulate_rows(args: ReduceArgs, totals: Pointer, source: Pointer, rows: Any, stride: Any, width: Any) -> None:
    """Combine rows into `totals`, in wide strips of columns, then in narrow ones, and then in a masked tail."""

    def strips(start: Any, stop: Any, lanes: int, masked: bool) -> None:
        # A narrow strip combines several rows with each other first, so that it does not wait for its accumulator.
        unroll = CHAINS if lanes == NARROW_STRIP and not masked else 1

        def strip(column: Value) -> None:
            def load_row(row: Value) -> Value:
                return load_mapped(args, source + (row * stride + column), lanes, width - column if masked else None)

            def load_rows(first: Value) -> Value:
                return concatenate([load_row(first + row) for row in range(unroll)])

            accumulate(args, totals + column, lanes, align_down(rows, unroll), unroll, load_rows)
            if unroll > 1:
                accumulate(args, totals + column, lanes, rows % unroll, 1, lambda row: load_row(rows - 1 - row))

        for_range(start, stop, lanes, strip)

    strips(0, align_down(width, UNROLLED_LANES), UNROLLED_LANES, masked=False)
    strips(align_down(width, UNROLLED_LANES), align_down(width, NARROW_STRIP), NARROW_STRIP, masked=False)
    strips(align_down(width, NARROW_STRIP), width, LANES, masked=True)


def column_kernel(args: ReduceArgs, task: int, _: int) -> None:
    totals = allocate_accumulators(args)
    first_item, end_item = partition(args.splits * args.group_count, task, args.tasks)
    for item in range(first_item, end_item):
        split = item // args.group_count
        group = args.groups + item % args.group_count * RECORD_WORDS
        columns = group[COUNT]
        for column in range(0, columns * args.packed_rows, UNROLLED_LANES):
            store(totals + column, identity(args, UNROLLED_LANES))

        for run_index in range(split * args.run_count // args.splits, (split + 1) * args.run_count // args.splits):
            run = args.runs + run_index * RECORD_WORDS
            source = args.source + (group[OFFSET] + run[OFFSET])
            width = columns * args.packed_rows - run[MISSING]
            # Rows of several strips are taken in batches of STREAMS.
            batches = (run[COUNT] + STREAMS - 1) // STREAMS if columns > UNROLLED_LANES else 1
            for batch in range(batches):
                # Two streams in one page would confuse the prefetcher, so close rows go to the batches round robin.
                first_row = batch
                row_step = batches
                rows = (run[COUNT] - batch + batches - 1) // batches
                if batches > 1 and address_of(source + args.row_stride) - address_of(source) >= PAGE:
                    first_row = batch * STREAMS
                    row_step = 1
                    rows = min(STREAMS, run[COUNT] - batch * STREAMS)
                first = source + first_row * args.row_stride
                accumulate_rows(args, totals, first, rows, row_step * args.row_stride, width)

        # Unpack: combine the totals of the rows that were taken as one.
        for column in range(0, columns if args.packed_rows > 1 else 0, LANES):
            total = load_accumulators(args, totals + column, LANES)
            for row in range(1, args.packed_rows):
                total = combine_into(args, total, load_accumulators(args, totals + (row * columns + column), LANES))
            store_masked(totals + column, total, columns - column)
        run_epilogue(args, totals, columns, split * args.results + group[FIRST_RESULT])
