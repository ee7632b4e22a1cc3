"""Gives boxes the shapes that the copy kernel moves fastest, and makes a step of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nnbench.impls.numba.boxes import Box, Loop, cut, padding_boxes
from nnbench.impls.numba.kernel import Step, bind, table, zeros
from nnbench.impls.numba.moves import HUGE, LONG, TILES, TRANSPOSED, UNITS, Copy, copy_kernel, form_count
from nnbench.impls.numba.simd.host import CACHE_LINE, LAST_CACHE
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import task_count
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, ceil_div

SLAB = 32 << 10  # bytes of the target
STREAMED_ROW, HUGE_ROW, LONGEST_ROW = 256, 2 << 10, 128 << 10  # bytes
SMALLEST_TILE = 4
FEW_ELEMENTS = 32  # for one run of the innermost loops
BLOCK = 256  # the longest side of a transposed block
ZEROS = zeros(2 * LONGEST_ROW, "u8")
RAW = {1: "u8", 2: "s16", 4: "s32"}


class Part(NamedTuple):
    source: Pointer
    boxes: Sequence[Box]
    scale: float = 1.0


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


def zero_padding(layout: Layout, type: str) -> Part:
    return Part(Pointer(ZEROS.code, type), list(padding_boxes(layout)))
