"""What the reducing kernels share: their arguments, and their accumulators on the stack.

A group is some neighbouring results. A run is a stretch of the elements that go into each of them. A task takes some
groups, and for each of them all runs, or one split of the runs.
"""

from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.contract.epilogue import COUNT_WORD
from nnbench.impls.numba.contract.operations import Operation, apply_map, combine, register_lanes
from nnbench.impls.numba.kernel import call_kernel
from nnbench.impls.numba.simd.arithmetic import align_down, mask_tail, select, splat
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.host import CACHE_LINE, LANES
from nnbench.impls.numba.simd.memory import (
    Variable,
    address_of,
    load,
    load_partial,
    load_two_unordered,
    pointer_to,
    prefetch,
    prefetch_next_pages,
)
from nnbench.impls.numba.simd.shuffles import reduce_lanes
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition

CHAINS = 4  # so many independent accumulators hide the latency of one
UNROLLED_LANES = CHAINS * LANES
MAX_GROUP_ROWS = 256  # where each has a vector of accumulators
MAX_GROUP_RESULTS = 4096

# A row of the table of groups, and of the table of runs. Offsets are into the source.
RECORD_WORDS = 3
OFFSET = 0
COUNT = 1  # a group's results, or its panels; a run's elements in a row, or its rows in a column
FIRST_RESULT = 2  # of a group
MISSING = 2  # for the column kernel, the elements that a run's packed row lacks


class ReduceArgs(NamedTuple):
    source: Pointer
    groups: Pointer
    runs: Pointer
    source_size: int
    group_count: int
    run_count: int
    splits: int  # of the runs; each split has results of its own, which a second pass combines
    results: int  # of one split
    row_stride: int
    packed_rows: int  # the column kernel takes so many short, adjacent rows as one long row
    columns: int  # of a panel
    panel_stride: int
    prefetch_distance: int
    tasks: int
    p: float
    epilogue_function: int
    epilogue_args: int
    prefetches: Constant[bool]
    spreads_prefetches: Constant[bool]  # over several pages
    streams: Constant[int]  # that the row kernel reads side by side
    row_lanes: Constant[int]  # that a short row, or a panel's row, gets in a vector; it may exceed LANES
    operation: Constant[Operation]


@traced
def allocate_accumulators(args: ReduceArgs) -> Pointer:
    """The margin before them holds the epilogue's count, and the one after them takes whole vectors."""
    margin = UNROLLED_LANES
    count = max(MAX_GROUP_ROWS * LANES, MAX_GROUP_RESULTS)
    return stack_array(args.operation.accumulator, count + 2 * margin) + margin


@traced
def run_epilogue(args: ReduceArgs, accumulators: Pointer, count: Any, first_result: Any) -> None:
    pointer_to(address_of(accumulators), "s64")[COUNT_WORD] = count
    call_kernel(args.epilogue_function, args.epilogue_args, address_of(accumulators), first_result)


@traced
def split_runs(args: ReduceArgs, split: Any) -> tuple[Any, Any]:
    """Return the first run of a split, and the end of its runs."""
    return partition(args.run_count, split, args.splits)


@traced
def identity(args: ReduceArgs, lanes: int) -> Value:
    return splat(args.operation.identity, lanes, args.operation.accumulator)


def mapped(args: ReduceArgs, stored: Value) -> Value:
    return apply_map(args.operation, stored, args.p)


def prefetch_lanes(args: ReduceArgs, source: Pointer, lanes: int) -> None:
    """Operations that wait for a load keep the processor from starting enough further loads by itself."""
    for lane in range(0, lanes if args.prefetches else 0, CACHE_LINE // source.itemsize):
        if args.spreads_prefetches:
            prefetch_next_pages(source + lane)
        else:
            prefetch(source + lane)


def load_unordered(args: ReduceArgs, source: Pointer, lanes: int) -> list[Value]:
    """Load and map two vectors. Where bf16 is to be widened, they hold the even and the odd elements."""
    if widens_pairs(args):
        return [mapped(args, vector) for vector in load_two_unordered(source, lanes)]
    return [load_mapped(args, source + offset, lanes) for offset in (0, lanes)]


def widens_pairs(args: ReduceArgs) -> bool:
    return args.source.element == "bf16" and args.operation.accumulator == "f32"


def is_within_source(args: ReduceArgs, end: Pointer) -> Any:
    return address_of(end) <= address_of(args.source + args.source_size)


def load_mapped(args: ReduceArgs, source: Pointer, lanes: int, count: Any = None) -> Value:
    """Load a vector and map it. With a count, the lanes from there on hold the identity."""
    if count is None:
        return mapped(args, load(source, lanes, source.element))
    values = mapped(args, load_partial(source, count, lanes, source.element))
    return mask_tail(values, count, args.operation.identity)


def reduce_streams(args: ReduceArgs, streams: list[Pointer], length: Any) -> list[Value]:
    """Return a register for each stream. The length is a multiple of two registers."""
    lanes = register_lanes(args.operation.accumulator)
    combine_two = partial(combine, args.operation)
    registers = [Variable(identity(args, lanes)) for _ in streams]

    def add_two_registers(offset: Value) -> None:
        for stream, register in zip(streams, registers, strict=True):
            prefetch_lanes(args, stream + args.prefetch_distance + offset, 2 * lanes)
            register.set(combine_two(register.get(), combine_two(*load_unordered(args, stream + offset, lanes))))

    for_range(0, length, 2 * lanes, add_two_registers)
    return [register.get() for register in registers]


def reduce_overlapping(args: ReduceArgs, rows: list[Pointer], length: Any) -> list[Value]:
    """Return a register for each row. The rows must be at least one register long.

    Narrow accumulators only compare, so an element may count twice, and the last loads need no masks.
    """
    lanes = register_lanes(args.operation.accumulator)
    tail = align_down(length - 1, 2 * lanes)
    last = length - lanes
    registers = reduce_streams(args, rows, tail)
    for offset in (select(tail < last, tail, last), last):
        for index, row in enumerate(rows):
            prefetch_lanes(args, row + args.prefetch_distance + offset, 1)
            registers[index] = combine(args.operation, registers[index], load_mapped(args, row + offset, lanes))
    return registers


@traced
def combine_into(args: ReduceArgs, total: Value, values: Value) -> Value:
    """Combine `total` with `values`, which are first reduced to as many lanes."""
    return combine(args.operation, total, reduce_lanes(values, partial(combine, args.operation), total.lanes))


@traced
def load_accumulators(args: ReduceArgs, accumulators: Pointer, lanes: int) -> Value:
    return load(accumulators, lanes, args.operation.accumulator)
