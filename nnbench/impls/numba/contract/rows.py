"""The row reduction: the contiguous axis is reduced, so each row gives one result.

Why it is fast: several rows, or as many stretches of one row, are read side by side, each into an accumulator of its
own. The horizontal reductions come last, for LANES rows at once, as one transpose.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from nnbench.impls.numba.contract.accumulators import (
    COUNT,
    FIRST_RESULT,
    OFFSET,
    RECORD_WORDS,
    ReduceArgs,
    allocate_accumulators,
    combine_into,
    identity,
    load_accumulators,
    load_mapped,
    load_unordered,
    prefetch_lanes,
    run_epilogue,
    split_runs,
)
from nnbench.impls.numba.contract.operations import combine
from nnbench.impls.numba.simd.arithmetic import align_down, mask_tail
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import Variable, store
from nnbench.impls.numba.simd.shuffles import concatenate, reduce_each
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import BITS, Pointer, Value
from nnbench.impls.numba.threads import partition


@traced
def reduce_horizontally(args: ReduceArgs, totals: Pointer, first_row: Any) -> None:
    """Reduce the accumulator vectors of LANES rows to one number each, in place."""
    vectors = [load_accumulators(args, totals + (first_row + row) * LANES, LANES) for row in range(LANES)]
    store(totals + first_row, reduce_each(vectors, partial(combine, args.operation)))


def accumulate(
    args: ReduceArgs, accumulators: Pointer, lanes: int, stop: Any, step: Any, values_at: Callable[[Any], Value]
) -> None:
    """Combine `values_at(i)` for i in range(0, stop, step) into `lanes` accumulators, in registers."""
    total = Variable(load_accumulators(args, accumulators, lanes))
    for_range(0, stop, step, lambda i: total.set(combine_into(args, total.get(), values_at(i))))
    store(accumulators, total.get())


def register_lanes(args: ReduceArgs) -> int:
    """Narrow accumulators have more lanes in a register."""
    return max(LANES, LANES * 32 // BITS[args.operation.accumulator])


def accumulate_streams(args: ReduceArgs, totals: Pointer, streams: list[Pointer], length: Any) -> None:
    """Combine each stream into its own vector of `totals`. The length is a multiple of two registers."""
    lanes = register_lanes(args)
    combine_two = partial(combine, args.operation)
    registers = [Variable(identity(args, lanes)) for _ in streams]

    def add_two_registers(offset: Value) -> None:
        for stream, register in zip(streams, registers, strict=True):
            prefetch_lanes(args, stream + args.prefetch_distance + offset, 2 * lanes)
            register.set(combine_two(register.get(), combine_two(*load_unordered(args, stream + offset, lanes))))

    for_range(0, length, 2 * lanes, add_two_registers)
    for index, register in enumerate(registers):
        total = totals + index * LANES
        store(total, combine_into(args, load_accumulators(args, total, LANES), register.get()))


@traced
def accumulate_one_row(args: ReduceArgs, totals: Pointer, source: Pointer, length: Any) -> None:
    """Read a row as several equal stretches, and then the tail that they leave."""
    streams = args.streams
    lanes = streams * LANES
    stretch = align_down(length // streams, 2 * register_lanes(args))
    tail = source + streams * stretch
    tail_length = length - streams * stretch
    by_stream = stack_array(args.operation.accumulator, lanes)
    store(by_stream, identity(args, lanes))
    accumulate_streams(args, by_stream, [source + stream * stretch for stream in range(streams)], stretch)
    store(totals, combine_into(args, load_accumulators(args, totals, LANES), load_accumulators(args, by_stream, lanes)))
    accumulate(args, totals, LANES, tail_length, LANES, lambda i: load_mapped(args, tail + i, LANES, tail_length - i))


@traced
def accumulate_several_rows(args: ReduceArgs, totals: Pointer, source: Pointer, length: Any) -> None:
    """Read a row in each stream. The last vector of each reaches beyond its row."""
    tail = align_down(length, 2 * register_lanes(args))
    rows = [source + row * args.row_stride for row in range(args.streams)]

    def load_tails(offset: Value) -> Value:
        for row in rows:
            prefetch_lanes(args, row + args.prefetch_distance + (tail + offset), 1)
        vectors = (load_mapped(args, row + (tail + offset), LANES) for row in rows)
        return concatenate([mask_tail(vector, length - tail - offset, args.operation.identity) for vector in vectors])

    accumulate_streams(args, totals, rows, tail)
    accumulate(args, totals, len(rows) * LANES, length - tail, LANES, load_tails)


def row_kernel(args: ReduceArgs, task: int, _: int) -> None:
    totals = allocate_accumulators(args)
    streams = args.streams
    first_item, end_item = partition(args.splits * args.group_count, task, args.tasks)
    for item in range(first_item, end_item):
        split = item // args.group_count
        group = args.groups + item % args.group_count * RECORD_WORDS
        rows = group[COUNT]
        first_result = split * args.results + group[FIRST_RESULT]
        runs = args.runs

        for row in range(rows):
            store(totals + row * LANES, identity(args, LANES))
        first_run, end_run = split_runs(args, split)
        for run in range(first_run, end_run):
            offset = group[OFFSET] + runs[RECORD_WORDS * run + OFFSET]
            length = runs[RECORD_WORDS * run + COUNT]
            row = 0
            while row < rows:
                read_end = offset + (streams - 1) * args.row_stride + length + LANES
                if row + streams <= rows and read_end <= args.source_size:
                    accumulate_several_rows(args, totals + row * LANES, args.source + offset, length)
                    row += streams
                    offset += streams * args.row_stride
                else:
                    accumulate_one_row(args, totals + row * LANES, args.source + offset, length)
                    row += 1
                    offset += args.row_stride
        for first_row in range(0, rows, LANES):
            reduce_horizontally(args, totals, first_row)
        run_epilogue(args, totals, rows, first_result)
