"""The row reduction: the contiguous axis is reduced, so each row gives one result.

Why it is fast: STREAMS rows, or as many stretches of one row, are read side by side, each into an accumulator of its
own. The horizontal reductions come last, for LANES rows at once, as one transpose. Short rows never leave registers.
"""

from functools import partial
from typing import Any

from nnbench.impls.numba.contract.accumulators import (
    COUNT,
    FIRST_RESULT,
    OFFSET,
    RECORD_WORDS,
    STREAMS,
    ReduceArgs,
    accumulate,
    allocate_accumulators,
    combine_into,
    identity,
    load_accumulators,
    load_mapped,
    mapped,
    run_epilogue,
)
from nnbench.impls.numba.contract.operations import combine
from nnbench.impls.numba.simd.arithmetic import align_down, mask_tail, select
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import Variable, load, load_two_unordered, store
from nnbench.impls.numba.simd.shuffles import concatenate, reduce_each
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import Pointer, Value, constant
from nnbench.impls.numba.threads import partition

TWO_VECTORS = 2 * LANES  # what an iteration reads of each stream
MAX_SHORT_ROW = 256
MAX_TINY_ROW = 4  # several such rows share a vector


@traced
def reduce_horizontally(args: ReduceArgs, totals: Pointer, first_row: Any) -> None:
    """Reduce the accumulator vectors of LANES rows to one number each, in place."""
    vectors = [load_accumulators(args, totals + (first_row + row) * LANES, LANES) for row in range(LANES)]
    store(totals + first_row, reduce_each(vectors, partial(combine, args.operation)))


def accumulate_streams(args: ReduceArgs, totals: Pointer, streams: list[Pointer], length: Any) -> None:
    """Combine each stream into its own vector of `totals`. The length is a multiple of TWO_VECTORS."""

    def load_two(source: Pointer) -> Value:
        return combine(args.operation, *(mapped(args, vector) for vector in load_two_unordered(source, LANES)))

    def load_all(offset: Value) -> Value:
        return concatenate([load_two(stream + offset) for stream in streams])

    accumulate(args, totals, len(streams) * LANES, length, TWO_VECTORS, load_all)


@traced
def accumulate_one_row(args: ReduceArgs, totals: Pointer, source: Pointer, length: Any) -> None:
    """Read a row as STREAMS equal stretches, and then the tail that they leave."""
    lanes = STREAMS * LANES
    stretch = align_down(length // STREAMS, TWO_VECTORS)
    tail = source + STREAMS * stretch
    tail_length = length - STREAMS * stretch
    by_stream = stack_array(args.operation.accumulator, lanes)
    store(by_stream, identity(args, lanes))
    accumulate_streams(args, by_stream, [source + stream * stretch for stream in range(STREAMS)], stretch)
    store(totals, combine_into(args, load_accumulators(args, totals, LANES), load_accumulators(args, by_stream, lanes)))
    accumulate(args, totals, LANES, tail_length, LANES, lambda i: load_mapped(args, tail + i, LANES, tail_length - i))


@traced
def accumulate_several_rows(args: ReduceArgs, totals: Pointer, source: Pointer, length: Any) -> None:
    """Read STREAMS rows side by side. The last vector of each reaches beyond its row."""
    tail = align_down(length, TWO_VECTORS)
    rows = [source + row * args.row_stride for row in range(STREAMS)]

    def load_tails(offset: Value) -> Value:
        vectors = (load_mapped(args, row + (tail + offset), LANES) for row in rows)
        return concatenate([mask_tail(vector, length - tail - offset, args.operation.identity) for vector in vectors])

    accumulate_streams(args, totals, rows, tail)
    accumulate(args, totals, STREAMS * LANES, length - tail, LANES, load_tails)


@traced
def reduce_short_rows(args: ReduceArgs, results: Pointer, source: Pointer, rows: Any, length: Any) -> None:
    """Reduce whole rows in registers, LANES rows at a time. This reads beyond each row, and beyond the last row."""
    operation = args.operation
    combine_two = partial(combine, operation)
    tail = align_down(length - 1, LANES)

    def load_vectors(first_row: Value, offset: Any) -> list[Value]:
        rows = (source + ((first_row + row) * args.row_stride + offset) for row in range(LANES))
        return [load_mapped(args, row, LANES) for row in rows]

    def short_rows(first_row: Value) -> None:
        def add_vectors(offset: Value) -> None:
            for total, vector in zip(totals, load_vectors(first_row, offset), strict=True):
                total.set(combine_two(total.get(), vector))

        tails = load_vectors(first_row, tail)
        totals = [Variable(mask_tail(vector, length - tail, operation.identity)) for vector in tails]
        for_range(0, tail, LANES, add_vectors)
        store(results + first_row, reduce_each([total.get() for total in totals], combine_two))

    def tiny_rows(first_row: Value) -> None:
        stored = [
            load(source + (first_row + row) * args.row_stride, MAX_TINY_ROW, source.element) for row in range(LANES)
        ]
        within_row = constant([lane % MAX_TINY_ROW for lane in range(LANES)], "s32") < length
        packed = [
            select(within_row, mapped(args, concatenate(stored[row::MAX_TINY_ROW])), operation.identity)
            for row in range(MAX_TINY_ROW)
        ]
        store(results + first_row, reduce_each(packed, combine_two))

    branch(
        length <= MAX_TINY_ROW,
        lambda: for_range(0, rows, LANES, tiny_rows),
        lambda: for_range(0, rows, LANES, short_rows),
    )


def row_kernel(args: ReduceArgs, task: int, _: int) -> None:
    totals = allocate_accumulators(args)
    first_item, end_item = partition(args.splits * args.group_count, task, args.tasks)
    for item in range(first_item, end_item):
        split = item // args.group_count
        group = args.groups + item % args.group_count * RECORD_WORDS
        rows = group[COUNT]
        first_result = split * args.results + group[FIRST_RESULT]
        runs = args.runs

        # The fast paths read beyond their rows. `read_end` keeps that within the source.
        start = group[OFFSET] + runs[OFFSET]
        read_end = start + align_down(rows + LANES - 1, LANES) * args.row_stride + runs[COUNT] + LANES
        if args.run_count == 1 and runs[COUNT] <= MAX_SHORT_ROW and read_end <= args.source_size:
            reduce_short_rows(args, totals, args.source + start, rows, runs[COUNT])
            run_epilogue(args, totals, rows, first_result)
            continue

        for row in range(rows):
            store(totals + row * LANES, identity(args, LANES))
        for run in range(split * args.run_count // args.splits, (split + 1) * args.run_count // args.splits):
            offset = group[OFFSET] + runs[RECORD_WORDS * run + OFFSET]
            length = runs[RECORD_WORDS * run + COUNT]
            row = 0
            while row < rows:
                read_end = offset + (STREAMS - 1) * args.row_stride + length + LANES
                if row + STREAMS <= rows and read_end <= args.source_size:
                    accumulate_several_rows(args, totals + row * LANES, args.source + offset, length)
                    row += STREAMS
                    offset += STREAMS * args.row_stride
                else:
                    accumulate_one_row(args, totals + row * LANES, args.source + offset, length)
                    row += 1
                    offset += args.row_stride
        for first_row in range(0, rows, LANES):
            reduce_horizontally(args, totals, first_row)
        run_epilogue(args, totals, rows, first_result)
