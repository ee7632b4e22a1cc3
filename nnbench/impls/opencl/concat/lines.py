"""Launches lines.cl, which is concat between any layouts."""

import math
from pathlib import Path

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.bundles import launch_bundles
from nnbench.impls.opencl.concat.copy import Copy, Source
from nnbench.impls.opencl.concat.table import Table, choose_loops, make_table, packed
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import SERIAL, WARP, divisor
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.arrays import DTYPES
from nnbench.tensors.layout import Layout, ceil_div
from nnbench.tensors.loops import axes_from_innermost, axis_terms
from nnbench.tensors.types import TYPES

SOURCE = Path(__file__).with_suffix(".cl")
MOST_TILE_BYTES = 16 << 10  # OpenCL promises 32 KiB, of which the tile's padding takes some
BANK_BYTES = 4  # the padding after each line of a tile
FULL_LINE = 64  # elements, from which on a tile has little waste
FEW_LINES = (2, 3, 4)  # as in lines.cl
INTERLEAVED_FROM = 16 << 10  # elements that are worth the time to compile a loop for such lines
SECTOR_BYTES = 32  # a GPU's cache reads a sector from memory again for each launch that writes a part of it


def useful_length(copy: Copy) -> int:
    """Rates the copy's lines by their length. Lines that are contiguous on neither side are worth nothing."""
    along, _ = choose_loops(copy)
    return min(along.extent, FULL_LINE) if min(along.strides) == 1 else 0


def fit_tile(device: ClDevice, knobs: Values, element_size: int) -> None:
    """Shrinks the group form's knobs to the device's limits."""
    knobs["SPAN"] = min(knobs["SPAN"], MOST_TILE_BYTES // (knobs["LINES"] * element_size))
    knobs["GROUP"] = fitted_group(device, knobs["GROUP"])
    knobs["LINES"] = min(knobs["LINES"], knobs["GROUP"])
    knobs["GROUP"] = min(knobs["GROUP"], knobs["LINES"] * knobs["SPAN"])  # each item needs an element
    while knobs["LINES"] * (knobs["SPAN"] * element_size + max(BANK_BYTES, element_size)) > device.local_bytes:
        knobs["SPAN"] //= 2


def can_move_words(copy: Copy, table: Table, knobs: Values) -> bool:
    """Tells whether the contiguous lines are whole, aligned words of short elements, and a tile has enough of them."""
    along, batch, lines, _ = table
    pack = BANK_BYTES // copy.element_size
    offsets, strides, batch_strides, dst_offsets = lines.T
    starts = [offsets[strides == 1], batch_strides[strides == 1], [along.extent]]
    if along.target_stride == 1:
        starts += [dst_offsets, [batch.target_stride]]
    fills_warps = knobs["SPAN"] >= pack * max(WARP, knobs["GROUP"] // knobs["LINES"])
    return pack > 1 and copy.copies_bits and fills_warps and not (np.concatenate(starts) % pack).any()


def launch_lines(call: ClCall, copy: Copy, *variant: str) -> None:
    copy, table = packed(copy, make_table(copy))
    if copy.pack > 1:
        variant = (*variant, "packed")
    if not launch_bundles(call, copy, table, *variant):
        launch_tiles(call, copy, table, *variant)


def launch_tiles(call: ClCall, copy: Copy, table: Table, *variant: str) -> None:
    along, batch, lines, scales = table
    knobs = call.device.knobs(
        "concat_lines",
        **copy.facts,
        lines=len(lines),
        multiple=math.gcd(len(lines), WARP),
        across=along.target_stride != 1,
        length=along.extent,
    )
    serial_arguments = []
    if knobs["GROUP"] == SERIAL:
        serial_arguments.append(call.constant(np.zeros(knobs["LINES"] * copy.pack, DTYPES[copy.sdt])))
        strides = set(along.strides) if copy.layout.size >= INTERLEAVED_FROM else set()
        knobs["INTERLEAVED_COUNTS"] = sum(1 << count for count in FEW_LINES if count in strides)
    else:
        fit_tile(call.device, knobs, copy.element_size)
        knobs["WORDS"] = can_move_words(copy, table, knobs)
        knobs["SRC_ALONG"] = 1 in along.strides[:-1]
        knobs["SRC_ACROSS"] = bool((table.src_strides != 1).any())
        knobs["DST_ALONG"] = along.target_stride == 1

    tiles_across = ceil_div(len(lines), knobs["LINES"])
    tiles_along = ceil_div(along.extent, knobs["SPAN"])
    indexing = copy.indexing
    shape = indexing.struct(
        len(lines), along.extent, along.target_stride, batch.target_stride, divisor(tiles_across), divisor(tiles_along)
    )
    call.name_kernel(knobs["GROUP"], "concat_lines", *variant, *["words"] * knobs.get("WORDS", 0))
    call.launch(
        call.device.program(SOURCE, copy.defines | knobs),
        "copy_lines",
        (tiles_across * tiles_along * batch.extent * knobs["GROUP"],),
        (knobs["GROUP"],),
        copy.src,
        copy.dst,
        call.constant(indexing.table(lines)),
        call.constant(scales),
        shape,
        *serial_arguments,
    )


def segment_bytes(copy: Copy) -> float:
    """Returns how many adjacent bytes of dst come from one source, on average."""
    joined = axis_terms(copy.layout, copy.axis)[0]
    return joined.extent * joined.stride * TYPES[copy.ddt].size / len(copy.sources)


def copy_lines(call: ClCall, copy: Copy) -> None:
    """Lines can run along the joined axis only source by source. Large transposes are worth a launch each for that."""
    least_elements = len(copy.sources) * call.device.knobs("concat_launches", **copy.facts)["SOURCE_ELEMENTS"]
    may_split = copy.layout.size >= least_elements and segment_bytes(copy) >= SECTOR_BYTES
    separate = copy.split_by_source() if may_split else []
    # A source with the same innermost axis as dst is copied well across the lines, whichever way they run.
    innermost = axes_from_innermost(copy.layout)[:1]
    transposing = [each for each in separate if axes_from_innermost(each.sources[0].layout)[:1] != innermost]
    gaining = [each for each in transposing if useful_length(each) > 2 * useful_length(copy)]
    if sum(each.sources[0].layout.size for each in gaining) >= least_elements:
        for each in separate:
            launch_lines(call, each, "by_source")
    else:
        launch_lines(call, copy)


def reorder(call: ClCall, type: str, src: cl.Buffer, old: Layout, dst: cl.Buffer, new: Layout) -> None:
    """Gives a tensor another layout. Its old padding is not read, and its new padding becomes zero."""
    copy_lines(call, Copy(src, type, [Source(old)], dst, type, new))
