"""Launches walk.cl: LRN across channels, in one pass."""

import math
from pathlib import Path
from typing import NamedTuple

from nnbench.impls.opencl.indexing import WARP, Indexing, divisor
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.lrn.task import Task
from nnbench.tensors.layout import Layout, Term, ceil_div
from nnbench.tensors.types import TYPES

LONGEST_REACH = 8  # a window is compiled in, and may not span more than a neighbouring vector
BLOCKS = (4, 8, 16, 32, 64)


class Route(NamedTuple):
    """The tensor is lines of columns, and a walk takes steps through one column. Distances are in elements."""

    width: int
    line: int
    steps: int
    step: int
    columns: int = 1
    column_step: int = 0
    parts: int = 1
    ragged: bool = False
    apart: int = 1  # the lanes of a vector


def through_pixels(channel: Term, knobs: Values) -> Route:
    stride, width, apart = channel.stride, knobs["WIDTH"], 1
    if knobs["GROUP"] == 1:
        width = next(n for n in (width, 8, 1) if n <= min(width, stride))
    elif 1 < knobs["SPREAD"] <= stride // WARP:
        width, apart = knobs["SPREAD"], WARP
    else:
        width = math.gcd(width, stride)
    columns = ceil_div(stride, apart * width) * apart
    return Route(width, channel.extent * stride, channel.extent, stride, columns, apart * width, apart=apart)


def through_blocks(outer: Term, width: int) -> Route:
    block, stride = outer.divisor, outer.stride
    parts = max(1, block // width)
    return Route(block // parts, outer.extent * stride, outer.extent * parts, stride, stride // block, block, parts)


def through_channels(channels: int, size: int, width: int) -> Route:
    """Rows that are not whole vectors are walked as one long row."""
    width = min(width, 8) if channels < width or channels % width == 8 else width
    line = size if channels % width else channels
    return Route(width, line, ceil_div(line, width), width, ragged=channels % width > 0)


def launch_walk(task: Task, layout: Layout) -> bool:
    """False, with nothing launched, for other windows and for blocks that are not whole vectors."""
    problem, call, reach = task.problem, task.call, max(task.problem.reach)
    outer, *inner = (term for term in layout.terms if term.axis == 1)
    block, channels = outer.divisor, layout.padded_dims[1]
    whole_vectors = block in BLOCKS and block >= reach and (inner[0].extent, inner[0].stride) == (block, 1)
    if problem.alg != "across" or reach > LONGEST_REACH or (block > 1 and not whole_vectors):
        return False
    order = "blocks" if block > 1 else "channels" if outer.stride == 1 and channels >= 8 else "pixels"
    facts = {"elements": layout.size, "size": TYPES[problem.dt].size, "reach": reach, "backward": problem.backward}
    knobs = call.device.knobs("lrn_walk", order=order, stride=outer.stride, odd=outer.stride % 2, **facts)
    group, tile, along = knobs["GROUP"], knobs["TILE"], max(knobs["WIDTH"], 4 if reach <= 4 else 8)
    serial = group == 1
    if order == "pixels":
        route = through_pixels(outer, knobs)
    else:
        route = through_blocks(outer, along) if block > 1 else through_channels(channels, layout.size, along)

    length = ceil_div(route.steps, ceil_div(route.steps, knobs["LONGEST"]))
    abreast = 1 if serial else max(1, route.parts // length)
    chunks, pixels = ceil_div(route.steps, length * abreast), layout.size // route.line * route.columns
    indexing = Indexing(layout.size)
    defines = {"SRC": problem.dt, "BACKWARD": problem.backward, "BELOW": problem.reach[0], "ABOVE": problem.reach[1]}
    defines |= {"ALONG": order != "pixels", "RAGGED": route.ragged, "PADDED": channels > problem.ic}
    defines |= {"GROUP": group, "WIDTH": route.width, "PARTS": route.parts, "APART": route.apart, "TILE": tile}
    if serial:
        defines |= {"LENGTH": "shape.length", "PREFETCH": knobs["PREFETCH"]}
    else:
        defines |= {"LENGTH": length, "OVERLAPS": route.steps % (length * abreast) > 0, "WHOLE": length == route.steps}
    sizes = (layout.size, pixels, problem.ic, route.line, route.steps, route.step, route.column_step, length)
    call.launch(
        call.device.program(Path(__file__).with_suffix(".cl"), defines | indexing.defines),
        "walk",
        (ceil_div(pixels, tile) * chunks * (1 if serial else tile * abreast),),
        (group,),
        task.buffers[0],
        *task.buffers[-2:],
        task.formula,
        indexing.struct(sizes, *map(divisor, (abreast, route.columns, chunks, channels))),
    )
    return True
