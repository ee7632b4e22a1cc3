"""Contract: any axes of any layout become groups of results, and runs of elements that go into each."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnbench.drivers.contract.problem import Contract
from nnbench.impls.numba.boxes import Box, Loop, copy_boxes, merged, pieces
from nnbench.impls.numba.contract import kernels
from nnbench.impls.numba.contract.operations import Finish, Operation, finish_of, operation_of
from nnbench.impls.numba.copying import Part, copy_step, zero_padding
from nnbench.impls.numba.kernel import Step, bind, data_of, table, zeros
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import launcher, task_count
from nnbench.plugin import Device
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, Term, make_layout
from nnbench.tensors.tensor import Tensors

LONGEST_RUN = 1 << 14  # elements


def reduced_boxes(layout: Layout, axes: Dims) -> list[Box]:
    """The elements that go into the first result. There are several boxes where a block is only partly filled."""
    reduced = replace(layout, dims=tuple(size if axis in axes else 1 for axis, size in enumerate(layout.dims)))
    return list(copy_boxes(reduced, reduced, (0,) * len(layout.dims)))


def led_by(stride: int, loops: tuple[Loop, ...]) -> tuple[Loop, ...]:
    """With the loop of that stride first, or else one of a single turn."""
    leading = [loop for loop in loops if loop.source == stride]
    return (*(leading or [Loop(1, stride, stride)]), *(loop for loop in loops if loop.source != stride))


def in_order(runs: list[Array]) -> Array:
    joined = np.concatenate(runs) if runs else np.zeros((1, 3), int)
    return joined[np.argsort(joined[:, 0], kind="stable")] if len(runs) > 1 else joined


def row_tables(kept: tuple[Loop, ...], boxes: list[Box]) -> tuple[Array, Array, int, int]:
    kept, runs = kept or (Loop(1, 0, 0),), in_order([pieces(b.source, led_by(1, b.loops), LONGEST_RUN) for b in boxes])
    most = min(kernels.MOST_ROWS, -(-LONGEST_RUN // (16 * max(1, runs[0, 1]))) * 16)
    return pieces(0, kept, most), runs, kept[0].source, 1


def column_tables(kept: tuple[Loop, ...], boxes: list[Box]) -> tuple[Array, Array, int, int]:
    columns, stride = kept[0].extent, boxes[0].loops[0].source if boxes and boxes[0].loops else 0
    nests = [led_by(stride, box.loops) for box in boxes]
    folds = kernels.WIDE // math.gcd(columns, kernels.WIDE) if stride == columns < 2 * kernels.WIDE else 1
    while folds > 1 and (
        folds * columns > kernels.MOST_COLUMNS
        or 16 * folds > nests[0][0].extent
        or (columns % 16 == 0 and nests[0][0].extent < 256)
    ):
        folds //= 2
    most = folds * max(4 * kernels.ROWS_AT_ONCE, LONGEST_RUN // (folds * columns))
    runs = in_order([pieces(box.source, nest, most) for box, nest in zip(boxes, nests, strict=True)])
    runs[:, 2] = 0
    if folds > 1:  # the rows that are left over make one last row, which is not full
        rest = runs[runs[:, 1] % folds > 0]
        left = rest[:, 1] % folds
        runs[:, 1] //= folds
        runs = in_order(
            [runs, np.stack([rest[:, 0] + (rest[:, 1] - left) * stride, left > 0, (folds - left) * columns], 1)]
        )
    even = -(-columns // -(-columns // kernels.MOST_COLUMNS) // kernels.WIDE) * kernels.WIDE
    return pieces(0, kept, even), runs, stride * folds, folds


def reduce_steps(
    source: Pointer, layout: Layout, axes: Dims, operation: Operation, p: float, finish: Finish, target: Pointer
) -> list[Step]:
    """`target` gets the results without gaps, in the order in which the source holds their elements."""
    kept = merged(Loop(t.extent, t.stride, t.stride) for t in reversed(layout.terms) if t.axis not in axes)
    results, boxes = math.prod(loop.extent for loop in kept), reduced_boxes(layout, axes)
    by_columns = bool(kept) and kept[0].source == 1
    groups, runs, stride, folds = (column_tables if by_columns else row_tables)(kept, boxes)
    tasks = task_count(layout.size * source.size, len(groups) * len(runs))
    parts = 1 if len(groups) >= tasks else min(len(runs), tasks // math.gcd(tasks, len(groups)))
    then: list[Step] = []
    if parts > 1:  # too few groups to share out: each part has totals of its own, which are then reduced in turn
        partial = zeros(parts * results, operation.accumulator)
        again = operation._replace(term="itself")
        then = reduce_steps(partial, make_layout((parts, results)), (0,), again, p, finish, target)
        finish, target = Finish(), partial
    writer = bind(kernels.write_kernel, kernels.Writing(target, operation.accumulator, *finish))
    sizes = layout.size, len(groups), len(runs), parts, results, stride, folds, tasks
    plan = kernels.Reduction(source, table(groups), table(runs), *sizes, p, *writer.addresses, operation)
    step = bind(kernels.column_kernel if by_columns else kernels.row_kernel, plan, tasks)
    return [step._replace(plan=(plan, writer)), *then]


def result_layout(source: Layout, axes: Dims) -> Layout:
    terms, stride = [], 1
    for term in reversed(source.terms):
        if term.axis not in axes:
            terms.append(term._replace(stride=stride))
            stride *= term.extent
    dims = tuple(1 if axis in axes else size for axis, size in enumerate(source.dims))
    return Layout(dims, (*(Term(axis, 1, 1, 0) for axis in axes), *reversed(terms)), 0, stride)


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
    return launcher(steps if in_place else steps + copy_step([zero_padding(dst), Part(target, boxes)], data_of(dst)))
