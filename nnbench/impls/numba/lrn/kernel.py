"""LRN on tiles that hold whole windows.

A tile's squares go to a scratch array with zeros around the window's axes. There a window is a few loads at a fixed
stride whatever the layout, and no sum is carried from one element to the next, so that a spike cannot spoil its
neighbours. A table lists the tile's vectors, which keeps the loops flat. The next tile is fetched meanwhile.
"""

import math
from typing import Any, NamedTuple

from nnbench.impls.numba.simd.arithmetic import estimate, fma, keep_first, power, select, sqrt
from nnbench.impls.numba.simd.memory import address, load, load_first, prefetch, store, store_first
from nnbench.impls.numba.simd.tracing import Constant, stack, traced
from nnbench.impls.numba.simd.values import Pointer, Value, branch, repeat

# A vector's record: its offsets in the tensors and in scratch, how many lanes count, and how many may be stored.
MEMORY, SCRATCH, VALID, ROOM = range(4)
RECORD = 4
MOST_UNROLLED_TAPS = 5


class Plan(NamedTuple):
    src: Pointer
    diff_dst: Pointer
    result: Pointer
    tiles: Pointer  # for each, and once more at the end: offset in the tensors, first vector, end of its vectors
    vectors: Pointer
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
        return sum(taps[2::2], taps[0]) + sum(taps[3::2], taps[1]) if count > 1 else taps[0]
    total = stack("f32", plan.lanes)
    store(total, load(first, plan.lanes))
    repeat(1, count, 1, lambda tap: store(total, load(total, plan.lanes) + load(first + tap * stride, plan.lanes)))
    return load(total, plan.lanes)


def last_sum(plan: Plan, centre: Pointer, before: Any) -> Value:
    return window_sum(plan, centre - before * plan.stride, plan.stride, plan.taps or plan.below + plan.above + 1)


def scale_and_reciprocal(plan: Plan, omega: Value) -> tuple[Value, Value]:
    """omega^-beta and 1 / omega."""
    if not plan.three_quarters:
        return select(plan.beta == 0, 1, power(omega, -plan.beta)), 1 / omega
    if (half := estimate("rsqrt", omega)) is None or (eighth := estimate("rsqrt", half)) is None:
        root = sqrt(omega)
        return 1 / (root * sqrt(root)), 1 / omega
    # Estimates give q, near omega^-1/4. With e = 1 - omega q^4, the series of (1 - e)^-3/4 corrects q^3.
    q = half * eighth
    cube = q * q * q
    e = fma(-(omega * q), cube, 1)
    scale = fma(cube * e, fma(e, 21 / 32, 3 / 4), cube)
    fourth = cube * q
    return select(omega == math.inf, 0, scale), fma(fourth, fma(e, e, e), fourth)


def fetch(plan: Plan, tensor: Pointer, offset: Any, vector: Pointer) -> Value:
    """Lanes that do not count hold anything."""
    place = tensor + (offset + vector[MEMORY])
    return branch(
        vector[ROOM] >= plan.lanes, lambda: load(place, plan.lanes), lambda: load_first(place, vector[ROOM], plan.lanes)
    )  # type: ignore[no-any-return]


def each_vector(plan: Plan, tile: Pointer, body: Any) -> None:
    """`body` gets the record, a way to load from a tensor, a way to zero lanes that do not count, and a way to store."""
    offset = tile[0]

    def visit(at: Value) -> None:
        vector = plan.vectors + at
        place = offset + vector[MEMORY]

        def whole() -> None:
            body(
                vector,
                lambda tensor: load(tensor + place, plan.lanes),
                lambda values: values,
                lambda values: store(plan.result + place, values),
            )

        def put(values: Value) -> None:
            target, values = plan.result + place, keep_first(values, vector[VALID])
            branch(
                vector[ROOM] >= plan.lanes,
                lambda: store(target, values),
                lambda: store_first(target, values, vector[ROOM]),
            )

        def partial() -> None:
            body(
                vector,
                lambda tensor: fetch(plan, tensor, offset, vector),
                lambda values: keep_first(values, vector[VALID]),
                put,
            )

        branch(vector[VALID] == plan.lanes, whole, partial)

    repeat(tile[1] * RECORD, tile[2] * RECORD, RECORD, visit)


def early_sums(plan: Plan, values: Pointer, spare: Pointer, mirrored: bool) -> Pointer:
    """Sums along each window axis but the last, into the two arrays at `spare` in turn. Gives the last result."""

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
    following = tile[3]

    def fetch_next(vector: Pointer, tensor: Pointer) -> None:
        prefetch(tensor + (following + vector[MEMORY]), False, 2)

    def square(vector: Pointer, read: Any, masked: Any, _: Any) -> None:
        x = read(plan.src)
        store(squares + vector[SCRATCH], masked(x * x))

    def normalise(vector: Pointer, read: Any, masked: Any, write: Any) -> None:
        fetch_next(vector, plan.src)
        fetch_next(vector, plan.diff_dst if plan.backward else plan.result)
        at = vector[SCRATCH]
        scale, reciprocal = scale_and_reciprocal(plan, fma(last_sum(plan, sums + at, plan.below), plan.alpha, plan.k))
        if plan.backward:
            gradient = read(plan.diff_dst) * scale
            store(direct + at, gradient)
            store(shared + at, masked(gradient * (read(plan.src) * reciprocal)))
        else:
            write(read(plan.src) * scale)

    def gather(vector: Pointer, read: Any, _: Any, write: Any) -> None:
        fetch_next(vector, plan.result)
        at, factor = vector[SCRATCH], read(plan.src) * (plan.alpha * plan.beta * -2)
        write(fma(factor, last_sum(plan, sums + at, plan.above), load(direct + at, plan.lanes)))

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
