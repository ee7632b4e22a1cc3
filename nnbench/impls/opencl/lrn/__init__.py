"""LRN. Short windows over channels or over a plane take the kernel `walk`, and all other windows the kernel `box`."""

import math
from functools import partial

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls.opencl.call import OVERHANG, ClCall
from nnbench.impls.opencl.concat.lines import reorder
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import with_groups_that_fit
from nnbench.impls.opencl.lrn.box import launch_box
from nnbench.impls.opencl.lrn.operands import Operands
from nnbench.impls.opencl.lrn.walk import launch_walk
from nnbench.tensors.layout import Layout, make_layout
from nnbench.tensors.tensor import Tensors

SAFE_EXPONENT = 100  # 2 to this power is well within f32's range


def keeps_padding_zero(problem: Lrn, layout: Layout) -> bool:
    """The kernels take padding for data. Its zeros stay zeros unless k^(-beta - 1) overflows."""
    if layout.padded_dims == layout.dims:
        return True
    return problem.k > 0 and -(problem.beta + 1) * math.log2(problem.k) < SAFE_EXPONENT


def try_launch(call: ClCall, operands: Operands) -> bool:
    """Returns False, with nothing launched, if neither kernel follows the layout."""
    if not keeps_padding_zero(operands.problem, operands.layout):
        return False
    return launch_walk(call, operands) or launch_box(call, operands)


def launch_on_dense_copies(call: ClCall, operands: Operands) -> None:
    problem, layout, buffers = operands
    dense = make_layout(problem.dims)
    copies = [call.scratch(dense.size * call.tensors["src"].dtype.itemsize + OVERHANG) for _ in buffers]
    for buffer, copy in zip(buffers[:-1], copies[:-1], strict=True):
        reorder(call, problem.dt, buffer, layout, copy, dense)
    try_launch(call, Operands(problem, dense, copies))
    reorder(call, problem.dt, copies[-1], dense, buffers[-1], layout)


def prepare(problem: Lrn, tensors: Tensors, device: ClDevice) -> ClCall:
    call = ClCall(device, tensors)
    outputs = [call.buffers[name] for name in problem.outputs]
    operands = Operands(problem, tensors["src"].layout, [*map(call.with_overhang, problem.inputs), *outputs])
    if operands.layout.size and not try_launch(call, operands):
        launch_on_dense_copies(call, operands)
    return call


def lrn(problem: Lrn, tensors: Tensors, device: ClDevice) -> ClCall:
    return with_groups_that_fit(device, partial(prepare, problem, tensors))
