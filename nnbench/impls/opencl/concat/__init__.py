"""Concat: as a rule one launch, whatever the number of sources."""

from functools import partial

from nnbench.drivers.concat.problem import Concat
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.copy import Copy, Part
from nnbench.impls.opencl.concat.lines import copy_lines
from nnbench.impls.opencl.concat.rows import copy_rows
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import with_groups_that_fit
from nnbench.tensors.tensor import Tensors


def prepare(problem: Concat, tensors: Tensors, device: ClDevice) -> ClCall:
    names, dst = list(problem.inputs), tensors["dst"]
    call = ClCall(device, tensors, pooled=names)
    parts = [
        Part(tensors[name].layout, start // tensors[name].dtype.itemsize, scale)
        for name, start, scale in zip(names, call.pool_starts, problem.scales, strict=True)
        if tensors[name].data.size
    ]
    if parts:
        copy = Copy(call.pool, problem.sdt, parts, call.buffers["dst"], problem.ddt, dst.layout, problem.axis)
        if not copy_rows(call, copy):
            copy_lines(call, copy)
    return call


def concat(problem: Concat, tensors: Tensors, device: ClDevice) -> ClCall:
    return with_groups_that_fit(device, partial(prepare, problem, tensors))
