"""Contract, in one pass, or in two where that reads memory better or shares the work out."""

import math
from collections.abc import Callable

from nnbench.drivers.contract.problem import Contract
from nnbench.impls.numba.boxes import copy_boxes
from nnbench.impls.numba.contract.columns import column_kernel
from nnbench.impls.numba.contract.operations import Finish, Operation, finish_of, operation_of
from nnbench.impls.numba.contract.rows import row_kernel
from nnbench.impls.numba.contract.tables import early_axes, result_layout, tables_for
from nnbench.impls.numba.contract.totals import Reduction
from nnbench.impls.numba.contract.writing import Writing, write_kernel
from nnbench.impls.numba.copying import Part, copy_step, zero_padding
from nnbench.impls.numba.kernel import Step, bind, data_of, zeros
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import launcher, task_count
from nnbench.plugin import Device
from nnbench.tensors.layout import Dims, Layout, make_layout
from nnbench.tensors.tensor import Tensors


def reduce_steps(
    source: Pointer, layout: Layout, axes: Dims, operation: Operation, p: float, finish: Finish, target: Pointer
) -> list[Step]:
    """`target` gets the results without gaps, in the order in which the source holds their elements."""

    def second_stage(totals: Layout, left: Dims) -> tuple[Pointer, list[Step]]:
        partial = zeros(totals.size, operation.accumulator)
        return partial, reduce_steps(partial, totals, left, operation._replace(term="itself"), p, finish, target)

    if early := early_axes(layout, axes):
        partial, then = second_stage(result_layout(layout, early), tuple(set(axes) - set(early)))
        return reduce_steps(source, layout, early, operation, p, Finish(), partial) + then
    by_columns, groups, runs, results, stride, folds = tables_for(layout, axes)
    group_count, run_count = len(groups.code), len(runs.code)
    tasks = task_count(layout.size * source.size, group_count * run_count)
    # With too few groups to share out, each part of the runs has totals of its own.
    parts = 1 if group_count >= tasks else min(run_count, tasks // math.gcd(tasks, group_count))
    totals, then = second_stage(make_layout((parts, results)), (0,)) if parts > 1 else (target, [])
    writer = bind(write_kernel, Writing(totals, operation.accumulator, *(Finish() if then else finish)))
    sizes = layout.size, group_count, run_count, parts, results, stride, folds, tasks
    plan = Reduction(source, groups, runs, *sizes, p, *writer.addresses, operation)
    step = bind(column_kernel if by_columns else row_kernel, plan, tasks)
    return [step._replace(plan=(plan, writer)), *then]


def contract(problem: Contract, tensors: Tensors, _: Device) -> Callable[[], None]:
    src, dst = tensors["src"], tensors["dst"]
    if 0 in dst.dims:
        return launcher([])
    results = result_layout(src.layout, problem.axes)
    boxes = copy_boxes(results, problem.dst_layout_by_source_axes, (0,) * len(src.dims))
    in_place = results.size == dst.layout.size == math.prod(dst.dims) and all(
        box.source == box.target and all(loop.source == loop.target for loop in box.loops) for box in boxes
    )
    target = data_of(dst) if in_place else zeros(results.size, dst.type)
    steps = reduce_steps(
        data_of(src), src.layout, problem.axes, operation_of(problem), problem.p, finish_of(problem), target
    )
    return launcher(
        steps
        if in_place
        else steps + copy_step([zero_padding(dst.layout, dst.type), Part(target, boxes)], data_of(dst))
    )
