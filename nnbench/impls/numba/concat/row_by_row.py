"""Concat of dense matrices, such as Nx128 and Nx351 into Nx479. Tensors in one plain layout amount to that.

Why it is fast: every tensor is walked straight through, which suits the prefetchers best, and the threads get equal
ranges of the target however few its rows are. Beyond the caches, short rows are joined in L1 first, so that all of the
target leaves as whole cache lines.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nnbench.impls.numba.call import Route, route_name
from nnbench.impls.numba.kernel import bind, table
from nnbench.impls.numba.reorder import MIN_MEMCPY_ROW, Source, wants_nontemporal
from nnbench.impls.numba.reorder.kernel import copy_long_row, long_row_lanes, to_target_type
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import (
    MAX_MEMCPY_BYTES,
    PREFETCH_BYTES,
    address_of,
    copy_nontemporal,
    load,
    load_partial,
    memcpy,
    pointer_to,
    prefetch,
    reinterpret,
    store,
    store_fence,
    store_masked,
)
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition, task_count
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.loops import Loop, merge_loops

MIN_MEAN_ROW_BYTES = 192  # that pay for going from one source to the next
# These count elements. Unless the kernel converts, those are bytes.
GRANULE = CACHE_LINE  # of a task's range, so that no two threads write to one line
MAX_STAGED_PIECE = 4 << 10
FLUSH = 1 << 10  # few enough that loads and non-temporal stores overlap
STAGE = MAX_STAGED_PIECE + CACHE_LINE


class RowArgs(NamedTuple):
    sources: Pointer  # their addresses
    widths: Pointer  # and the first once more
    scales: Pointer
    target: Pointer
    source_count: int
    target_width: int
    size: int
    tasks: int
    source_type: Constant[str]
    target_type: Constant[str]
    converts: Constant[bool]
    nontemporal: Constant[bool]


@traced
def copy_piece(args: RowArgs, count: Any, scale: Value, source: Pointer, target: Pointer) -> None:
    lanes = long_row_lanes(target.itemsize, args.converts)

    def short() -> None:
        store_masked(target, to_target_type(args, scale, load_partial(source, count, lanes, source.element)), count)

    def by_vectors() -> None:
        copy_long_row(args, count, scale, source, target)

    def long() -> None:
        suits_memcpy = not args.converts and count >= MIN_MEMCPY_ROW
        branch(suits_memcpy, lambda: memcpy(target, source, count), by_vectors)

    branch(count < lanes, short, long)


@traced
def prefetch_piece(source: Pointer, count: Any) -> None:
    ahead = source + PREFETCH_BYTES // source.itemsize
    for_range(0, count, CACHE_LINE // source.itemsize, lambda offset: prefetch(ahead + offset))


@traced
def flush_lines(target: Pointer, stage: Pointer, count: Any) -> Any:
    """Move what ends in a whole line of the target out of the stage, and return how many elements are left in it."""
    left = (address_of(target + count) & (CACHE_LINE - 1)) // target.itemsize
    copy_nontemporal(target, stage, count - left)
    store(reinterpret(stage, "s8"), load(reinterpret(stage + (count - left), "s8"), CACHE_LINE, "s8"))
    return left


def row_by_row_kernel(args: RowArgs, task: int, _: int) -> None:
    """Copy the task's range of the target piece by piece. A piece lies within one row of one source."""
    first_granule, end_granule = partition((args.size + GRANULE - 1) // GRANULE, task, args.tasks)
    position = first_granule * GRANULE
    end = min(end_granule * GRANULE, args.size)
    row = position // args.target_width
    column = position % args.target_width  # within source number `index`
    index = 0
    while column >= args.widths[index]:
        column -= args.widths[index]
        index += 1

    stage = stack_array(args.target_type, STAGE)
    staged = 0  # the elements before `position` that are still in the stage
    width = args.widths[index]
    while position < end:
        next_width = args.widths[index + 1]  # ahead of the stores, so that the next ones know their address early
        source = pointer_to(args.sources[index], args.source_type) + (row * width + column)
        count = min(width - column, end - position, MAX_MEMCPY_BYTES)
        if not args.nontemporal:
            copy_piece(args, count, args.scales[index], source, args.target + position)
        elif not args.converts and not staged and count > MAX_STAGED_PIECE:
            count = count // CACHE_LINE * CACHE_LINE
            copy_nontemporal(args.target + position, reinterpret(source, args.target_type), count, PREFETCH_BYTES)
        else:
            count = min(count, MAX_STAGED_PIECE - staged)
            prefetch_piece(source, count)
            copy_piece(args, count, args.scales[index], source, stage + staged)
            staged += count
            if staged >= FLUSH:
                staged = flush_lines(args.target + (position + count - staged), stage, staged)
        position += count
        column += count
        if column == width:
            column = 0
            width = next_width
            index += 1
            if index == args.source_count:
                index = 0
                row += 1
    if args.nontemporal:
        copy_nontemporal(args.target + (end - staged), stage, staged)
        store_fence()


def matrix_widths(sources: Sequence[Source], target: Pointer) -> list[int] | None:
    """Return the sources' widths, if each is a dense matrix and their rows fill the target's."""
    if any(len(source.boxes) != 1 or not source.boxes[0].loops for source in sources):
        return None
    nests = [source.boxes[0].loops for source in sources]
    widths = [first.extent if first.target_stride == 1 else 1 for first, *_ in nests]
    rows = target.array.size // sum(widths)
    matrices = [merge_loops([Loop(width, (1, 1)), Loop(rows, (width, sum(widths)))]) for width in widths]
    return widths if nests == matrices and rows * sum(widths) == target.array.size else None


def bind_row_by_row(sources: Sequence[Source], target: Pointer, converts: bool) -> Route | None:
    """Return the route, if the tensors are dense matrices whose rows are long enough."""
    widths = matrix_widths(sources, target)
    if not widths or sum(widths) * target.itemsize < MIN_MEAN_ROW_BYTES * len(widths):
        return None
    unit = 1 if converts else target.itemsize
    size = target.array.size * unit
    moved_bytes = target.array.nbytes + sum(source.data.array.nbytes for source in sources)
    tasks = task_count(moved_bytes, ceil_div(size, GRANULE))
    target_type = target.element if converts else "s8"
    args = RowArgs(
        sources=table([source.data.host_address for source in sources]),
        widths=table([width * unit for width in (*widths, widths[0])]),
        scales=table([source.scale for source in sources], "f32"),
        target=Pointer(target.array, target_type),
        source_count=len(sources),
        target_width=sum(widths) * unit,
        size=size,
        tasks=tasks,
        source_type=sources[0].data.element if converts else "s8",
        target_type=target_type,
        converts=converts,
        nontemporal=wants_nontemporal(target.array),
    )
    name = route_name("row_by_row", convert=converts, nontemporal=args.nontemporal)
    return Route(name, [bind(row_by_row_kernel, args, tasks).keeping(sources)])
