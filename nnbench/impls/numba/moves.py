"""The kernel that copies boxes, converting and scaling on the way if need be.

A box is rows that are contiguous on both sides, or blocks that are transposed in registers. All boxes advance
together in slabs, so that the parts of a cache line that different boxes fill meet in the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.simd.arithmetic import at_most
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import (
    address,
    copy_bytes,
    copy_few,
    finish_streams,
    load,
    pointer_to,
    store,
    stream,
)
from nnbench.impls.numba.simd.shuffles import transpose
from nnbench.impls.numba.simd.tracing import Constant, stack, traced
from nnbench.impls.numba.simd.values import Pointer, Value, branch, repeat, switch
from nnbench.impls.numba.threads import share

# By the target's element size, the lanes along the target and along the source of what is transposed at once.
TILES = {
    1: ((4, 4), (8, 8), (16, 8), (32, 8), (32, 16)),
    2: ((4, 4), (8, 8), (16, 8), (32, 8)),
    4: ((4, 4), (8, 4), (16, 4)),
}
MOST_LOOPS = 64  # of a box; all but a few have two turns or more
# A box's record. Rows have the length WIDTH. A block is WIDTH along the target by HEIGHT along the source.
SOURCE, TARGET, WIDTH, HEIGHT, SOURCE_PITCH, TARGET_PITCH, FORM, UNITS, LOOPS, DEPTH = range(10)
RECORD = 10
# The forms: rows that two moves of 2^FORM elements cover, then these, the other tiles, and the last tile streamed.
LONG, HUGE, TRANSPOSED = 7, 8, 9


class Copy(NamedTuple):
    boxes: Pointer
    loops: Pointer  # extent and two strides in bytes for each loop, the innermost first
    scales: Pointer
    box_count: int
    slabs: int
    tasks: int
    source_type: Constant[str]
    target_type: Constant[str]
    converts: Constant[bool]
    streams: Constant[bool]


def scaled(values: Value, scale: Value, element: str) -> Value:
    return convert(convert(values, "f32") * scale, element)


def as_stored(plan: Copy, scale: Value, values: Value) -> Value:
    return scaled(values, scale, plan.target_type) if plan.converts else values


def moved(plan: Copy, source: Pointer, lanes: int, scale: Value) -> Value:
    return as_stored(plan, scale, load(source, lanes, source.element))


def move_long_row(plan: Copy, source: Pointer, target: Pointer, width: Any, scale: Value) -> None:
    lanes = 16 if plan.converts else CACHE_LINE // target.size
    repeat(0, width - lanes, lanes, lambda at: store(target + at, moved(plan, source + at, lanes, scale)))
    store(target + (width - lanes), moved(plan, source + (width - lanes), lanes, scale))


def move_huge_row(plan: Copy, source: Pointer, target: Pointer, width: Any, _: Value) -> None:
    """The C library knows this processor's fastest way."""
    if not plan.converts:
        copy_bytes(target, source, width * target.size)


def stream_row(plan: Copy, source: Pointer, target: Pointer, width: Any, _: Value) -> None:
    """Only its whole cache lines can pass the caches by."""
    lanes = CACHE_LINE // target.size
    head = (-address(target) & CACHE_LINE - 1) // target.size
    tail = head + (width - head & -lanes)
    copy_few(target, source, head, lanes)
    repeat(head, tail, lanes, lambda at: stream(target + at, load(source + at, lanes, source.element)))
    copy_few(target + tail, source + tail, width - tail, lanes)


def move_short_row(plan: Copy, source: Pointer, target: Pointer, width: Any, scale: Value, lanes: int) -> None:
    for at in [0] if isinstance(width, int) else [0, width - lanes]:
        store(target + at, moved(plan, source + at, lanes, scale))


def move_block(
    plan: Copy, source: Pointer, target: Pointer, box: Pointer, scale: Value, shape: tuple[int, int], put: Any
) -> None:
    width, height, source_pitch, target_pitch = (box[field] for field in (WIDTH, HEIGHT, SOURCE_PITCH, TARGET_PITCH))
    wide, high = shape

    def tile(across: Value, down: Value) -> None:
        down, across = at_most(down, height - high), at_most(across, width - wide)  # the last tiles overlap
        first, corner = source + (across * source_pitch + down), target + (down * target_pitch + across)
        rows = [load(first + row * source_pitch, high, source.element) for row in range(wide)]
        for row, values in enumerate(transpose(rows, partial(as_stored, plan, scale), target.element)):
            put(corner + row * target_pitch, values)

    repeat(0, width, wide, lambda across: repeat(0, height, high, partial(tile, across)))


@traced
def move_units(
    plan: Copy, box: Pointer, source: Value, target: Value, loop: Pointer, count: Value, scale: Value
) -> None:
    """`count` rows or blocks, along the box's innermost loop."""
    width, source_step, target_step = box[WIDTH], loop[1], loop[2]

    def each(move: Callable[..., None], extent: Any = width, **how: Any) -> Callable[[], None]:
        def unit(number: Value) -> None:
            ends = (
                pointer_to(source + number * source_step, plan.source_type),
                pointer_to(target + number * target_step, plan.target_type),
            )
            move(plan, *ends, extent, scale, **how)

        return lambda: repeat(0, count, 1, unit, unroll=4 if how.get("lanes", 8) < 8 else 1)

    def short(form: int) -> None:
        if form < form_count(plan.target_type, plan.converts):
            lanes = 1 << form
            branch(width == lanes, each(move_short_row, lanes, lanes=lanes), each(move_short_row, lanes=lanes))

    shapes = TILES[Pointer(None, plan.target_type).size]
    others = [
        each(move_long_row),
        each(stream_row if plan.streams else move_huge_row),
        *(each(move_block, box, shape=shape, put=store) for shape in shapes),
    ]
    if plan.streams:
        others.append(each(move_block, box, shape=shapes[-1], put=stream))
    switch(box[FORM], [*(partial(short, form) for form in range(LONG)), *others])


def form_count(target_type: str, converts: bool) -> int:
    """Of short rows."""
    return 4 if converts else (CACHE_LINE // Pointer(None, target_type).size).bit_length()


def copy_kernel(plan: Copy, task: int, _: int) -> None:
    turns = stack("s64", MOST_LOOPS)
    first_slab, end_slab = share(plan.slabs, task, plan.tasks)
    for slab in range(first_slab, end_slab):
        for number in range(plan.box_count):
            box = plan.boxes + number * RECORD
            loops, source, target = plan.loops + box[LOOPS], box[SOURCE], box[TARGET]
            rest = slab * box[UNITS] // plan.slabs
            left = (slab + 1) * box[UNITS] // plan.slabs - rest
            for depth in range(box[DEPTH] if left else 0):
                loop = loops + 3 * depth
                turns[depth], rest = rest % loop[0], rest // loop[0]
                source, target = source + turns[depth] * loop[1], target + turns[depth] * loop[2]
            while left:
                count = min(left, loops[0] - turns[0])
                move_units(plan, box, source, target, loops, count, plan.scales[number])
                left, depth, loop = left - count, 0, loops
                while left and turns[depth] + count == loop[0]:  # carry, as an odometer does
                    source, target = source - turns[depth] * loop[1], target - turns[depth] * loop[2]
                    turns[depth], depth, loop, count = 0, depth + 1, loop + 3, 1
                turns[depth] += count
                source, target = source + count * loop[1], target + count * loop[2]
    if plan.streams:
        finish_streams()
