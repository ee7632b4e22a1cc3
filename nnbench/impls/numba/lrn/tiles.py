"""LRN on tiles that hold whole windows, for any layout and any window. Each line of the formula is one sweep.

Why it is fast: the arrays lie in scratch, in L1, with zeros around the window's axes. There a window is a few loads at
one stride, whatever the layout, and needs no test of bounds. Windows of several axes are summed one axis at a time.
The next tile is prefetched meanwhile.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnbench.impls.numba.lrn.formula import add_taps, gradient, gradient_terms, log2_of_scale, normalise
from nnbench.impls.numba.lrn.runs import RUN_WORDS, Body, Vector, for_each_vector
from nnbench.impls.numba.lrn.tiling import END_RUN, FIRST_RUN, OFFSET, TILE_WORDS, Window
from nnbench.impls.numba.simd.arithmetic import select, splat
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.memory import Variable, address_of, load, prefetch, store
from nnbench.impls.numba.simd.powers import exp2, fills_avx512
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition

UNROLLED_TAPS = (3, 5)
SCRATCH_ARRAYS = 3  # squares, direct and indirect; one for each outer window follows
WINDOW_WORDS = len(Window._fields)


class TileArgs(NamedTuple):
    src: Pointer
    diff_dst: Pointer
    result: Pointer  # dst, or diff_src
    tiles: Pointer
    runs: Pointer
    outer_windows: Pointer  # the `Window` of each axis but the innermost
    scratch: Pointer  # the arrays of each thread
    thread_scratch: int  # the size of those
    tile_count: int
    tasks: int
    outer_window_count: int
    array_size: int  # of one scratch array, margins included
    margin: int
    tap_stride: int  # this and the next two are the innermost `Window`
    below: int
    above: int
    k: float
    alpha: float  # already divided by the window's size
    beta: float
    lanes: Constant[int]
    unrolled_taps: Constant[int]  # of every window; 0 if they differ, or are not among UNROLLED_TAPS
    quarters: Constant[int]
    backward: Constant[bool]


def sum_taps(args: TileArgs, first: Pointer, stride: Any, count: Any) -> Value:
    if isinstance(count, int):
        return add_taps([load(first + tap * stride, args.lanes) for tap in range(count)])
    total = Variable(load(first, args.lanes))
    for_range(1, count, 1, lambda tap: total.set(total.get() + load(first + tap * stride, args.lanes)))
    return total.get()


def sum_outer_windows(args: TileArgs, values: Pointer, partial_sums: Pointer, mirrored: bool) -> Pointer:
    """Sum along each outer window in turn, each time into the next array of `partial_sums`. Return the last result."""

    def summed_over(count: Any) -> Pointer:
        """Return the array that holds the sums over the first `count` windows. For none, that is `values`."""
        is_first = count == 0
        distance = (address_of(partial_sums) - address_of(values)) // values.itemsize
        return values + select(is_first, 0, distance + (count - 1) * args.array_size)

    def sum_along(axis: Value) -> None:
        stride, below, above = (args.outer_windows[WINDOW_WORDS * axis + word] for word in range(WINDOW_WORDS))
        first_taps = summed_over(axis) - (above if mirrored else below) * stride
        target = summed_over(axis + 1)

        def sum_vector(offset: Value) -> None:
            store(target + offset, sum_taps(args, first_taps + offset, stride, args.unrolled_taps or below + above + 1))

        for_range(0, args.array_size - 2 * args.margin, args.lanes, sum_vector)

    for_range(0, args.outer_window_count, 1, sum_along)
    return summed_over(args.outer_window_count)


@traced
def run_tile(args: TileArgs, tile: Pointer, next_tile: Pointer, scratch: Pointer) -> None:
    squares, direct, indirect, partial_sums = (scratch + index * args.array_size for index in range(SCRATCH_ARRAYS + 1))
    tile_offset = tile[OFFSET]
    to_next_tile = next_tile[OFFSET] - tile_offset

    def store_zeros(vector: Vector) -> None:
        vector.store(args.result, splat(0, args.lanes))

    def sweep(body: Body, is_last: bool = False) -> None:
        def sweep_run(first_word: Value) -> None:
            run = [args.runs[first_word + word] for word in range(RUN_WORDS)]
            for_each_vector(run, tile_offset, args.lanes, body, store_zeros if is_last else None)

        for_range(tile[FIRST_RUN] * RUN_WORDS, tile[END_RUN] * RUN_WORDS, RUN_WORDS, sweep_run)

    def with_sums(values: Pointer, body: Callable[[Vector, Value], None], mirrored: bool) -> Body:
        """Return the body of a sweep that gives `body` each vector, and the sums of `values` over its windows."""
        sums = sum_outer_windows(args, values, partial_sums, mirrored)
        first_taps = sums - (args.above if mirrored else args.below) * args.tap_stride
        taps = args.unrolled_taps or args.below + args.above + 1
        return lambda vector: body(vector, sum_taps(args, first_taps + vector.scratch_offset, args.tap_stride, taps))

    def prefetch_next(vector: Vector, *tensors: Pointer) -> None:
        for tensor in tensors:
            prefetch(tensor + to_next_tile + vector.offset, level=2)

    def store_square(vector: Vector) -> None:
        x = vector.load(args.src)
        store(squares + vector.scratch_offset, vector.masked(x * x))

    def store_dst(vector: Vector, total: Value) -> None:
        prefetch_next(vector, args.src, args.result)
        dst, _ = normalise(args, total, vector.load(args.src))
        vector.store(args.result, dst)

    def store_exponent(vector: Vector, total: Value) -> None:
        store(direct + vector.scratch_offset, log2_of_scale(args, total))

    def store_dst_by_exponent(vector: Vector) -> None:
        prefetch_next(vector, args.src, args.result)
        vector.store(args.result, vector.load(args.src) * exp2(load(direct + vector.scratch_offset, args.lanes)))

    def store_terms(vector: Vector, total: Value) -> None:
        prefetch_next(vector, args.src, args.diff_dst)
        direct_term, indirect_term = gradient_terms(args, total, vector.load(args.src), vector.load(args.diff_dst))
        store(direct + vector.scratch_offset, direct_term)
        store(indirect + vector.scratch_offset, vector.masked(indirect_term))

    def store_gradient(vector: Vector, total: Value) -> None:
        prefetch_next(vector, args.result)
        direct_term = load(direct + vector.scratch_offset, args.lanes)
        vector.store(args.result, gradient(args, vector.load(args.src), direct_term, total))

    sweep(store_square)
    if args.backward:
        sweep(with_sums(squares, store_terms, mirrored=False))
        sweep(with_sums(indirect, store_gradient, mirrored=True), is_last=True)
    elif args.quarters or fills_avx512(args.lanes):
        sweep(with_sums(squares, store_dst, mirrored=False), is_last=True)
    else:
        # In one sweep, this power's chain of operations would be too long to overlap with the next.
        sweep(with_sums(squares, store_exponent, mirrored=False))
        sweep(store_dst_by_exponent, is_last=True)


def tile_kernel(args: TileArgs, task: int, thread: int) -> None:
    scratch = args.scratch + (thread * args.thread_scratch + args.margin)
    first_tile, end_tile = partition(args.tile_count, task, args.tasks)
    for index in range(first_tile, end_tile):
        tile = args.tiles + TILE_WORDS * index
        # To prefetch another task's tile would take it out of that thread's cache.
        next_tile = args.tiles + TILE_WORDS * min(index + 1, end_tile - 1)
        run_tile(args, tile, next_tile, scratch)
