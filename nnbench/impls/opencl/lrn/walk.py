"""Launches walk.cl: LRN across channels, in one pass."""

import math
from pathlib import Path

from nnbench.impls.opencl.indexing import Indexing, ceil_div, divisor, real_terms
from nnbench.impls.opencl.lrn.task import Task
from nnbench.tensors.layout import Layout
from nnbench.tensors.types import TYPES

LONGEST_REACH = 4  # a window is compiled in, and may not span more than a neighbouring vector


def launch_walk(task: Task, layout: Layout) -> bool:
    """False, with nothing launched, for other windows and for blocks that are not whole vectors."""
    problem, call = task.problem, task.call
    terms = [term for term in real_terms(layout) if term.axis == 1]
    if problem.alg != "across" or max(problem.reach) > LONGEST_REACH or len(terms) > 2:
        return False
    channels, size = layout.padded_dims[1], TYPES[problem.dt].size
    stride = terms[0].stride if terms else layout.size
    block = terms[1].extent if len(terms) == 2 else 1
    if block > 1 and (terms[1].stride > 1 or block not in (4, 8, 16, 32, 64)):
        return False
    along = block > 1 or (stride == 1 and channels >= 8)
    knobs = call.device.knobs("lrn_walk", size=size, along=along, backward=problem.backward)
    serial, width = knobs["GROUP"] == 1, knobs["WIDTH"]

    if not along:
        width = (width if stride >= width else 1) if serial else math.gcd(width, stride)
        ragged, parts, steps, columns = False, 1, channels, ceil_div(stride, width)
        line, step, column_step = channels * stride, stride, width
    elif block > 1:
        width = min(width, block)
        ragged, parts, steps, columns = False, block // width, channels // width, stride // block
        line, step, column_step = terms[0].extent * stride, stride, block
    else:  # rows that are not whole vectors are walked as one long row
        ragged, parts, columns, step, column_step = channels % width > 0, 1, 1, width, 0
        line = layout.size if ragged else channels
        steps = ceil_div(line, width)

    lines = layout.size // line
    fixed = along and not serial
    wanted = knobs["ITEMS_PER_UNIT"] * call.device.handle.max_compute_units
    chunks = min(ceil_div(wanted, lines * columns), steps // knobs["SHORTEST"])
    length = 1 if fixed else ceil_div(steps, max(chunks, ceil_div(steps, knobs["LONGEST"])))
    abreast = parts if fixed else 1
    chunks = ceil_div(steps, length * abreast)
    items = lines * chunks * columns * abreast
    together = knobs["TOGETHER"] if serial else 1
    indexing = Indexing(layout.size)
    defines = {"SRC": problem.dt, "BACKWARD": problem.backward, "BELOW": problem.reach[0], "ABOVE": problem.reach[1]}
    defines |= {"GROUP": knobs["GROUP"], "WIDTH": width, "ALONG": along, "RAGGED": ragged, "PARTS": parts}
    defines |= {"BATCH": knobs["BATCH"], "TOGETHER": together, **indexing.defines}
    walk = (layout.size, items, problem.ic, line, steps, step, column_step, length)
    call.launch(
        call.device.program(Path(__file__).with_suffix(".cl"), defines),
        "walk",
        (ceil_div(items, together),),
        (knobs["GROUP"],),
        task.buffers[0],
        *task.buffers[-2:],
        task.formula,
        indexing.struct(walk, divisor(columns), divisor(chunks), divisor(channels)),
    )
    return True
