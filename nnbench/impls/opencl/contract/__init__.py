"""Reductions. The kernels write a dense result in the order of src, which is reordered if dst differs from that."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.lines import reorder
from nnbench.impls.opencl.contract.fold import fold
from nnbench.impls.opencl.contract.plan import plan_groups, plan_serial
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.indexing import Indexing, divisor, real_terms
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import FLOATS, TYPES

COMBINATIONS = {"prod": "multiply", "max": "greater", "any": "greater", "min": "lesser", "all": "lesser"}


def algebra(problem: Contract) -> dict[str, object]:
    """The defines of algebra.cl."""
    alg, source = problem.alg, TYPES[problem.sdt]
    combination, power = COMBINATIONS.get(alg, "add"), exponent(problem)
    mapping = "truth" if alg in ("all", "any") else {0: "same", 1: "magnitude", 2: "square"}.get(power, "raised")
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
        "NORM": {0: 0, 1: 1, 2: 2}.get(power, 3),
    }
    return types | flags | {"MAP": mapping, "COMBINATION": combination}


def exponent(problem: Contract) -> float:
    """Of a norm; else 0."""
    return problem.p if problem.alg in LP_NORMS else {"l1": 1, "l2": 2}.get(problem.alg, 0)


def finish(problem: Contract) -> "np.ndarray[tuple[int], np.dtype[np.float32]]":
    """struct Norm."""
    alg, power = problem.alg, exponent(problem) or 1
    eps = problem.eps if alg in LP_NORMS else 0
    floor, addend = (eps, 0) if alg.endswith("max") else (0, eps)
    return np.array([power, floor, addend, 1 if "power" in alg else 1 / power], np.float32)


def contract(problem: Contract, tensors: Tensors, device: ClDevice) -> ClCall:
    call, layout = ClCall(device, tensors), problem.dst_layout_by_source_axes
    if not math.prod(layout.dims):
        return call
    src, folded = tensors["src"], fold(tensors["src"].layout, problem.axes)
    dense = replace(folded.result, dims=layout.dims)
    in_place = real_terms(dense) == real_terms(layout) and layout.size == math.prod(layout.dims)
    result = call.buffers["dst"] if in_place else call.scratch(dense.size * TYPES[problem.ddt].size)

    knobs = device.knobs("contract", size=src.dtype.itemsize, rows=folded.rows, length=problem.length)
    plan = (plan_serial if knobs["GROUP"] == 1 else plan_groups)(folded, src.dtype.itemsize, knobs, device)
    indexing = Indexing(src.layout.size, dense.size)
    program = device.program(Path(__file__).with_name("reduce.cl"), algebra(problem) | indexing.defines | plan.defines)
    partials = call.scratch(8 * plan.splits * plan.slots * plan.lanes if plan.splits > 1 else 0)
    count = problem.length if problem.alg == "mean" else 1
    output = (result, partials, indexing.struct(plan.slots, plan.splits, count, plan.line, plan.slots_in_line))
    kept = [(*divisor(extent), stride) for extent, stride in plan.kept]
    call.launch(
        program,
        "reduce",
        (plan.groups * plan.splits * knobs["GROUP"],),
        (knobs["GROUP"],),
        *output,
        finish(problem),
        call.buffers["src"],
        call.constant(indexing.table(folded.runs)),
        call.constant(indexing.table(kept)),
        call.constant(np.zeros(plan.groups, np.uint32)) if plan.defines.get("TICKETS") else None,
        indexing.struct(src.layout.size, len(kept), plan.kept[-1][1], folded.runs[0], *plan.shape),
    )
    if plan.splits > 1 and not plan.defines.get("TICKETS"):
        items = plan.slots * plan.last_team.members
        call.launch(
            program, "combine", (items,), (knobs["GROUP"],), *output, finish(problem), indexing.struct(plan.last_team)
        )
    if not in_place:
        reorder(call, problem.ddt, result, dense, call.buffers["dst"], layout)
    return call
