"""Launches walk.cl, which is LRN in one pass. That file explains columns, steps and walks."""

import math
from pathlib import Path
from typing import NamedTuple

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import SERIAL, WARP, Indexing, divisor
from nnbench.impls.opencl.knobs import Facts, Values
from nnbench.impls.opencl.lrn.operands import Operands
from nnbench.tensors.layout import Term, ceil_div, next_power_of_two
from nnbench.tensors.loops import axis_terms
from nnbench.tensors.types import TYPES

SOURCE = Path(__file__).with_suffix(".cl")
CHANNEL_AXIS = 1
LONGEST_REACH = 8  # a window is compiled in, and may not reach beyond a neighbouring vector
BLOCK_SIZES = (4, 8, 16, 32, 64)
NARROWEST_CHANNEL_VECTOR = 4  # lanes that window.cl can shift
MASK_BITS = 31  # that window.cl uses
SHORT_COLUMN = 6  # steps, which the serial form unrolls
UNROLLED_FROM = 1 << 14  # elements that are worth the time to compile that
HALF_WIDTH = 8  # lanes of the vectors that stand in where those of 16 do not fit


class Columns(NamedTuple):
    """How the tensor is cut into columns. walk.cl explains the fields. Strides count elements."""

    variant: str  # for the record
    width: int
    outer_stride: int
    steps: int
    step_stride: int
    inner_columns: int = 1
    column_stride: int = 0
    vectors_per_block: int = 1
    channel_lanes: bool = False
    ragged: bool = False
    lane_stride: int = 1
    row_with_gap: int = 1


def columns_of_pixels(channel: Term, knobs: Values) -> Columns:
    """For layouts such as nchw, a vector holds pixels and a step is a channel."""
    pixels = channel.stride
    lane_stride = 1
    if knobs["GROUP"] == SERIAL:
        width = next(n for n in (knobs["WIDTH"], HALF_WIDTH, 1) if n <= min(knobs["WIDTH"], pixels))
    elif 1 < knobs["SPREAD"] <= pixels // WARP:
        width = knobs["SPREAD"]
        lane_stride = WARP
    else:
        width = math.gcd(knobs["WIDTH"], pixels)
    return Columns(
        "spread" if lane_stride > 1 else "pixels",
        width,
        outer_stride=channel.extent * pixels,
        steps=channel.extent,
        step_stride=pixels,
        inner_columns=ceil_div(pixels, lane_stride * width) * lane_stride,
        column_stride=lane_stride * width,
        lane_stride=lane_stride,
    )


def columns_of_blocks(blocks: Term, widest: int) -> Columns:
    """For layouts such as nChw16c, a column is one pixel's blocks of channels."""
    block = blocks.divisor
    vectors_per_block = max(1, block // widest)
    return Columns(
        "blocks",
        width=block // vectors_per_block,
        outer_stride=blocks.extent * blocks.stride,
        steps=blocks.extent * vectors_per_block,
        step_stride=blocks.stride,
        inner_columns=blocks.stride // block,
        column_stride=block,
        vectors_per_block=vectors_per_block,
        channel_lanes=True,
    )


def columns_of_channels(channels: int, size: int, width: int) -> Columns:
    """For layouts such as nhwc, a column is one pixel's channels. If those are ragged, it is the whole tensor."""
    if channels % width == HALF_WIDTH:
        width = HALF_WIDTH
    ragged = channels % width > 0
    length = size if ragged else channels
    return Columns(
        "ragged" if ragged else "channels",
        width,
        outer_stride=length,
        steps=ceil_div(length, width),
        step_stride=width,
        channel_lanes=True,
        ragged=ragged,
    )


def across_channels(device: ClDevice, operands: Operands, facts: Facts) -> tuple[Columns, Values] | None:
    layout = operands.layout
    outer, *inner = axis_terms(layout, CHANNEL_AXIS)
    block = outer.divisor
    channels = layout.padded_dims[CHANNEL_AXIS]
    reach = max(operands.problem.reach)
    if block > 1:
        is_innermost = inner[0].extent == block and inner[0].stride == 1
        if block not in BLOCK_SIZES or block < reach or not is_innermost:
            return None
        order = "blocks"
    elif outer.stride == 1:
        order = "channels"
    else:
        order = "pixels"

    facts = facts | {"order": order, "channels": channels, "multiple": math.gcd(channels, HALF_WIDTH)}
    knobs = device.knobs("lrn_walk", **facts, stride=outer.stride, odd=outer.stride % 2)
    knobs["GROUP"] = fitted_group(device, knobs["GROUP"])
    if order == "pixels":
        return columns_of_pixels(outer, knobs), knobs
    width = max(knobs["WIDTH"], NARROWEST_CHANNEL_VECTOR, next_power_of_two(reach))
    if order == "blocks":
        return columns_of_blocks(outer, width), knobs
    return columns_of_channels(channels, layout.size, width), knobs


def within_channel(device: ClDevice, operands: Operands, facts: Facts) -> tuple[Columns, Values] | None:
    """A step is a row of the plane, and a vector holds channels of one pixel. See beside.cl."""
    problem = operands.problem
    terms = operands.window_terms()
    if not terms or len(terms) != 2:
        return None
    rows, pixels = terms
    if rows.stride != pixels.extent * pixels.stride:
        return None

    knobs = device.knobs("lrn_beside", stride=pixels.stride, multiple=math.gcd(pixels.stride, HALF_WIDTH), **facts)
    group = fitted_group(device, knobs["GROUP"])
    width = math.gcd(knobs["WIDTH"], pixels.stride)
    # A smaller group takes fewer channels and as many pixels, or it would be mostly halo.
    across = max(1, knobs["ACROSS"] * group // knobs["GROUP"])
    across = min(across, next_power_of_two(pixels.stride // width))
    halo = sum(problem.reach) if problem.backward else max(problem.reach)
    while across > 1 and group // across <= 2 * halo:
        across //= 2
    tile = group // across - 2 * halo
    if group == SERIAL or tile <= 0:
        return None
    columns = Columns(
        "planes",
        width,
        outer_stride=rows.extent * rows.stride,
        steps=rows.extent,
        step_stride=rows.stride,
        inner_columns=ceil_div(pixels.stride, across * width),
        column_stride=pixels.stride,
        row_with_gap=pixels.extent + max(problem.reach),
    )
    return columns, knobs | {"GROUP": group, "ACROSS": across, "TILE": tile}


def launch_columns(call: ClCall, operands: Operands, columns: Columns, knobs: Values) -> None:
    problem, layout, buffers = operands
    is_within = problem.alg == "within"
    group = knobs["GROUP"]
    padded_channels = layout.padded_dims[CHANNEL_AXIS]

    walks = ceil_div(columns.steps, knobs["LONGEST"])
    length = ceil_div(columns.steps, walks)
    walks_per_block = 1 if group == SERIAL else max(1, columns.vectors_per_block // length)
    chunks = ceil_div(columns.steps, length * walks_per_block)
    column_count = layout.size // columns.outer_stride * columns.inner_columns * columns.row_with_gap
    items_per_tile = group if group == SERIAL or is_within else knobs["TILE"] * walks_per_block
    items = ceil_div(column_count, knobs["TILE"]) * chunks * items_per_tile

    defines: dict[str, object] = {
        "SRC": problem.dt,
        "BACKWARD": problem.backward,
        "BELOW": problem.reach[0],
        "ABOVE": problem.reach[1],
        "CHANNEL_LANES": columns.channel_lanes,
        "RAGGED": columns.ragged,
        "PADDED": padded_channels > problem.ic and not is_within,
        "GROUP": group,
        "WIDTH": columns.width,
        "VECTORS_PER_BLOCK": columns.vectors_per_block,
        "LANE_STRIDE": columns.lane_stride,
        "TILE": knobs["TILE"],
        "WITHIN_CHANNEL": is_within,
        "ACROSS": knobs.get("ACROSS", 1),
    }
    if group == SERIAL:
        is_unrolled = walks == 1 and length <= SHORT_COLUMN and layout.size >= UNROLLED_FROM
        defines["LENGTH"] = length if is_unrolled else "shape.length"
        defines["ONE_WALK"] = is_unrolled
        defines["PREFETCH"] = knobs["PREFETCH"]
    else:
        defines["LENGTH"] = length
        defines["LAST_OVERLAPS"] = columns.steps % (length * walks_per_block) > 0
        defines["ONE_WALK"] = length == columns.steps
        defines["WRITE_ONCE"] = knobs.get("WRITE_ONCE", 0)

    indexing = Indexing(layout.size, column_count)
    shape = indexing.struct(
        layout.size,
        column_count,
        problem.ic,
        sum(1 << lane for lane in range(0, MASK_BITS, padded_channels)),
        columns.outer_stride,
        columns.steps,
        columns.step_stride,
        columns.column_stride,
        length,
        divisor(walks_per_block),
        divisor(columns.inner_columns),
        divisor(chunks),
        divisor(padded_channels),
        divisor(columns.row_with_gap),
    )
    program = call.device.program(SOURCE, defines | indexing.defines)
    call.name_kernel(group, "lrn_beside" if is_within else "lrn_walk", columns.variant)
    diff_dst = buffers[-2]  # in the forward pass this is src again, and is not read
    call.launch(program, "walk", (items,), (group,), buffers[0], diff_dst, buffers[-1], operands.formula(), shape)


def launch_walk(call: ClCall, operands: Operands) -> bool:
    """Returns False, with nothing launched, if the window is too long, or runs through the layout in another way."""
    problem = operands.problem
    reach = max(problem.reach)
    if reach > LONGEST_REACH:
        return False
    facts: Facts = {
        "elements": operands.layout.size,
        "size": TYPES[problem.dt].size,
        "moved": sum(spec.stored_bytes for spec in problem.tensors.values()),
        "backward": problem.backward,
        "reach": reach,
    }
    plan = within_channel if problem.alg == "within" else across_channels
    found = plan(call.device, operands, facts)
    if found:
        launch_columns(call, operands, *found)
    return found is not None
