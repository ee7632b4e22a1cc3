"""LRN. Short windows over channels or over a plane take the kernel `walk`, and all other windows the kernel `box`."""

import math
from functools import partial

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.lines import reorder
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import with_groups_that_fit
from nnbench.impls.opencl.lrn.box import launch_box
from nnbench.impls.opencl.lrn.task import Task
from nnbench.impls.opencl.lrn.walk import launch_walk
from nnbench.tensors.layout import Layout, make_layout
from nnbench.tensors.tensor import Tensors


def keeps_padding_zero(problem: Lrn, layout: Layout) -> bool:
    """The kernels take padding for data. Its zeros stay zeros unless k^-beta overflows."""
    has_padding = layout.padded_dims != layout.dims
    return not has_padding or (problem.k > 0 and (problem.beta + 1) * math.log2(problem.k) > -100)


def launch(task: Task, layout: Layout) -> bool:
    return keeps_padding_zero(task.problem, layout) and (launch_walk(task, layout) or launch_box(task, layout))


def prepare(problem: Lrn, tensors: Tensors, device: ClDevice) -> ClCall:
    call, layout = ClCall(device, tensors), tensors["src"].layout
    buffers = [call.buffers[name] for name in problem.tensors]
    if layout.size and not launch(Task(problem, call, buffers), layout):
        # The window runs through blocks that neither kernel follows.
        plain = make_layout(problem.dims)
        copies = [call.scratch(plain.size * tensors["src"].dtype.itemsize) for _ in buffers]
        for buffer, copy in zip(buffers[:-1], copies[:-1], strict=True):
            reorder(call, problem.dt, buffer, layout, copy, plain)
        launch(Task(problem, call, copies), plain)
        reorder(call, problem.dt, copies[-1], plain, buffers[-1], layout)
    return call


def lrn(problem: Lrn, tensors: Tensors, device: ClDevice) -> ClCall:
    return with_groups_that_fit(device, partial(prepare, problem, tensors))
