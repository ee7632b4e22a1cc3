"""Between the problem's tensors, in any layout and by time, and the buffers, by sorted row and by step."""

from typing import Any, NamedTuple

from nnbench.impls.numba.lstm.buffers import get, put
from nnbench.impls.numba.simd.arithmetic import at_most, keep_first
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, load_first, store, store_first
from nnbench.impls.numba.simd.tracing import Constant, stack, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value, branch, repeat
from nnbench.impls.numba.threads import share


class Move(NamedTuple):
    """For `chunk` steps, but none from `steps` on, rows `begin[step]` to `end[step]`."""

    inward: Constant[bool]
    tensor: Pointer
    time_stride: int
    row_stride: int
    channel_stride: int
    width: int
    buffer: Pointer
    buffer_stride: int
    vector_stride: int
    order: Pointer
    lens: Pointer
    spacing: int
    at: Pointer
    begin: Pointer
    end: Pointer
    chunk: int
    steps: int
    reverse: int
    adds: int  # to what the tensor holds
    members: int


def read_loose(plan: Move, place: Pointer, count: Value) -> Any:
    def one_by_one() -> Value:
        spare = stack("f32", LANES)
        repeat(0, count, 1, lambda lane: store(spare + lane, load(place + lane * plan.channel_stride, 1)))
        return keep_first(load(spare, LANES), count)

    return branch(plan.channel_stride == 1, lambda: load_first(place, count, LANES), one_by_one)


def write_loose(plan: Move, place: Pointer, count: Value, value: Value) -> None:
    def one_by_one() -> None:
        spare = stack("f32", LANES)
        store(spare, value)
        repeat(0, count, 1, lambda lane: store(place + lane * plan.channel_stride, load(spare + lane, 1)))

    branch(plan.channel_stride == 1, lambda: store_first(place, value, count), one_by_one)


@traced
def move_row(plan: Move, tensor: Pointer, buffer: Pointer, whole: Operand) -> None:
    """The first `whole` vectors need no care. The buffer gets zeros beyond the width."""

    def plain(vector: Value) -> None:
        place, kept = tensor + vector * LANES, buffer + vector * plan.vector_stride
        source, target = (place, kept) if plan.inward else (kept, place)
        if source.element == target.element:
            store(target, load(source, LANES, source.element))
        else:
            put(target, get(source))

    def loose(vector: Value) -> None:
        place, kept = tensor + vector * LANES * plan.channel_stride, buffer + vector * plan.vector_stride
        count = at_most(plan.width - vector * LANES, LANES)
        if plan.inward:
            put(kept, read_loose(plan, place, count))
        else:
            value = get(kept)
            total = branch(plan.adds != 0, lambda: value + read_loose(plan, place, count), lambda: value)
            write_loose(plan, place, count, total)

    repeat(0, whole, 1, plain)
    repeat(whole, (plan.width + (LANES - 1)) // LANES, 1, loose)


def move(plan: Move, first: int, member: int) -> None:
    whole = plan.width // LANES if plan.channel_stride == 1 and not plan.adds else 0
    steps = min(plan.chunk, plan.steps - first)
    by_step = steps >= 4 * plan.members
    early, late = share(steps, member, plan.members) if by_step else (0, steps)
    for step in range(first + early, first + late):
        rows = plan.end[step] - plan.begin[step]
        low, high = (0, rows) if by_step else share(rows, member, plan.members)
        for row in range(plan.begin[step] + low, plan.begin[step] + high):
            time = plan.lens[row * plan.spacing] - 1 - step if plan.reverse else step
            tensor = plan.tensor + (time * plan.time_stride + plan.order[row * plan.spacing] * plan.row_stride)
            move_row(plan, tensor, plan.buffer + (plan.at[step] + row) * plan.buffer_stride, whole)
