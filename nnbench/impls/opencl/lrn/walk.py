"""Launches walk.cl: LRN in one pass."""

import math
from pathlib import Path
from typing import NamedTuple

from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import WARP, Indexing, divisor, power_of_two_from
from nnbench.impls.opencl.knobs import Facts, Values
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
    along: bool = False
    ragged: bool = False
    apart: int = 1  # the lanes of a vector
    moated_row: int = 1  # in beside.cl: a row's pixels and the zeros after them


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
    line, steps = outer.extent * stride, outer.extent * parts
    return Route(block // parts, line, steps, stride, stride // block, block, parts, along=True)


def through_channels(channels: int, size: int, width: int) -> Route:
    """Rows that are not whole vectors are walked as one long row."""
    width = min(width, 8) if channels < width or channels % width == 8 else width
    line = size if channels % width else channels
    return Route(width, line, ceil_div(line, width), width, along=True, ragged=channels % width > 0)


def across_channels(task: Task, layout: Layout, facts: Facts) -> tuple[Route, Values] | None:
    outer, *inner = (term for term in layout.terms if term.axis == 1)
    block, channels, reach = outer.divisor, layout.padded_dims[1], max(task.problem.reach)
    if block > 1 and not (block in BLOCKS and block >= reach and (inner[0].extent, inner[0].stride) == (block, 1)):
        return None
    order = "blocks" if block > 1 else "channels" if outer.stride == 1 and channels >= 8 else "pixels"
    facts = facts | {"order": order, "channels": channels, "stride": outer.stride, "odd": outer.stride % 2}
    knobs = task.call.device.knobs("lrn_walk", **facts)
    knobs["GROUP"] = fitted_group(task.call.device, knobs["GROUP"])
    along = max(knobs["WIDTH"], 4 if reach <= 4 else 8)
    if order == "pixels":
        return through_pixels(outer, knobs), knobs
    return through_blocks(outer, along) if block > 1 else through_channels(channels, layout.size, along), knobs


def within_channel(task: Task, layout: Layout, facts: Facts) -> tuple[Route, Values] | None:
    terms = task.window_terms(layout)
    if not terms or len(terms) != 2 or terms[0].stride != terms[1].extent * terms[1].stride:
        return None
    rows, pixels = terms
    knobs = task.call.device.knobs("lrn_beside", stride=pixels.stride, **facts)
    width = math.gcd(knobs["WIDTH"], pixels.stride)
    # A smaller group takes fewer channels and as many pixels, or it would be mostly halo.
    group = fitted_group(task.call.device, knobs["GROUP"])
    knobs |= {"GROUP": group, "ACROSS": max(1, knobs["ACROSS"] * group // knobs["GROUP"])}
    across = min(knobs["ACROSS"], power_of_two_from(pixels.stride // width))
    halo = sum(task.problem.reach) if task.problem.backward else max(task.problem.reach)
    tile = knobs["GROUP"] // across - 2 * halo
    if knobs["GROUP"] == 1 or tile <= 0:
        return None
    columns, moated_row = ceil_div(pixels.stride, across * width), pixels.extent + max(task.problem.reach)
    route = Route(width, rows.extent * rows.stride, rows.extent, rows.stride, columns, pixels.stride)
    return route._replace(moated_row=moated_row), knobs | {"ACROSS": across, "TILE": tile}


def launch_walk(task: Task, layout: Layout) -> bool:
    """False, with nothing launched, where the window is too long, or runs through the layout in another way."""
    problem, call, beside = task.problem, task.call, task.problem.alg == "within"
    facts: Facts = {"elements": layout.size, "size": TYPES[problem.dt].size, "backward": problem.backward}
    facts["reach"] = reach = max(problem.reach)
    found = reach <= LONGEST_REACH and (within_channel if beside else across_channels)(task, layout, facts)
    if not found:
        return False
    route, knobs = found
    group, tile, channels = knobs["GROUP"], knobs["TILE"], layout.padded_dims[1]
    serial = group == 1
    length = ceil_div(route.steps, ceil_div(route.steps, knobs["LONGEST"]))
    abreast = 1 if serial else max(1, route.parts // length)
    chunks = ceil_div(route.steps, length * abreast)
    pixels = layout.size // route.line * route.columns * route.moated_row
    indexing = Indexing(layout.size, pixels)
    defines = {"SRC": problem.dt, "BACKWARD": problem.backward, "BELOW": problem.reach[0], "ABOVE": problem.reach[1]}
    defines |= {"ALONG": route.along, "RAGGED": route.ragged, "PADDED": channels > problem.ic and not beside}
    defines |= {"GROUP": group, "WIDTH": route.width, "PARTS": route.parts, "APART": route.apart, "TILE": tile}
    defines |= {"BESIDE": beside, "ACROSS": knobs.get("ACROSS", 1)}
    if serial:
        defines |= {"LENGTH": "shape.length", "PREFETCH": knobs["PREFETCH"]}
    else:
        defines |= {"LENGTH": length, "OVERLAPS": route.steps % (length * abreast) > 0, "WHOLE": length == route.steps}
    sizes = (layout.size, pixels, problem.ic, route.line, route.steps, route.step, route.column_step, length)
    call.launch(
        call.device.program(Path(__file__).with_suffix(".cl"), defines | indexing.defines),
        "walk",
        (ceil_div(pixels, tile) * chunks * (group if serial or beside else tile * abreast),),
        (group,),
        task.buffers[0],
        *task.buffers[-2:],
        task.formula,
        indexing.struct(sizes, *map(divisor, (abreast, route.columns, chunks, channels, route.moated_row))),
    )
    return True
