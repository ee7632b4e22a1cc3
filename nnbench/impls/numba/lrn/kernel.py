"""LRN on tiles that hold whole windows. With `sum` for the sum over a window, each line is one sweep over a tile:

    squares  = src^2
    omega    = k + alpha * sum(squares);  dst = src * omega^-beta
    backward:  direct = diff_dst * omega^-beta;  indirect = direct * src / omega
    diff_src = direct - 2 alpha beta * src * sum(indirect), over the mirrored window

Why it is fast: the arrays lie in scratch, in L1, with zeros around the window's axes. There a window is a few loads at
one stride, whatever the layout, and needs no test of bounds. Windows of several axes are summed one axis at a time.
The next tile is prefetched meanwhile. No running sum is kept, so a large element cannot spoil its neighbours.

A sliced tile is a software pipeline over the channels. Scratch is then a ring buffer of just one window of slices, and
each sweep lags behind the one before it by as many slices as its window has to see ahead.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.lrn.runs import RUN_WORDS, Vector, for_each_vector
from nnbench.impls.numba.lrn.tiling import END_RUN, FIRST_RUN, OFFSET, TILE_WORDS, Window
from nnbench.impls.numba.simd.arithmetic import fma, select, splat
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.memory import Variable, address_of, load, prefetch, store
from nnbench.impls.numba.simd.powers import exp2, inverse_powers, log2
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition

UNROLLED_TAPS = (3, 5)
SCRATCH_ARRAYS = 4  # squares, direct, indirect and exponents; one for each outer window follows
WINDOW_WORDS = len(Window._fields)


class LrnArgs(NamedTuple):
    src: Pointer
    diff_dst: Pointer
    result: Pointer  # dst, or diff_src
    tiles: Pointer
    runs: Pointer
    outer_windows: Pointer  # the `Window` of each axis but the innermost
    scratch: Pointer  # the arrays of each thread
    tile_count: int
    tasks: int
    slices: int  # of a tile
    slice_stride: int  # in the tensors; 0 for whole tiles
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
    beta_is_three_quarters: Constant[bool]
    backward: Constant[bool]


def tap_count(args: LrnArgs) -> Any:
    return args.unrolled_taps or args.below + args.above + 1


def sum_taps(args: LrnArgs, first: Pointer, stride: Any, count: Any) -> Value:
    if isinstance(count, int):
        taps = [load(first + tap * stride, args.lanes) for tap in range(count)]
        return sum(taps[2::2], taps[0]) + sum(taps[3::2], taps[1])  # two chains halve the latency
    total = Variable(load(first, args.lanes))
    for_range(1, count, 1, lambda tap: total.set(total.get() + load(first + tap * stride, args.lanes)))
    return total.get()


def sum_outer_windows(args: LrnArgs, values: Pointer, partial_sums: Pointer, mirrored: bool) -> Pointer:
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


class Slice(NamedTuple):
    """One slice of a tile, or the whole tile. The methods that return nothing are the bodies of the sweeps."""

    args: LrnArgs
    prefetch_distance: Value  # in the tensors, to the slice or tile that is read next
    first_taps: Pointer  # of the windows that this sweep sums
    exponents: Pointer  # -beta * log2(omega)
    squares: Pointer
    direct: Pointer
    indirect: Pointer

    def prefetch_next(self, vector: Vector, *tensors: Pointer) -> None:
        for tensor in tensors:
            prefetch(tensor + self.prefetch_distance + vector.offset, level=2)

    def window_sum(self, vector: Vector) -> Value:
        return sum_taps(self.args, self.first_taps + vector.scratch_offset, self.args.tap_stride, tap_count(self.args))

    def omega(self, vector: Vector) -> Value:
        return fma(self.window_sum(vector), self.args.alpha, self.args.k)

    def store_square(self, vector: Vector) -> None:
        x = vector.load(self.args.src)
        store(self.squares + vector.scratch_offset, vector.masked(x * x))

    def store_exponent(self, vector: Vector) -> None:
        """Do the first half of a general power. In one sweep, its chain would be too long to overlap with the next."""
        beta = self.args.beta
        omega = self.omega(vector)
        store(self.exponents + vector.scratch_offset, select(beta == 0, 0, log2(omega) * -beta))

    def normalise(self, vector: Vector) -> None:
        args = self.args
        direct = self.direct + vector.scratch_offset
        indirect = self.indirect + vector.scratch_offset
        self.prefetch_next(vector, args.src, args.diff_dst if args.backward else args.result)
        values = vector.load(args.diff_dst if args.backward else args.src)
        if args.beta_is_three_quarters:
            normalised, inverse_omega = inverse_powers(self.omega(vector), values)
        else:
            normalised = values * exp2(load(self.exponents + vector.scratch_offset, args.lanes))
            inverse_omega = 1 / self.omega(vector)
        if args.backward:
            store(direct, normalised)
            store(indirect, vector.masked(normalised * (vector.load(args.src) * inverse_omega)))
        else:
            vector.store(args.result, normalised)

    def store_gradient(self, vector: Vector) -> None:
        args = self.args
        self.prefetch_next(vector, args.result)
        factor = vector.load(args.src) * (args.alpha * args.beta * -2)
        gradient = fma(factor, self.window_sum(vector), load(self.direct + vector.scratch_offset, args.lanes))
        vector.store(args.result, gradient)


Body = Callable[[Slice, Vector], None]


def sweep(args: LrnArgs, tile: Pointer, offset: Value, body: Callable[[Vector], None]) -> None:
    """Run `body` on each vector of the tile, or of its slice, that starts at `offset` in the tensors."""

    def sweep_run(first_word: Value) -> None:
        run = [args.runs[first_word + word] for word in range(RUN_WORDS)]
        for_each_vector(run, offset, args.lanes, body)

    for_range(tile[FIRST_RUN] * RUN_WORDS, tile[END_RUN] * RUN_WORDS, RUN_WORDS, sweep_run)


@traced
def run_tile(args: LrnArgs, tile: Pointer, next_tile: Pointer, scratch: Pointer) -> None:
    """A whole tile is the special case of one slice and no lag."""
    arrays = [scratch + index * args.array_size for index in range(SCRATCH_ARRAYS + 1)]
    squares, direct, indirect, exponents, partial_sums = arrays
    is_sliced = args.slice_stride != 0
    lag_above = select(is_sliced, args.above, 0)
    lag_below = select(is_sliced, args.below, 0)

    def pipeline_stage(index: Value, first_taps: Pointer, bodies: Sequence[Body], ring: Pointer | None) -> None:
        """Sweep slice `index`. If the tile has no such slice, zero its slot of the ring that the stage fills."""
        slot = (index + 2 * tap_count(args)) % tap_count(args) * args.tap_stride  # % takes no negative index
        reads_next_tile = index + lag_above + 1 >= args.slices
        within_tile = (lag_above + 1) * args.slice_stride
        to_next_tile = next_tile[OFFSET] - tile[OFFSET] - args.slices * args.slice_stride
        distance = within_tile + select(reads_next_tile, to_next_tile, 0)
        own = Slice(args, distance, first_taps, exponents, squares + slot, direct + slot, indirect + slot)

        def sweep_slice() -> None:
            for body in bodies:
                sweep(args, tile, tile[OFFSET] + index * args.slice_stride, partial(body, own))

        def clear_slot() -> None:
            if ring is not None:
                start = ring + slot
                for_range(0, args.tap_stride, args.lanes, lambda offset: store(start + offset, splat(0, args.lanes)))

        branch((index >= 0) & (index < args.slices), sweep_slice, clear_slot)

    def advance_pipeline(index: Value) -> None:
        pipeline_stage(index, squares, [Slice.store_square], ring=squares)

        # A ring is summed whole, from its start. In a whole tile, a window starts below its centre.
        sums = sum_outer_windows(args, squares, partial_sums, mirrored=False)
        first_taps = sums - (args.below - lag_below) * args.tap_stride
        bodies = [Slice.normalise] if args.beta_is_three_quarters else [Slice.store_exponent, Slice.normalise]
        pipeline_stage(index - lag_above, first_taps, bodies, ring=indirect if args.backward else None)

        if args.backward:
            sums = sum_outer_windows(args, indirect, partial_sums, mirrored=True)
            first_taps = sums - (args.above - lag_above) * args.tap_stride
            pipeline_stage(index - lag_above - lag_below, first_taps, [Slice.store_gradient], ring=None)

    for_range(-lag_below, args.slices + lag_above + (lag_below if args.backward else 0), 1, advance_pipeline)


def lrn_kernel(args: LrnArgs, task: int, thread: int) -> None:
    scratch = args.scratch + (thread * args.array_size * (SCRATCH_ARRAYS + args.outer_window_count) + args.margin)
    first_tile, end_tile = partition(args.tile_count, task, args.tasks)
    for index in range(first_tile, end_tile):
        tile = args.tiles + TILE_WORDS * index
        # To prefetch another task's tile would take it out of that thread's cache.
        next_tile = args.tiles + TILE_WORDS * min(index + 1, end_tile - 1)
        run_tile(args, tile, next_tile, scratch)
