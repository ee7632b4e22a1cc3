"""The kernel that copies boxes, converting and scaling on the way if need be.

A box is rows that are contiguous on both sides, or blocks that are transposed in registers. All boxes advance
together in slabs, so that the parts of a cache line that different boxes fill meet in the cache.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.boxes import Box, Loop, cut, padding_boxes
from nnbench.impls.numba.kernel import Step, bind, table, zeros
from nnbench.impls.numba.simd.arithmetic import at_most
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.host import CACHE_LINE, LAST_CACHE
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
from nnbench.impls.numba.threads import task_count
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.tensor import Tensor

SLAB = 32 << 10  # bytes of the target
HUGE_ROW = 2 << 10  # bytes
STREAMED_ROW = 256
LONGEST_ROW = 128 << 10
SMALLEST_TILE = 4
# By the target's element size, the lanes along the target and along the source of what is transposed at once.
TILES = {
    1: ((4, 4), (8, 8), (16, 8), (32, 8), (32, 16)),
    2: ((4, 4), (8, 8), (16, 8), (32, 8)),
    4: ((4, 4), (8, 4), (16, 4)),
}
FEW_ELEMENTS = 32  # for one run of the innermost loops
MOST_LOOPS = 64  # of a box; all but a few have two turns or more
BLOCK = 256  # the longest side of a transposed block
ZEROS = zeros(2 * LONGEST_ROW, "u8")
RAW = {1: "u8", 2: "s16", 4: "s32"}
# A box's record. Rows have the length WIDTH. A block is WIDTH along the target by HEIGHT along the source.
SOURCE, TARGET, WIDTH, HEIGHT, SOURCE_PITCH, TARGET_PITCH, FORM, UNITS, LOOPS, DEPTH = range(10)
RECORD = 10
# The forms: rows that two moves of 2^FORM elements cover, then these, the other tiles, and the last tile streamed.
LONG, HUGE, TRANSPOSED = 7, 8, 9


class Part(NamedTuple):
    source: Pointer
    boxes: Sequence[Box]
    scale: float = 1.0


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

        return lambda: repeat(0, count, 1, unit)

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
    for slab in range(task * plan.slabs // plan.tasks, (task + 1) * plan.slabs // plan.tasks):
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


def with_long_inner_loop(box: Box, inner: int) -> list[Box]:
    """The loops after the `inner` ones follow the target, except that the first should have many turns."""
    outer = sorted(box.loops[inner:], key=lambda loop: loop.target) or [Loop(1, 0, 0)]
    enough = FEW_ELEMENTS // math.prod(loop.extent for loop in box.loops[:inner])
    if outer[0].extent >= enough:
        return [box._replace(loops=(*box.loops[:inner], *outer))]
    outer.insert(0, outer.pop(outer.index(max(outer, key=lambda loop: min(loop.extent, enough)))))
    return cut(box._replace(loops=(*box.loops[:inner], *outer)), inner, BLOCK)


def shaped(box: Box, longest: int) -> Iterator[tuple[Box, bool]]:
    """Boxes whose first loop is a row, or whose first two are a block to transpose; and which it is."""
    loops = list(box.loops)
    along_target = loops[0] if loops and loops[0].target == 1 else None
    along_source = next((loop for loop in loops if loop.source == 1), None)
    if along_target and along_target.source in (0, 1):  # a source that stands still is ZEROS
        yield from ((piece, False) for piece in cut(box, 0, longest))
    elif along_target and along_source and min(along_target.extent, along_source.extent) >= SMALLEST_TILE:
        loops.remove(along_source)
        block = box._replace(loops=(along_target, along_source, *loops[1:]))
        yield from ((piece, True) for strip in cut(block, 0, BLOCK) for piece in cut(strip, 1, BLOCK))
    else:
        yield box._replace(loops=(Loop(1, 1, 1), *loops)), False


def row_form(row: Loop, target: Pointer, converts: bool, streams: bool) -> int:
    if (short := row.extent.bit_length() - 1) < form_count(target.element, converts):
        return short
    return HUGE if not converts and row.extent * target.size >= (STREAMED_ROW if streams else HUGE_ROW) else LONG


def block_form(box: Box, size: int, streams: bool) -> int:
    row, column, *_ = box.loops
    best = max(n for n, (wide, high) in enumerate(TILES[size]) if wide <= row.extent and high <= column.extent)
    whole_lines = math.gcd(box.target, row.extent, *(loop.target for loop in box.loops[1:])) * size % CACHE_LINE == 0
    return TRANSPOSED + best + (streams and whole_lines and TILES[size][best][0] * size == CACHE_LINE)


def is_streamed(target: Array) -> bool:
    """Where a copy is well beyond the last cache, the stores pass it by, which saves reading what they overwrite."""
    return 2 * target.nbytes > 1.5 * LAST_CACHE


def copy_step(parts: Iterable[Part], target: Pointer, converts: bool = False) -> list[Step]:
    """Unless it converts, it copies bits. All sources have one type."""
    records, loop_words, scales, size, parts = [], [0], [], target.size, list(parts)
    start = target.code.ctypes.data
    streams = not converts and is_streamed(target.code)
    longest, written = min(max(target.code.nbytes // 32, SLAB // 2), LONGEST_ROW) // size, 0
    for source, boxes, scale in parts:
        origin = source.code.ctypes.data
        shapes = (piece for whole in boxes for piece in shaped(whole, longest))
        for box, transposed in ((box, flag) for shape, flag in shapes for box in with_long_inner_loop(shape, 1 + flag)):
            row, *outer = box.loops
            column = outer.pop(0) if transposed else Loop(1, 0, 0)
            form = block_form(box, size, streams) if transposed else row_form(row, target, converts, streams)
            units = math.prod(loop.extent for loop in outer)
            ends = origin + box.source * source.size, start + box.target * size
            records.append(
                (*ends, row.extent, column.extent, row.source, column.target, form, units, len(loop_words), len(outer))
            )
            loop_words += [n for loop in outer for n in (loop.extent, loop.source * source.size, loop.target * size)]
            scales.append(scale)
            written += units * row.extent * column.extent * size
    if not records:
        return []
    slabs = min(ceil_div(written, max(SLAB, 1024 * len(records))), max(record[UNITS] for record in records))
    tasks = task_count(2 * written, slabs)
    types = (parts[0].source.element, target.element) if converts else (RAW[size],) * 2
    plan = Copy(
        table(records), table(loop_words), table(scales, "f32"), len(records), slabs, tasks, *types, converts, streams
    )
    return [bind(copy_kernel, plan, tasks)._replace(plan=(plan, parts, target))]


def zero_padding(tensor: Tensor) -> Part:
    return Part(Pointer(ZEROS.code, tensor.type), list(padding_boxes(tensor.layout)))
