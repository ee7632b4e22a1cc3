"""Concat. As a rule it takes one launch, whatever the number of sources."""

from functools import partial

from nnbench.drivers.concat.problem import Concat
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.concat.copy import Copy, Source
from nnbench.impls.opencl.concat.lines import copy_lines
from nnbench.impls.opencl.concat.rows import copy_rows
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import with_groups_that_fit
from nnbench.tensors.tensor import Tensors


def prepare(problem: Concat, tensors: Tensors, device: ClDevice) -> ClCall:
    names = list(problem.inputs)
    call = ClCall(device, tensors, pooled=names)
    sources = []
    for name, start_byte, scale in zip(names, call.pool_starts, problem.scales, strict=True):
        tensor = tensors[name]
        if tensor.data.size:
            sources.append(Source(tensor.layout, start_byte // tensor.dtype.itemsize, scale))
    if not sources:
        return call
    copy = Copy(call.pool, problem.sdt, sources, call.buffers["dst"], problem.ddt, tensors["dst"].layout, problem.axis)
    if not copy_rows(call, copy):
        copy_lines(call, copy)
    return call


def concat(problem: Concat, tensors: Tensors, device: ClDevice) -> ClCall:
    return with_groups_that_fit(device, partial(prepare, problem, tensors))
