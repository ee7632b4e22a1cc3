"""Launches box.cl: LRN with a window of any size on up to three axes."""

import math
from pathlib import Path

import pyopencl as cl

from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import Indexing, divisor
from nnbench.impls.opencl.lrn.task import Task
from nnbench.tensors.layout import Layout, Term, ceil_div

NARROWEST = 8  # elements in a row; neighbouring items take neighbouring ones


def launch_box(task: Task, layout: Layout) -> bool:
    """False, with nothing launched, where an axis of the window is blocked or padded."""
    problem, call = task.problem, task.call
    terms = task.window_terms(layout)
    if terms is None:
        return False
    slides = len(terms) == 3 or (terms and terms[0].stride >= NARROWEST)
    rows = terms.pop(0) if slides else Term(0, 1, 1, layout.size)
    crosses = [*[Term(0, 1, 1, 1)] * (2 - len(terms)), *terms]
    knobs = call.device.knobs("lrn_box", elements=layout.size, taps=problem.divisor, backward=problem.backward)
    knobs["GROUP"] = fitted_group(call.device, knobs["GROUP"])
    if knobs["GROUP"] > 1:  # whose items take aligned vectors, and work on all their ROWS, used or not
        knobs["WIDTH"] = math.gcd(knobs["WIDTH"], rows.stride, *(term.stride for term in terms))
        knobs["ROWS"] = knobs["ROWS"] if slides else 1
    columns, chunks = ceil_div(rows.stride, knobs["WIDTH"]), ceil_div(rows.extent, knobs["ROWS"])
    items = layout.size // (rows.extent * rows.stride) * chunks * columns
    indexing = Indexing(layout.size)

    def launch(stage: str, taps_type: str, reach: tuple[int, int], taps: cl.Buffer, *buffers: cl.Buffer | None) -> None:
        def within(term: Term) -> list[int]:
            return [min(side, term.extent - 1) for side in reach]

        defines = {"STAGE": stage, "SRC": taps_type, "TYPE": problem.dt, **knobs, **indexing.defines}
        defines["SHORT"] = short = problem.divisor <= knobs["UNROLLED"]
        for name, term in zip(("rows", "outer", "inner"), (rows, *crosses), strict=True):
            constant = short and (name == "inner" or knobs["GROUP"] > 1)
            for side, taps_on_side in zip(("below", "above"), reach, strict=True):
                defines[f"{name}_{side}"] = taps_on_side * (term.extent > 1) if constant else f"shape.{name}.{side}"
        axes = [(*divisor(term.stride), *divisor(term.extent), *within(term)) for term in (rows, *crosses)]
        shape = indexing.struct(layout.size, items, divisor(columns), divisor(chunks), *axes)
        program = call.device.program(Path(__file__).with_suffix(".cl"), defines)
        call.launch(program, "box", (items,), (knobs["GROUP"],), taps, *buffers, task.formula, shape)

    src, dst = task.buffers[0], task.buffers[-1]
    if problem.backward:
        direct, shared = call.scratch(4 * layout.size), call.scratch(4 * layout.size)
        launch("GRADIENT", problem.dt, problem.reach, src, task.buffers[1], None, direct, shared)
        launch("MIRROR", "f32", problem.reach[::-1], shared, src, dst, direct, None)
    else:
        launch("FORWARD", problem.dt, problem.reach, src, None, dst, None, None)
    return True
