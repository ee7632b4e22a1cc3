"""Launches box.cl, which is LRN with a window of any size on up to three axes."""

import math
from pathlib import Path

import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.indexing import SERIAL, Indexing, divisor
from nnbench.impls.opencl.knobs import Facts
from nnbench.impls.opencl.lrn.operands import Operands
from nnbench.tensors.layout import Term, ceil_div
from nnbench.tensors.types import TYPES

SOURCE = Path(__file__).with_suffix(".cl")
AXES = "rows", "outer", "inner"
NARROWEST_ROW = 8  # elements; in narrower rows the accesses of neighbouring items would not coalesce
ABSENT_AXIS = Term(axis=0, divisor=1, extent=1, stride=1)

Reach = tuple[int, int]  # the window's taps below and above its centre


def assign_axes(terms: list[Term], size: int) -> dict[str, Term]:
    """Gives the window's terms the names in AXES. If none suits as rows, the whole tensor is one row."""
    if len(terms) == len(AXES) or (terms and terms[0].stride >= NARROWEST_ROW):
        rows, *others = terms
    else:
        rows = ABSENT_AXIS._replace(stride=size)
        others = terms
    absent = [ABSENT_AXIS] * (len(AXES) - 1 - len(others))
    return dict(zip(AXES, [rows, *absent, *others], strict=True))


def reach_defines(axes: dict[str, Term], reach: Reach, constant_axes: tuple[str, ...]) -> dict[str, object]:
    defines: dict[str, object] = {}
    for name, term in axes.items():
        for side, taps in zip(("below", "above"), reach, strict=True):
            if name in constant_axes:
                defines[f"{name}_{side}"] = taps if term.extent > 1 else 0
            else:
                defines[f"{name}_{side}"] = f"shape.{name}.{side}"
    return defines


def axis_struct(term: Term, reach: Reach) -> tuple[int, ...]:
    return (*divisor(term.stride), *divisor(term.extent), *(min(taps, term.extent - 1) for taps in reach))


def launch_box(call: ClCall, operands: Operands) -> bool:
    """Returns False, with nothing launched, if an axis of the window is blocked or padded."""
    problem, layout, buffers = operands
    terms = operands.window_terms()
    if terms is None:
        return False
    axes = assign_axes(terms, layout.size)
    rows = axes["rows"]

    facts: Facts = {"elements": layout.size, "backward": problem.backward, "taps": problem.divisor, "row": rows.stride}
    knobs = call.device.knobs("lrn_box", **facts)
    knobs["GROUP"] = fitted_group(call.device, knobs["GROUP"])
    is_small = problem.divisor <= knobs["UNROLLED"]
    unrolled_axes: tuple[str, ...] = ("inner",)
    if knobs["GROUP"] != SERIAL:
        unrolled_axes = AXES
        # The group form takes aligned vectors, and computes all of its ROWS whether they exist or not.
        knobs["WIDTH"] = math.gcd(knobs["WIDTH"], rows.stride, *(term.stride for term in terms))
        if rows.extent == 1:
            knobs["ROWS"] = 1
    elif is_small and len(terms) > 1:  # windows along one axis have many sizes, which share a program
        unrolled_axes = AXES
        knobs["KEEPS_ROWS"] = True

    vectors_in_row = ceil_div(rows.stride, knobs["WIDTH"])
    chunks = ceil_div(rows.extent, knobs["ROWS"])
    items = layout.size // (rows.extent * rows.stride) * chunks * vectors_in_row
    indexing = Indexing(layout.size)

    def launch(phase: str, taps_type: str, reach: Reach, *arguments: cl.Buffer | None) -> None:
        defines = {"PHASE": phase, "SRC": taps_type, "TYPE": problem.dt, "SMALL": is_small, **knobs, **indexing.defines}
        program = call.device.program(SOURCE, defines | reach_defines(axes, reach, unrolled_axes if is_small else ()))
        axis_structs = [axis_struct(term, reach) for term in axes.values()]
        shape = indexing.struct(layout.size, items, divisor(vectors_in_row), divisor(chunks), *axis_structs)
        call.launch(program, "box", (items,), (knobs["GROUP"],), *arguments, operands.formula(), shape)

    call.name_kernel(knobs["GROUP"], "lrn_box")
    if problem.backward:
        src, diff_dst, diff_src = buffers
        direct = call.scratch(TYPES["f32"].size * layout.size)
        cross = call.scratch(TYPES["f32"].size * layout.size)
        launch("GRADIENT", problem.dt, problem.reach, src, diff_dst, None, direct, cross)
        launch("MIRROR", "f32", problem.reach[::-1], cross, src, diff_src, direct, None)
    else:
        src, dst = buffers
        launch("FORWARD", problem.dt, problem.reach, src, None, dst, None, None)
    return True
