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
from nnbench.impls.opencl.contract.algebra import algebra_defines, ignores_zeros, norm_struct
from nnbench.impls.opencl.contract.batches import aligned_width
from nnbench.impls.opencl.contract.folds import schedule_folds
from nnbench.impls.opencl.contract.nest import Nest, make_nest
from nnbench.impls.opencl.contract.passes import Pass, suits_two_passes, two_passes
from nnbench.impls.opencl.contract.planner import quickest_schedule
from nnbench.impls.opencl.contract.post_ops import Chain, make_chain
from nnbench.impls.opencl.contract.schedule import Schedule
from nnbench.impls.opencl.contract.serial import schedule_serial
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import with_groups_that_fit
from nnbench.impls.opencl.indexing import SERIAL, WIDEST_ACCESS, Indexing, divisor
from nnbench.impls.opencl.knobs import Facts
from nnbench.tensors.layout import Layout, ceil_div
from nnbench.tensors.loops import nontrivial_terms
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import TYPES

SOURCE = Path(__file__).with_name("reduce.cl")
WIDEST_SLOT = 8  # bytes
UNWRITTEN = np.int32(0x7FFFFFFF)  # as in reduce.cl
DST_BLOCKS = (2, 4, 8, 16)  # that are stored as one vector


def make_schedule(problem: Contract, nest: Nest, elements: int, device: ClDevice) -> Schedule:
    size = TYPES[problem.sdt].size
    facts: Facts = {
        "elements": elements,
        "size": size,
        "bytes": elements * size,
        "rows": nest.rows,
        "length": problem.length,
        "results": nest.result.size,
        "result_bytes": elements * size // nest.result.size,
        "aligned": size * aligned_width(nest, WIDEST_ACCESS // size),
        "lines": nest.result.size // nest.kept[0].extent,
    }
    folded = schedule_folds(nest, size, facts, device)
    if folded:
        return folded
    facts |= {"odd": problem.length % 2, "runs": len(nest.runs), "run_bytes": nest.longest_run * size}
    knobs = device.knobs("contract", **facts, lanes=device.lanes)
    if knobs.get("GROUP") == SERIAL:
        return schedule_serial(nest, knobs, device)
    return quickest_schedule(nest, size, knobs, device)


def launch_pass(call: ClCall, problem: Contract, work: Pass, schedule: Schedule) -> None:
    device = call.device
    nest, src, elements, result, algebra, finishes, block = work
    group = schedule.group
    indexing = Indexing(nest.result.size * block, *(spec.layout.size for spec in problem.inputs.values()))
    chain = make_chain(call, problem, nest.result, indexing) if finishes else Chain({}, [])
    combines = schedule.last_split_combines(device)
    defines = schedule.defines | {
        "GROUP": group,
        "DST_BLOCK": block,
        "MEAN": problem.alg == "mean" and group != SERIAL,
        "LAST_SPLIT_COMBINES": combines,
    }
    program = device.program(SOURCE, algebra | indexing.defines | defines | chain.defines)

    partials = None
    partial_bytes = WIDEST_SLOT * schedule.splits * schedule.outputs * schedule.results_per_output
    if combines:
        partials = call.constant(np.full(partial_bytes // UNWRITTEN.nbytes, UNWRITTEN))
    elif schedule.splits > 1:
        partials = call.scratch(partial_bytes)

    count = problem.length if problem.alg == "mean" and finishes else 1
    outputs_in_line = divisor(ceil_div(schedule.line, schedule.results_per_output))
    dst_shape = indexing.struct(schedule.outputs, schedule.splits, count, schedule.line, outputs_in_line)
    dst_arguments = result, partials, dst_shape, norm_struct(problem), *chain.arguments

    runs = call.constant(indexing.table(nest.runs))
    dimensions = [(*divisor(loop.extent), loop.stride) for loop in schedule.kept]
    kept = call.constant(indexing.table(dimensions))
    outermost_stride = schedule.kept[-1].stride
    steps = schedule.steps, schedule.steps_per_split
    shape = indexing.struct(
        elements, len(dimensions), dimensions[0], outermost_stride, nest.runs[0], *steps, *schedule.shape
    )
    items = schedule.groups_per_split * schedule.splits * group
    call.name_kernel(group, "contract", *schedule.variant)
    call.launch(program, "reduce", (items,), (group,), *dst_arguments, src, runs, kept, shape)

    if partials and not combines:
        teams = schedule.combining_teams
        items = ceil_div(schedule.outputs, teams.per_group(group)) * group
        call.launch(program, "combine", (items,), (group,), *dst_arguments, indexing.struct(teams))


def launch(call: ClCall, problem: Contract, nest: Nest, result: cl.Buffer, block: int = 1) -> None:
    elements = call.tensors["src"].layout.size
    whole = Pass(nest, call.with_overhang("src"), elements, result, algebra_defines(problem), block=block)
    schedule = make_schedule(problem, nest, elements, call.device)
    if schedule.group == SERIAL and suits_two_passes(problem, whole):
        for each in two_passes(call, problem, whole):
            launch_pass(call, problem, each, make_schedule(problem, each.nest, each.elements, call.device))
    else:
        launch_pass(call, problem, whole, schedule)


def without_reduced_block(problem: Contract, dst: Layout) -> tuple[Layout, int]:
    """Takes off an innermost block that holds one result and else padding. Returns its size too, or 1."""
    if not dst.blocked or dst.bordered:
        return dst, 1
    *outer, block = dst.terms
    if block.axis not in problem.axes or block.extent not in DST_BLOCKS:
        return dst, 1
    terms = tuple(term._replace(stride=term.stride // block.extent) for term in outer)
    return replace(dst, terms=terms, size=dst.size // block.extent), block.extent


def can_write_directly(problem: Contract, dense: Layout, dst: Layout) -> bool:
    """dst must have the order of the dense result. It may have the padding of src, if zeros reduce to zeros."""
    if nontrivial_terms(dense) != nontrivial_terms(dst):
        return False
    zeros_stay = problem.length and not (problem.alg in LP_NORMS and problem.eps) and not problem.attr_post_ops
    return dst.size == (dense.size if zeros_stay else math.prod(dst.dims))


def prepare(problem: Contract, tensors: Tensors, device: ClDevice) -> ClCall:
    call = ClCall(device, tensors)
    layout = problem.dst_layout_by_source_axes
    if not math.prod(layout.dims):
        return call
    nest = make_nest(tensors["src"].layout, problem.axes, ignores_zeros(problem))
    dense = replace(nest.result, dims=layout.dims)
    unblocked, block = without_reduced_block(problem, layout)
    if can_write_directly(problem, dense, unblocked):
        launch(call, problem, nest, call.buffers["dst"], block)
    else:
        result = call.scratch(dense.size * TYPES[problem.ddt].size)
        launch(call, problem, nest, result)
        reorder(call, problem.ddt, result, dense, call.buffers["dst"], layout)
    return call


def contract(problem: Contract, tensors: Tensors, device: ClDevice) -> ClCall:
    return with_groups_that_fit(device, partial(prepare, problem, tensors))
