"""Launches walk.cl: LRN across channels, in one pass."""

import math
from pathlib import Path

from nnbench.impls.opencl.indexing import Indexing, ceil_div, divisor, real_terms
from nnbench.impls.opencl.lrn.task import Task
from nnbench.tensors.layout import Layout
from nnbench.tensors.types import TYPES

LONGEST_REACH = 8  # a window is compiled in, and may not span more than a neighbouring vector
BLOCKS = (4, 8, 16, 32, 64)


def launch_walk(task: Task, layout: Layout) -> bool:
    """False, with nothing launched, for other windows and for blocks that are not whole vectors."""
    problem, call = task.problem, task.call
    outer, *blocks = (term for term in layout.terms if term.axis == 1)
    blocks = [term for term in blocks if term in real_terms(layout)]
    block, channels, stride = math.prod(term.extent for term in blocks), layout.padded_dims[1], outer.stride
    followed = not blocks or (len(blocks) == 1 and blocks[0].stride == 1 and block in BLOCKS)
    if (
        problem.alg != "across"
        or max(problem.reach) > min(LONGEST_REACH, block if blocks else math.inf)
        or not followed
    ):
        return False
    order = "blocks" if blocks else "channels" if stride == 1 and channels >= 8 else "pixels"
    size = TYPES[problem.dt].size
    knobs = call.device.knobs("lrn_walk", elements=layout.size, size=size, order=order, backward=problem.backward)
    serial, width, tile = knobs["GROUP"] == 1, knobs["WIDTH"], knobs["TILE"]

    narrowest = 4 if max(problem.reach) <= 4 else 8  # a vector of channels
    line, ragged, parts = outer.extent * stride, False, 1
    if order == "pixels":
        width = next(n for n in (width, 8, 1) if n <= min(width, stride)) if serial else math.gcd(width, stride)
        steps, step, columns, column_step = channels, stride, ceil_div(stride, width), width
    elif order == "blocks":
        width = min(max(narrowest, width), block)
        parts, steps, step, columns, column_step = block // width, channels // width, stride, stride // block, block
    else:  # rows that are not whole vectors are walked as one long row
        width = max(narrowest, min(width, 8) if channels < width or channels % width == 8 else width)
        ragged = channels % width > 0
        line = layout.size if ragged else line
        steps, step, columns, column_step = ceil_div(line, width), width, 1, 0

    length = ceil_div(steps, ceil_div(steps, knobs["LONGEST"]))
    abreast = 1 if serial else max(1, parts // length)
    chunks, pixels = ceil_div(steps, length * abreast), layout.size // line * columns
    indexing = Indexing(layout.size)
    defines = {"SRC": problem.dt, "BACKWARD": problem.backward, "BELOW": problem.reach[0], "ABOVE": problem.reach[1]}
    defines |= {"ALONG": order != "pixels", "RAGGED": ragged, "PADDED": channels > problem.ic, "PARTS": parts}
    defines |= {"GROUP": knobs["GROUP"], "WIDTH": width, "TILE": tile, "LENGTH": "shape.length" if serial else length}
    defines |= {
        "PREFETCH": knobs.get("PREFETCH", 0),
        "OVERLAPS": not serial and steps % (length * abreast) > 0,
    }
    walk = (layout.size, pixels, problem.ic, line, steps, step, column_step, length)
    call.launch(
        call.device.program(Path(__file__).with_suffix(".cl"), defines | indexing.defines),
        "walk",
        (ceil_div(pixels, tile) * chunks * (1 if serial else tile * abreast),),
        (knobs["GROUP"],),
        task.buffers[0],
        *task.buffers[-2:],
        task.formula,
        indexing.struct(walk, *map(divisor, (abreast, columns, chunks, channels))),
    )
    return True
