"""Concat between any layouts, as a table of lines.

Two dimensions on which every tensor has a constant stride become loops: one along the lines, one over batches.
Everything else, blocks and padding included, is enumerated in the table.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.copy import Copy, Part
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import divisor
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.layout import Layout, ceil_div

MOST_TILE_BYTES = 16 << 10  # OpenCL promises 32 KiB, of which the tile's padding takes some
BANK_BYTES = 4  # the padding after each line of a tile
FULL_LINE = 64  # elements, from which on a tile has little waste
LAUNCH_BYTES = 4 << 20  # are copied in about the time of a launch
LONG = 16  # elements that make a line worth its entry, or a stride too wide to matter to coalescing


class Loop(NamedTuple):
    extent: int
    strides: Array  # in each part, and last in dst
    periods: dict[int, int]  # for each axis that it runs over, the size that is left to the table


def outermost_terms(layouts: list[Layout], axis: int) -> Array:
    """The divisors and the strides."""
    return np.array([next((t.divisor, t.stride) for t in layout.terms if t.axis == axis) for layout in layouts]).T


def possible_loops(copy: Copy) -> list[Loop]:
    """From the innermost in dst, and merged where every layout allows."""
    layouts, loops = [*(part.layout for part in copy.parts), copy.layout], []
    for axis, size in enumerate(copy.layout.dims):
        divisors, strides = outermost_terms(layouts, axis)
        period = int(np.lcm.reduce(divisors))
        if size > period and size % period == 0 and (axis != copy.axis or len(copy.parts) == 1):
            loops.append(Loop(size // period, period // divisors * strides, {axis: period}))
    merged: list[Loop] = []
    for loop in sorted(loops, key=lambda loop: loop.strides[-1]):
        if merged and (loop.strides == merged[-1].strides * merged[-1].extent).all():
            inner = merged.pop()
            loop = Loop(inner.extent * loop.extent, inner.strides, inner.periods | loop.periods)
        merged.append(loop)
    return merged


def choose_loops(copy: Copy) -> tuple[Loop, Loop]:
    """Along the lines, and over batches."""
    loops, idle = possible_loops(copy), Loop(1, np.zeros(len(copy.parts) + 1, np.int64), {})
    along = max(loops, key=lambda loop: (min(loop.extent, LONG), loop.strides.min() == 1, loop.extent), default=idle)
    wide = [loop for loop in loops if loop is not along and loop.strides.min() >= LONG]
    return along, max(wide, key=lambda loop: loop.extent, default=idle)


def addresses(layout: Layout, sizes: list[int]) -> Array:
    """Of the elements whose indices are below `sizes`."""
    indices = np.indices(sizes, np.int64, sparse=True)
    parts = (indices[t.axis] // t.divisor % t.extent * t.stride for t in layout.terms)
    return np.asarray(sum(parts, np.int64(layout.offset)))


def line_table(copy: Copy, along: Loop, batch: Loop) -> tuple[Array, Array]:
    """The rows of struct Line, and each one's part. They are in the order of the side that a line runs across."""
    periods = along.periods | batch.periods

    def left_of(dims: tuple[int, ...]) -> list[int]:
        return [periods.get(axis, size) for axis, size in enumerate(dims)]

    dst = addresses(copy.layout, left_of(copy.layout.padded_dims))
    src, owner = np.full_like(dst, -1), np.full_like(dst, len(copy.parts))
    for number, (part, position) in enumerate(zip(copy.parts, copy.positions, strict=True)):
        sizes = left_of(part.layout.dims)
        box = tuple(slice(position, position + n) if a == copy.axis else slice(n) for a, n in enumerate(sizes))
        src[box], owner[box] = part.start + addresses(part.layout, sizes), number
    order = np.argsort(src if along.strides[-1] == 1 else dst, axis=None)
    src, dst, owner = src.ravel()[order], dst.ravel()[order], owner.ravel()[order]
    steps, batch_steps = (np.append(loop.strides[:-1], 0)[owner] for loop in (along, batch))
    return np.stack([src, steps, batch_steps, dst], 1), owner


def useful_length(copy: Copy) -> int:
    """Of its lines, if they are contiguous on either side."""
    along, _ = choose_loops(copy)
    return min(along.extent, FULL_LINE) * int(along.strides.min() == 1)


def copy_lines(call: ClCall, copy: Copy) -> None:
    """Lines can run along the joined axis only part by part. Where no others are good, that is worth the launches."""
    large = copy.layout.size * copy.element_size >= len(copy.parts) * LAUNCH_BYTES
    copies = copy.by_part() if large else []
    better = copies and min(map(useful_length, copies)) > 2 * useful_length(copy)
    for each in copies if better else [copy]:
        launch_lines(call, each)


def launch_lines(call: ClCall, copy: Copy) -> None:
    along, batch = choose_loops(copy)
    table, owners = line_table(copy, along, batch)
    facts = {"lines": len(table), "multiple": math.gcd(len(table), 32), "across": bool(along.strides[-1] != 1)}
    facts |= {"elements": copy.layout.size, "length": along.extent}
    knobs = call.device.knobs("concat_lines", size=copy.element_size, **facts)
    if knobs["GROUP"] > 1 and knobs["LINES"] * knobs["SPAN"] * copy.element_size > MOST_TILE_BYTES:
        raise Unsupported("the tile does not fit in local memory")
    if knobs["GROUP"] > 1:
        knobs["GROUP"] = fitted_group(call.device, knobs["GROUP"])
        knobs["LINES"] = min(knobs["LINES"], knobs["GROUP"])
        while knobs["LINES"] * (knobs["SPAN"] * copy.element_size + BANK_BYTES) > call.device.local_bytes:
            knobs["SPAN"] //= 2
    across, spans = ceil_div(len(table), knobs["LINES"]), ceil_div(along.extent, knobs["SPAN"])
    zeros = [call.constant(np.zeros(knobs["LINES"], DTYPES[copy.sdt]))] if knobs["GROUP"] == 1 else []
    indexing, dst_steps = copy.indexing, (along.strides[-1], batch.strides[-1])
    call.launch(
        call.device.program(Path(__file__).with_suffix(".cl"), copy.defines | knobs),
        "copy_lines",
        (across * spans * batch.extent * knobs["GROUP"],),
        (knobs["GROUP"],),
        copy.src,
        copy.dst,
        call.constant(indexing.table(table)),
        call.constant(np.append(copy.scales, np.float32(1))[owners]),
        indexing.struct(len(table), along.extent, dst_steps, divisor(across), divisor(spans)),
        *zeros,
    )


def reorder(call: ClCall, type: str, src: cl.Buffer, old: Layout, dst: cl.Buffer, new: Layout) -> None:
    """Give a tensor another layout. Its old padding is not read, and its new padding is zero."""
    copy_lines(call, Copy(src, type, [Part(old)], dst, type, new))
