"""LRN on tiles that hold whole windows.

A tile's squares go to a scratch array with zeros around the window's axes. There a window is a few loads at a fixed
stride whatever the layout, and no sum is carried from one element to the next, so that a spike cannot spoil its
neighbours. A table lists the tile's runs of vectors. What comes next is fetched meanwhile.

Where each channel is a long run of memory, a tile is taken in slices of one channel, and scratch is a ring that holds
just one window of them. Each stage then lags behind the one before it by as many slices as it has to see ahead.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.simd.arithmetic import exp2, fma, inverse_powers, keep_first, log2, select, splat
from nnbench.impls.numba.simd.memory import Variable, address, load, load_some, prefetch, store, store_first
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value, branch, repeat
from nnbench.impls.numba.threads import share

# The record of a run, which is rows of vectors: where it starts, in the tensors and in scratch; how many lanes of each
# vector count, and how many may be stored; and for the vectors of a row and for the rows, two steps and a count.
RECORD = 10
UNROLLED_TAPS = (3, 5)
ARRAYS = 4  # in scratch, beside one for each early axis


class Plan(NamedTuple):
    src: Pointer
    diff_dst: Pointer
    result: Pointer
    tiles: Pointer  # for each: offset in the tensors, first run, end of its runs
    runs: Pointer
    windows: Pointer  # for each axis but the last: stride in scratch, taps below, taps above
    scratch: Pointer
    tile_count: int
    tasks: int
    slices: int  # of a tile
    pitch: int  # from one to the next, or 0 if the tile is whole
    early_axes: int
    area: int  # the elements of one scratch array, margins included
    margin: int
    stride: int  # of the last axis
    below: int
    above: int
    k: float
    alpha: float  # already divided by the window's size
    beta: float
    lanes: Constant[int]
    taps: Constant[int]  # of every axis, or 0 if they are many or differ
    three_quarters: Constant[bool]
    backward: Constant[bool]


def window_sum(plan: Plan, first: Pointer, stride: Any, count: Any) -> Value:
    if isinstance(count, int):
        taps = [load(first + tap * stride, plan.lanes) for tap in range(count)]
        return sum(taps[2::2], taps[0]) + sum(taps[3::2], taps[1])
    total = Variable(load(first, plan.lanes))
    repeat(1, count, 1, lambda tap: total.set(total.get() + load(first + tap * stride, plan.lanes)))
    return total.get()


class Vector(NamedTuple):
    """One vector of a tile. Unless it is whole, `valid` and `room` limit what is used and what is touched."""

    place: Value
    scratch: Value
    lanes: int
    valid: Value | None = None
    room: Value | None = None

    def read(self, tensor: Pointer) -> Value:
        if self.room is None:
            return load(tensor + self.place, self.lanes)
        return load_some(tensor + self.place, self.room, self.lanes)

    def masked(self, values: Value) -> Value:
        return values if self.valid is None else keep_first(values, self.valid)

    def write(self, tensor: Pointer, values: Value) -> None:
        if self.room is None:
            store(tensor + self.place, self.masked(values))
        else:
            store_first(tensor + self.place, self.masked(values), self.room)


def each_vector(plan: Plan, tile: Pointer, first: Value, body: Callable[[Vector], None]) -> None:
    def nest(loops: list[Value], place: Value, scratch: Value, *limits: Value) -> None:
        if not loops:
            return body(Vector(place, scratch, plan.lanes, *limits))
        *inner, step, scratch_step, count = loops
        return repeat(0, count, 1, lambda n: nest(inner, place + n * step, scratch + n * scratch_step, *limits))

    def visit(at: Value) -> None:
        memory, scratch, valid, room, *loops = (plan.runs[at + n] for n in range(RECORD))
        run = partial(nest, loops, first + memory, scratch)
        branch(
            valid == plan.lanes, run, lambda: branch(room == plan.lanes, lambda: run(valid), lambda: run(valid, room))
        )

    repeat(tile[1] * RECORD, tile[2] * RECORD, RECORD, visit)


def early_sums(plan: Plan, values: Pointer, spare: Pointer, mirrored: bool) -> Pointer:
    """Sums along each window axis but the last, each into the next array at `spare`. Gives the last result."""

    def result_of(count: Any) -> Pointer:
        return values + select(count == 0, 0 * count, (address(spare) - address(values)) // 4 + (count - 1) * plan.area)

    def along(axis: Value) -> None:
        stride, below, above = (plan.windows[3 * axis + field] for field in range(3))
        source, target = result_of(axis) - (above if mirrored else below) * stride, result_of(axis + 1)

        def one(at: Value) -> None:
            store(target + at, window_sum(plan, source + at, stride, plan.taps or below + above + 1))

        repeat(0, plan.area - 2 * plan.margin, plan.lanes, one)

    repeat(0, plan.early_axes, 1, along)
    return result_of(plan.early_axes)


class Slice(NamedTuple):
    """Where a stage finds the first taps of its windows, and keeps what it makes of this slice."""

    plan: Plan
    ahead: Value  # in the tensors, to what comes next
    taps: Pointer
    logarithms: Pointer
    squares: Pointer
    direct: Pointer  # backward: diff_dst * omega^-beta
    shared: Pointer  # that times src / omega

    def fetch_next(self, vector: Vector, *tensors: Pointer) -> None:
        for tensor in tensors:
            prefetch(tensor + self.ahead + vector.place, False, 2)

    def window(self, vector: Vector) -> Value:
        return window_sum(self.plan, self.taps + vector.scratch, self.plan.stride, tap_count(self.plan))

    def omega(self, vector: Vector) -> Value:
        return fma(self.window(vector), self.plan.alpha, self.plan.k)

    def square(self, vector: Vector) -> None:
        x = vector.read(self.plan.src)
        store(self.squares + vector.scratch, vector.masked(x * x))

    def take_logarithm(self, vector: Vector) -> None:
        """The first half of a power. In one piece it is too long a chain for the processor to overlap with the next."""
        plan, omega = self.plan, self.omega(vector)
        store(self.logarithms + vector.scratch, select(plan.beta == 0, 0, log2(omega) * -plan.beta))

    def normalise(self, vector: Vector) -> None:
        plan, direct, shared = self.plan, self.direct + vector.scratch, self.shared + vector.scratch
        self.fetch_next(vector, plan.src, plan.diff_dst if plan.backward else plan.result)
        values = vector.read(plan.diff_dst if plan.backward else plan.src)
        if plan.three_quarters:
            scaled, reciprocal = inverse_powers(self.omega(vector), values)
        else:
            scaled, reciprocal = (
                values * exp2(load(self.logarithms + vector.scratch, plan.lanes)),
                1 / self.omega(vector),
            )
        if plan.backward:
            store(direct, scaled)
            store(shared, vector.masked(scaled * (vector.read(plan.src) * reciprocal)))
        else:
            vector.write(plan.result, scaled)

    def gather(self, vector: Vector) -> None:
        plan = self.plan
        self.fetch_next(vector, plan.result)
        factor = vector.read(plan.src) * (plan.alpha * plan.beta * -2)
        vector.write(plan.result, fma(factor, self.window(vector), load(self.direct + vector.scratch, plan.lanes)))


def tap_count(plan: Plan) -> Any:
    return plan.taps or plan.below + plan.above + 1


@traced
def run_tile(plan: Plan, tile: Pointer, following: Pointer, scratch: Pointer) -> None:
    squares, direct, shared, logarithms, spare = (scratch + number * plan.area for number in range(ARRAYS + 1))
    sliced = plan.pitch != 0
    lag_above, lag_below = select(sliced, plan.above, 0), select(sliced, plan.below, 0)

    def stage(number: Value, taps: Pointer, passes: Sequence[Callable[[Slice, Vector], None]], ring: str = "") -> None:
        """Of one slice. Those beyond the tile's ends leave zeros in the array that is the stage's `ring`."""
        slot = (number + 2 * tap_count(plan)) % tap_count(plan) * plan.stride
        wraps = number + lag_above + 1 >= plan.slices
        ahead = (lag_above + 1) * plan.pitch + select(wraps, following[0] - tile[0] - plan.slices * plan.pitch, 0)
        own = Slice(plan, ahead, taps, logarithms, squares + slot, direct + slot, shared + slot)

        def work() -> None:
            for body in passes:
                each_vector(plan, tile, tile[0] + number * plan.pitch, partial(body, own))

        def clear() -> None:
            if ring:
                repeat(0, plan.stride, plan.lanes, lambda at: store(getattr(own, ring) + at, splat(0, plan.lanes)))

        branch((number >= 0) & (number < plan.slices), work, clear)

    def advance(number: Value) -> None:
        stage(number, squares, [Slice.square], "squares")
        taps = early_sums(plan, squares, spare, mirrored=False) - (plan.below - lag_below) * plan.stride
        passes = [Slice.normalise] if plan.three_quarters else [Slice.take_logarithm, Slice.normalise]
        stage(number - lag_above, taps, passes, "shared" if plan.backward else "")
        if plan.backward:
            taps = early_sums(plan, shared, spare, mirrored=True) - (plan.above - lag_above) * plan.stride
            stage(number - lag_above - lag_below, taps, [Slice.gather])

    repeat(-lag_below, plan.slices + lag_above + (lag_below if plan.backward else 0), 1, advance)


def lrn_kernel(plan: Plan, task: int, thread: int) -> None:
    scratch = plan.scratch + (thread * plan.area * (ARRAYS + plan.early_axes) + plan.margin)
    first, end = share(plan.tile_count, task, plan.tasks)
    for tile in range(first, end):
        # To fetch another task's tile would take it out of that thread's cache.
        run_tile(plan, plan.tiles + 3 * tile, plan.tiles + 3 * min(tile + 1, end - 1), scratch)
