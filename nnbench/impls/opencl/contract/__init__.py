"""Reductions. The kernels write a dense result in the order of src, which is reordered if dst differs from that."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl as cl

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.lines import reorder
from nnbench.impls.opencl.contract.fold import Folded, fold
from nnbench.impls.opencl.contract.plan import plan_groups, plan_serial
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group, with_groups_that_fit
from nnbench.impls.opencl.indexing import Indexing, divisor, real_terms
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import FLOATS, TYPES

WIDEST_ACCUMULATOR = 8  # bytes
# How two values combine, and the result of none. All other algorithms add.
COMBINATIONS = {
    "prod": ("multiply", "1"),
    "max": ("greater", "BOTTOM"),
    "min": ("lesser", "TOP"),
    "any": ("greater", "0"),
    "all": ("lesser", "1"),
}


def algebra(problem: Contract) -> dict[str, object]:
    """The defines of algebra.cl."""
    alg, source = problem.alg, TYPES[problem.sdt]
    (combination, start), power = COMBINATIONS.get(alg, ("add", "0")), exponent(problem)
    norm = int(power) if power in (0, 1, 2) else 3
    mapping = "truth" if alg in ("all", "any") else ("same", "magnitude", "square", "raised")[norm]
    accumulator = "float"
    if problem.sdt not in FLOATS and problem.length and alg not in ("l2", *LP_NORMS):
        if alg != "prod":
            fits = combination != "add" or problem.length * (source.greatest + 1) < 2**31
            accumulator = "int" if fits else "long"
        elif problem.ddt not in FLOATS:
            accumulator = "long"
    types = {"SRC": problem.sdt, "DST": problem.ddt, "ACC": accumulator}
    flags = {
        "EXACT": accumulator != "float",
        "WHOLE_DST": problem.ddt not in FLOATS,
        "NORM": norm,
    }
    return types | flags | {"MAP": mapping, "COMBINATION": combination, "OF_NOTHING": start}


def exponent(problem: Contract) -> float:
    """Of a norm; else 0."""
    return problem.p if problem.alg in LP_NORMS else {"l1": 1, "l2": 2}.get(problem.alg, 0)


def norm_of(problem: Contract) -> Array:
    """struct Norm."""
    alg, power = problem.alg, exponent(problem) or 1
    eps = problem.eps if alg in LP_NORMS else 0
    floor, addend = (eps, 0) if alg.endswith("max") else (0, eps)
    return np.array([power, floor, addend, 1 if "power" in alg else 1 / power], np.float32)


def launch(call: ClCall, problem: Contract, folded: Folded, result: cl.Buffer) -> None:
    device, src = call.device, call.tensors["src"]
    facts = {"elements": src.layout.size, "size": src.dtype.itemsize, "rows": folded.rows, "length": problem.length}
    knobs = device.knobs("contract", odd=problem.length % 2, **facts)
    group = knobs["GROUP"] = fitted_group(device, knobs["GROUP"])
    plan = plan_serial(folded, knobs, device) if group == 1 else plan_groups(folded, src.dtype.itemsize, knobs, device)
    indexing = Indexing(src.layout.size, folded.result.size)
    program = device.program(Path(__file__).with_name("reduce.cl"), algebra(problem) | indexing.defines | plan.defines)

    partials = call.scratch(WIDEST_ACCUMULATOR * plan.splits * plan.slots * plan.lanes) if plan.splits > 1 else None
    tickets = call.constant(np.zeros(plan.groups, np.uint32)) if plan.defines.get("TICKETS") else None
    count = problem.length if problem.alg == "mean" else 1
    output = indexing.struct(plan.slots, plan.splits, count, plan.line, plan.slots_in_line)
    outputs = (result, partials, output, norm_of(problem))
    kept = [(*divisor(extent), stride) for extent, stride in plan.kept]
    tables = (call.constant(indexing.table(table)) for table in (folded.runs, kept))
    shape = indexing.struct(src.layout.size, len(kept), plan.kept[-1][1], folded.runs[0], *plan.shape)
    items = plan.groups * plan.splits * group
    call.launch(program, "reduce", (items,), (group,), *outputs, call.buffers["src"], *tables, tickets, shape)
    if partials and not tickets:
        items = ceil_div(plan.slots, plan.last_team.slots_in(group)) * group
        call.launch(program, "combine", (items,), (group,), *outputs, indexing.struct(plan.last_team.struct(group)))


def prepare(problem: Contract, tensors: Tensors, device: ClDevice) -> ClCall:
    call, layout = ClCall(device, tensors), problem.dst_layout_by_source_axes
    if not math.prod(layout.dims):
        return call
    folded, dst = fold(tensors["src"].layout, problem.axes), call.buffers["dst"]
    dense = replace(folded.result, dims=layout.dims)
    # Where dst has the padding of src, zeros reduce to the zeros that it needs.
    zero_stays = problem.length and not (problem.alg in LP_NORMS and problem.eps)
    if real_terms(dense) == real_terms(layout) and layout.size == (
        dense.size if zero_stays else math.prod(layout.dims)
    ):
        launch(call, problem, folded, dst)
    else:
        result = call.scratch(dense.size * TYPES[problem.ddt].size)
        launch(call, problem, folded, result)
        reorder(call, problem.ddt, result, dense, dst, layout)
    return call


def contract(problem: Contract, tensors: Tensors, device: ClDevice) -> ClCall:
    return with_groups_that_fit(device, partial(prepare, problem, tensors))
