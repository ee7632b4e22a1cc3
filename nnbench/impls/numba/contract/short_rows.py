"""The reduction of short rows, which never leave registers.

Why it is fast: LANES rows are reduced at once, and their horizontal reductions are one transpose. Rows of half a vector
or less share one, in which a permutation gives each a power of two of lanes.
"""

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
    load_mapped,
    prefetch_lanes,
    reduce_overlapping,
    run_epilogue,
)
from nnbench.impls.numba.contract.operations import combine
from nnbench.impls.numba.simd.arithmetic import align_down, select
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.conversions import opaque
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.lookups import permute
from nnbench.impls.numba.simd.memory import Variable, address_of, pointer_to, store
from nnbench.impls.numba.simd.shuffles import reduce_each, reduce_lanes
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import BITS, Pointer, Value, constant
from nnbench.impls.numba.threads import partition


def row_pointers(first: Pointer, stride: Any, count: int) -> list[Pointer]:
    """Each is one addition from the last. LLVM would keep all multiples of the stride, and run out of registers."""
    pointers = [first]
    for _ in range(1, count):
        pointers.append(pointer_to(opaque(address_of(pointers[-1] + stride)), first.element))
    return pointers


def reduce_narrow_rows(args: ReduceArgs, results: Pointer, source: Pointer, rows: Any) -> None:
    """Reduce LANES rows at a time, each of which is one run that fills a register of narrow accumulators."""
    combine_two = partial(combine, args.operation)

    def reduce_block(first_row: Value) -> None:
        pointers = row_pointers(source + (first_row * args.row_stride + args.runs[OFFSET]), args.row_stride, LANES)
        registers = reduce_overlapping(args, pointers, args.runs[COUNT])
        vectors = [reduce_lanes(register, combine_two, LANES) for register in registers]
        store(results + first_row, reduce_each(vectors, combine_two))

    for_range(0, rows, LANES, reduce_block)


def reduce_rows_by_vectors(args: ReduceArgs, results: Pointer, source: Pointer, rows: Any) -> None:
    """Reduce LANES rows at a time. This reads up to a vector beyond each row, and beyond the last row."""
    operation = args.operation
    combine_two = partial(combine, operation)
    row_lanes = args.row_lanes
    rows_per_vector = LANES // row_lanes
    row_of_lane = constant([lane // row_lanes for lane in range(LANES)], "s32")
    within_row = constant([lane % row_lanes for lane in range(LANES)], "s32")
    first_length = args.runs[COUNT]
    first_offset = args.runs[OFFSET]

    def load_vector(pointer: Pointer) -> Value:
        prefetch_lanes(args, pointer + args.prefetch_distance, 1)
        return load_mapped(args, pointer, LANES)

    def load_vectors(start: Pointer) -> list[Value]:
        pointers = row_pointers(start, rows_per_vector * args.row_stride, row_lanes)
        vectors = [load_vector(pointer) for pointer in pointers]
        if rows_per_vector == 1:
            return vectors
        # Lanes are permuted in 32 bits. Narrower ones stay that wide until they are stored.
        lanes = [vector.cast("s32") if BITS[vector.element] < 32 else vector for vector in vectors]
        return [permute(vector, row_of_lane * args.row_stride + within_row) for vector in lanes]

    def tail_of(length: Value) -> Any:
        return align_down(length - 1, LANES) if rows_per_vector == 1 else 0

    def load_tails(start: Pointer, length: Value) -> list[Value]:
        tail = tail_of(length)
        return [select(within_row < length - tail, vector, operation.identity) for vector in load_vectors(start + tail)]

    def store_block(first_row: Value, vectors: list[Value]) -> None:
        by_row = [row % rows_per_vector * row_lanes + row // rows_per_vector for row in range(LANES)]
        store(results + first_row, reduce_each(vectors, combine_two).shuffle(by_row).cast(results.element))

    def reduce_block(first_row: Value) -> None:
        def add(vectors: list[Value]) -> None:
            for total, vector in zip(totals, vectors, strict=True):
                total.set(combine_two(total.get(), vector))

        def add_whole_vectors(start: Pointer, length: Value) -> None:
            if rows_per_vector == 1:
                for_range(0, tail_of(length), LANES, lambda offset: add(load_vectors(start + offset)))

        def add_run(word: Value) -> None:
            start = block + args.runs[word + OFFSET]
            add_whole_vectors(start, args.runs[word + COUNT])
            add(load_tails(start, args.runs[word + COUNT]))

        block = source + first_row * args.row_stride
        totals = [Variable(vector) for vector in load_tails(block + first_offset, first_length)]
        add_whole_vectors(block + first_offset, first_length)
        for_range(RECORD_WORDS, args.run_count * RECORD_WORDS, RECORD_WORDS, add_run)
        store_block(first_row, [total.get() for total in totals])

    def reduce_dense_block(first_row: Value) -> None:
        block = source + (first_row * row_lanes + first_offset)
        store_block(first_row, [load_vector(block + vector * LANES) for vector in range(row_lanes)])

    # Rows that are adjacent and fill their lanes need no permutation and no mask.
    is_dense = (args.run_count == 1) & (first_length == row_lanes) & (args.row_stride == row_lanes)
    each_block = partial(for_range, 0, rows, LANES)
    branch(is_dense, partial(each_block, reduce_dense_block), partial(each_block, reduce_block))


@traced
def reduce_rows(args: ReduceArgs, results: Pointer, source: Pointer, rows: Any) -> None:
    reduce = reduce_narrow_rows if args.row_lanes > LANES else reduce_rows_by_vectors
    reduce(args, results, source, rows)


@traced
def reduce_last_row(args: ReduceArgs, result: Pointer, source: Pointer) -> None:
    """Reduce one row near the end of the source, without reading beyond it."""
    total = Variable(identity(args, LANES))

    def add_run(word: Value) -> None:
        start = source + args.runs[word + OFFSET]
        length = args.runs[word + COUNT]

        def add_vector(offset: Value) -> None:
            total.set(combine_into(args, total.get(), load_mapped(args, start + offset, LANES, length - offset)))

        for_range(0, length, LANES, add_vector)

    for_range(0, args.run_count * RECORD_WORDS, RECORD_WORDS, add_run)
    store(result, reduce_lanes(total.get(), partial(combine, args.operation)))


def short_row_kernel(args: ReduceArgs, task: int, _: int) -> None:
    results = allocate_accumulators(args)
    last_run = args.runs + (args.run_count - 1) * RECORD_WORDS
    first_group, end_group = partition(args.group_count, task, args.tasks)
    for index in range(first_group, end_group):
        group = args.groups + index * RECORD_WORDS
        source = args.source + group[OFFSET]
        rows = group[COUNT]
        room = args.source_size - (group[OFFSET] + last_run[OFFSET] + last_run[COUNT] + LANES)
        safe_rows = align_down(rows + LANES - 1, LANES)
        while safe_rows > 0 and (safe_rows - 1) * args.row_stride > room:
            safe_rows -= LANES
        reduce_rows(args, results, source, safe_rows)
        for row in range(safe_rows, rows):
            reduce_last_row(args, results + row, source + row * args.row_stride)
        run_epilogue(args, results, rows, group[FIRST_RESULT])
