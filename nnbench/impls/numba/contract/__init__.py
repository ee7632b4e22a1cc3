"""Contract: a reduction over any axes of any layout.

The contiguous axis is either reduced (rows.py, short_rows.py) or kept (columns.py, panels.py). Each kernel hands its
accumulators to the epilogue, which applies any post-ops too. A reduction takes two passes where that reads memory
better, or where there are too few results to share among the threads. A last reorder follows if dst does not hold the
results densely in the source's order.
"""

import math

from nnbench.drivers.contract.problem import Contract
from nnbench.impls.numba.call import NativeCall, Route, route_name
from nnbench.impls.numba.contract.accumulators import ReduceArgs
from nnbench.impls.numba.contract.columns import column_kernel
from nnbench.impls.numba.contract.epilogue import EpilogueArgs, epilogue_kernel
from nnbench.impls.numba.contract.operations import NO_FINISH, Finish, Operation, finish_of, operation_of
from nnbench.impls.numba.contract.panels import panel_kernel
from nnbench.impls.numba.contract.post_ops import bind_chain, bind_finish
from nnbench.impls.numba.contract.rows import row_kernel
from nnbench.impls.numba.contract.short_rows import short_row_kernel
from nnbench.impls.numba.contract.tables import FEW_GROUPS, first_pass_axes, result_layout, tables_for
from nnbench.impls.numba.kernel import BoundKernel, bind, data_of, zeros
from nnbench.impls.numba.reorder import Source, bind_reorder, padding_source
from nnbench.impls.numba.reorder.boxes import Box, copy_boxes
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import THREADS, task_count
from nnbench.plugin import Device
from nnbench.tensors.layout import Dims, Layout, ceil_div, make_layout
from nnbench.tensors.tensor import Tensors

MAX_IMBALANCE = 0.15  # that is accepted for the sake of fewer splits
KERNELS = {"rows": row_kernel, "short_rows": short_row_kernel, "columns": column_kernel, "panels": panel_kernel}


def storing(target: Pointer, operation: Operation, finish: Finish = NO_FINISH) -> BoundKernel:
    return bind(epilogue_kernel, EpilogueArgs(operation.accumulator, *finish, target=target))


def split_count(groups: int, runs: int, tasks: int) -> int:
    """With few groups, the runs are split too (as in split-K): into the fewest parts that the tasks share evenly."""
    if groups >= max(tasks, FEW_GROUPS * THREADS):
        return 1
    counts = range(1, min(runs, tasks) + 1)
    longest_tasks = {splits: ceil_div(groups * splits, tasks) / splits for splits in counts}
    good_enough = min(longest_tasks.values()) * (1 + MAX_IMBALANCE)
    return next(splits for splits in counts if longest_tasks[splits] <= good_enough)


def bind_reduction(
    source: Pointer, layout: Layout, axes: Dims, operation: Operation, p: float, last: BoundKernel
) -> list[Route]:
    """Return the passes that hand the results to the `last` epilogue, in the layout that `result_layout` gives."""

    def second_pass(partial_layout: Layout, remaining_axes: Dims) -> tuple[Pointer, list[Route]]:
        """Return a buffer for partial results, and the passes that reduce it."""
        partials = zeros(partial_layout.size, operation.accumulator)
        combining = operation._replace(map="identity")
        return partials, bind_reduction(partials, partial_layout, remaining_axes, combining, p, last)

    first_axes = first_pass_axes(layout, axes)
    if first_axes:
        partials, later = second_pass(result_layout(layout, first_axes), tuple(set(axes) - set(first_axes)))
        return bind_reduction(source, layout, first_axes, operation, p, storing(partials, operation)) + later

    moved_bytes = layout.size * source.itemsize
    tables = tables_for(layout, axes, source.itemsize, operation.accumulator, task_count(moved_bytes, layout.size))
    group_count = len(tables.groups.array)
    run_count = len(tables.runs.array)
    most_splits = run_count if tables.may_split else 1
    tasks = task_count(moved_bytes, group_count * most_splits)
    splits = split_count(group_count, most_splits, tasks)
    if splits > 1:
        partials, later = second_pass(make_layout((splits, tables.results)), (0,))
        epilogue = storing(partials, operation)
    else:
        later = []
        epilogue = last
    epilogue_function, epilogue_args = epilogue.addresses
    args = ReduceArgs(
        source=source,
        groups=tables.groups,
        runs=tables.runs,
        source_size=layout.size,
        group_count=group_count,
        run_count=run_count,
        splits=splits,
        results=tables.results,
        row_stride=tables.row_stride,
        packed_rows=tables.packed_rows,
        columns=tables.columns,
        panel_stride=tables.panel_stride,
        prefetch_distance=tables.prefetch_distance,
        tasks=tasks,
        p=p,
        epilogue_function=epilogue_function,
        epilogue_args=epilogue_args,
        prefetches=tables.prefetches,
        spreads_prefetches=tables.spreads_prefetches,
        streams=tables.streams,
        row_lanes=tables.row_lanes,
        operation=operation,
    )
    kernel = bind(KERNELS[tables.kernel], args, tasks)
    name = route_name(tables.kernel, packed=tables.packed_rows > 1 or 0 < tables.row_lanes < LANES, split=splits > 1)
    return [Route(name, [kernel.keeping(epilogue)]), *later]


def moves_nothing(box: Box) -> bool:
    same_strides = all(loop.source_stride == loop.target_stride for loop in box.loops)
    return same_strides and box.source_offset == box.target_offset


def contract(problem: Contract, tensors: Tensors, _: Device) -> NativeCall:
    src = tensors["src"]
    dst = tensors["dst"]
    if 0 in dst.dims:
        return NativeCall()
    results = result_layout(src.layout, problem.axes)
    boxes = copy_boxes(results, problem.dst_layout_by_source_axes, (0,) * len(src.dims))
    writes_dst = results.size == dst.layout.size == math.prod(dst.dims) and all(map(moves_nothing, boxes))
    target = data_of(dst) if writes_dst else zeros(results.size, dst.type)
    operation = operation_of(problem)
    finish = finish_of(problem, operation)
    if problem.attr_post_ops:
        last = bind_finish(bind_chain(problem, tensors, results, target), operation.accumulator, finish)
    else:
        last = storing(target, operation, finish)
    routes = bind_reduction(data_of(src), src.layout, problem.axes, operation, problem.p, last)
    if not writes_dst:
        routes.append(bind_reorder([padding_source(dst.layout, dst.type), Source(target, boxes)], data_of(dst)))
    return NativeCall(*routes)
