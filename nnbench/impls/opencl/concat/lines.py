"""Launches lines.cl, which is concat between any layouts.

Two loops on which every tensor has a constant stride are left to the kernel: one runs along the lines, and one over
batches. Everything else, blocks and padding included, is listed in a table of lines.
"""

import math
from pathlib import Path

import numpy as np
import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.copy import Copy, Source
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import SERIAL, WARP, divisor
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.layout import Layout, Term, ceil_div
from nnbench.tensors.loops import Loop, axis_terms, element_offsets, merge_loops

SOURCE = Path(__file__).with_suffix(".cl")
MOST_TILE_BYTES = 16 << 10  # OpenCL promises 32 KiB, of which the tile's padding takes some
BANK_BYTES = 4  # the padding after each line of a tile
FULL_LINE = 64  # elements, from which on a tile has little waste
LAUNCH_BYTES = 4 << 20  # are copied in about the time of a launch
LONG_LINE = 16  # elements that make a line worth its entry in the table
WIDE_STRIDE = 16  # elements; a loop with such a stride cannot help accesses to coalesce
PADDING = -1  # the source offset of a line that is padding in dst


def possible_loops(copy: Copy) -> tuple[Loop, ...]:
    """Returns the merged loops on which all strides are constant, from the innermost in dst.

    On a blocked axis, a loop steps by a period that is a multiple of every tensor's block. Its term has that period as
    its divisor, and the indices within a period are left to the table.
    """
    layouts = [*(source.layout for source in copy.sources), copy.layout]
    loops = []
    for axis, size in enumerate(copy.layout.dims):
        if axis == copy.axis and len(copy.sources) > 1:
            continue
        outer_terms = [axis_terms(layout, axis)[0] for layout in layouts]
        period = math.lcm(*(term.divisor for term in outer_terms))
        if size > period and size % period == 0:
            strides = tuple(period // term.divisor * term.stride for term in outer_terms)
            loops.append(Loop(size // period, strides, (Term(axis, period, size // period, strides[-1]),)))
    return merge_loops(sorted(loops, key=lambda loop: loop.target_stride))


def choose_loops(copy: Copy) -> tuple[Loop, Loop]:
    """Returns the loop along the lines, and that over batches."""

    def merit_as_line(loop: Loop) -> tuple[int, bool, int]:
        is_contiguous_somewhere = min(loop.strides) == 1
        return min(loop.extent, LONG_LINE), is_contiguous_somewhere, loop.extent

    loops = possible_loops(copy)
    no_loop = Loop(1, (0,) * (len(copy.sources) + 1))
    along = max(loops, key=merit_as_line, default=no_loop)
    wide = [loop for loop in loops if loop is not along and min(loop.strides) >= WIDE_STRIDE]
    return along, max(wide, key=lambda loop: loop.extent, default=no_loop)


def line_table(copy: Copy, along: Loop, batch: Loop) -> tuple[Array, Array]:
    """Returns the rows of struct Line, and the number of each one's source. Padding has the number after the last."""
    periods = {term.axis: term.divisor for term in along.terms + batch.terms}

    def listed_shape(dims: tuple[int, ...]) -> list[int]:
        return [periods.get(axis, size) for axis, size in enumerate(dims)]

    dst = element_offsets(copy.layout, listed_shape(copy.layout.padded_dims))
    src = np.full_like(dst, PADDING)
    owners = np.full_like(dst, len(copy.sources))
    for number, (source, position) in enumerate(zip(copy.sources, copy.positions, strict=True)):
        shape = listed_shape(source.layout.dims)
        region = [slice(size) for size in shape]
        region[copy.axis] = slice(position, position + shape[copy.axis])
        src[*region] = source.start + element_offsets(source.layout, shape)
        owners[*region] = number

    # Neighbouring lines should be adjacent in memory on the side that is strided along them.
    order = np.argsort(src if along.target_stride == 1 else dst, axis=None)
    owners = owners.ravel()[order]
    strides = np.array([*along.strides[:-1], 0])[owners]
    batch_strides = np.array([*batch.strides[:-1], 0])[owners]
    return np.stack([src.ravel()[order], strides, batch_strides, dst.ravel()[order]], axis=1), owners


def useful_length(copy: Copy) -> int:
    """Rates the copy's lines by their length. Lines that are contiguous on neither side are worth nothing."""
    along, _ = choose_loops(copy)
    return min(along.extent, FULL_LINE) if min(along.strides) == 1 else 0


def fit_tile(device: ClDevice, knobs: Values, element_size: int) -> None:
    """Shrinks the group form's knobs to the device's limits."""
    if knobs["LINES"] * knobs["SPAN"] * element_size > MOST_TILE_BYTES:
        raise Unsupported("the tile does not fit in local memory")
    knobs["GROUP"] = fitted_group(device, knobs["GROUP"])
    knobs["LINES"] = min(knobs["LINES"], knobs["GROUP"])
    while knobs["LINES"] * (knobs["SPAN"] * element_size + BANK_BYTES) > device.local_bytes:
        knobs["SPAN"] //= 2


def launch_lines(call: ClCall, copy: Copy, *variant: str) -> None:
    along, batch = choose_loops(copy)
    table, owners = line_table(copy, along, batch)
    knobs = call.device.knobs(
        "concat_lines",
        size=copy.element_size,
        lines=len(table),
        multiple=math.gcd(len(table), WARP),
        across=along.target_stride != 1,
        elements=copy.layout.size,
        length=along.extent,
    )
    serial_arguments = []
    if knobs["GROUP"] == SERIAL:
        serial_arguments.append(call.constant(np.zeros(knobs["LINES"], DTYPES[copy.sdt])))
    else:
        fit_tile(call.device, knobs, copy.element_size)

    tiles_across = ceil_div(len(table), knobs["LINES"])
    tiles_along = ceil_div(along.extent, knobs["SPAN"])
    indexing = copy.indexing
    shape = indexing.struct(
        len(table), along.extent, along.target_stride, batch.target_stride, divisor(tiles_across), divisor(tiles_along)
    )
    call.name_kernel(knobs["GROUP"], "concat_lines", *variant)
    call.launch(
        call.device.program(SOURCE, copy.defines | knobs),
        "copy_lines",
        (tiles_across * tiles_along * batch.extent * knobs["GROUP"],),
        (knobs["GROUP"],),
        copy.src,
        copy.dst,
        call.constant(indexing.table(table)),
        call.constant(np.append(copy.scales, np.float32(1))[owners]),
        shape,
        *serial_arguments,
    )


def copy_lines(call: ClCall, copy: Copy) -> None:
    """Lines can run along the joined axis only source by source. Large sources are worth a launch each for that."""
    are_large = copy.layout.size * copy.element_size >= len(copy.sources) * LAUNCH_BYTES
    separate = copy.split_by_source() if are_large else []
    if separate and min(map(useful_length, separate)) > 2 * useful_length(copy):
        for each in separate:
            launch_lines(call, each, "by_source")
    else:
        launch_lines(call, copy)


def reorder(call: ClCall, type: str, src: cl.Buffer, old: Layout, dst: cl.Buffer, new: Layout) -> None:
    """Gives a tensor another layout. Its old padding is not read, and its new padding becomes zero."""
    copy_lines(call, Copy(src, type, [Source(old)], dst, type, new))
