"""LRN on tiles that hold whole windows.

A tile's squares go to a scratch array with zeros around the window's axes. There a window is a few loads at a fixed
stride whatever the layout, and no sum is carried from one element to the next, so that a spike cannot spoil its
neighbours. A table lists the tile's runs of vectors. The next tile is fetched meanwhile.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnbench.impls.numba.simd.arithmetic import fma, inverse_powers, keep_first, power, select
from nnbench.impls.numba.simd.memory import Variable, address, load, load_some, prefetch, store, store_first
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value, branch, repeat

# The record of a run of vectors: where it starts and how it goes on, in the tensors and in scratch; how many lanes
# of each vector count, and how many may be stored; and how many vectors it has.
RECORD = 7
UNROLLED_TAPS = (3, 5)


class Plan(NamedTuple):
    src: Pointer
    diff_dst: Pointer
    result: Pointer
    tiles: Pointer  # for each, and once more at the end: offset in the tensors, first run, end of its runs
    runs: Pointer
    windows: Pointer  # for each axis but the last: stride in scratch, taps below, taps above
    scratch: Pointer
    tile_count: int
    tasks: int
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
    taps: Constant[int]  # of the last axis, or 0 if they are many
    three_quarters: Constant[bool]
    backward: Constant[bool]


def window_sum(plan: Plan, first: Pointer, stride: Any, count: Any) -> Value:
    if isinstance(count, int):
        taps = [load(first + tap * stride, plan.lanes) for tap in range(count)]
        return sum(taps[2::2], taps[0]) + sum(taps[3::2], taps[1])
    total = Variable(load(first, plan.lanes))
    repeat(1, count, 1, lambda tap: total.set(total.get() + load(first + tap * stride, plan.lanes)))
    return total.get()


def last_sum(plan: Plan, centre: Pointer, before: Any) -> Value:
    return window_sum(plan, centre - before * plan.stride, plan.stride, plan.taps or plan.below + plan.above + 1)


def scale_and_reciprocal(plan: Plan, omega: Value) -> tuple[Value, Value]:
    """omega^-beta and 1 / omega."""
    if plan.three_quarters:
        return inverse_powers(omega)
    return select(plan.beta == 0, 1, power(omega, -plan.beta)), 1 / omega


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


def each_vector(plan: Plan, tile: Pointer, body: Callable[[Vector], None]) -> None:
    def visit(at: Value) -> None:
        memory, scratch, memory_step, scratch_step, valid, room, count = (plan.runs[at + n] for n in range(RECORD))
        first = tile[0] + memory

        def loop(*limits: Value) -> Callable[[], None]:
            def turn(n: Value) -> None:
                body(Vector(first + n * memory_step, scratch + n * scratch_step, plan.lanes, *limits))

            return lambda: repeat(0, count, 1, turn)

        branch(valid == plan.lanes, loop(), lambda: branch(room == plan.lanes, loop(valid), loop(valid, room)))

    repeat(tile[1] * RECORD, tile[2] * RECORD, RECORD, visit)


def early_sums(plan: Plan, values: Pointer, spare: Pointer, mirrored: bool) -> Pointer:
    """Sums along each window axis but the last, each into the next array at `spare`. Gives the last result."""

    def result_of(count: Any) -> Pointer:
        return values + select(count == 0, 0 * count, (address(spare) - address(values)) // 4 + (count - 1) * plan.area)

    def along(axis: Value) -> None:
        stride, below, above = (plan.windows[3 * axis + field] for field in range(3))
        source, target = result_of(axis) - (above if mirrored else below) * stride, result_of(axis + 1)

        def one(at: Value) -> None:
            store(target + at, window_sum(plan, source + at, stride, below + above + 1))

        repeat(0, plan.area - 2 * plan.margin, plan.lanes, one)

    repeat(0, plan.early_axes, 1, along)
    return result_of(plan.early_axes)


@traced
def run_tile(plan: Plan, tile: Pointer, scratch: Pointer) -> None:
    squares, shared, direct, spare = (scratch + number * plan.area for number in (0, 1, 2, 3 if plan.backward else 1))
    ahead = tile[3] - tile[0]

    def fetch_next(vector: Vector, tensor: Pointer) -> None:
        prefetch(tensor + ahead + vector.place, False, 2)

    def square(vector: Vector) -> None:
        x = vector.read(plan.src)
        store(squares + vector.scratch, vector.masked(x * x))

    def normalise(vector: Vector) -> None:
        fetch_next(vector, plan.src)
        fetch_next(vector, plan.diff_dst if plan.backward else plan.result)
        omega = fma(last_sum(plan, sums + vector.scratch, plan.below), plan.alpha, plan.k)
        x, (scale, reciprocal) = vector.read(plan.src), scale_and_reciprocal(plan, omega)
        if plan.backward:
            gradient = vector.read(plan.diff_dst) * scale
            store(direct + vector.scratch, gradient)
            store(shared + vector.scratch, vector.masked(gradient * (x * reciprocal)))
        else:
            vector.write(plan.result, x * scale)

    def gather(vector: Vector) -> None:
        fetch_next(vector, plan.result)
        factor, total = (
            vector.read(plan.src) * (plan.alpha * plan.beta * -2),
            last_sum(plan, sums + vector.scratch, plan.above),
        )
        vector.write(plan.result, fma(factor, total, load(direct + vector.scratch, plan.lanes)))

    each_vector(plan, tile, square)
    sums = early_sums(plan, squares, spare, mirrored=False)
    each_vector(plan, tile, normalise)
    if plan.backward:
        sums = early_sums(plan, shared, spare, mirrored=True)
        each_vector(plan, tile, gather)


@traced
def scratch_arrays(backward: bool, early_axes: Any) -> Any:
    return (3 if backward else 1) + early_axes


def lrn_kernel(plan: Plan, task: int, thread: int) -> None:
    scratch = plan.scratch + (thread * plan.area * scratch_arrays(plan.backward, plan.early_axes) + plan.margin)
    for tile in range(task * plan.tile_count // plan.tasks, (task + 1) * plan.tile_count // plan.tasks):
        run_tile(plan, plan.tiles + 3 * tile, scratch)
