"""OpenVINO's Reduce operators, on the axes in the order that they have in memory."""

import openvino.opset13 as opset

from nnbench.drivers.contract.problem import Contract
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.contract import in_memory_order
from nnbench.impls.openvino.model import Model, indices
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

ALGORITHMS = ("sum", "prod", "max", "min", "mean", "l1", "l2")


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.alg not in ALGORITHMS, f"OpenVINO has no --alg={problem.alg} of numbers")
    decline_if(problem.sdt != problem.ddt, "OpenVINO's reductions do not convert")
    decline_if(0 in problem.dims, "OpenVINO is given no empty tensor")
    decline_if(not problem.axes, "OpenVINO takes an empty list of axes as a copy")
    staging = Staging(tensors)
    src, dst, axes = in_memory_order(problem, staging)
    model = Model()
    reduce = getattr(opset, f"reduce_{problem.alg}")
    model.output(reduce(model.input(src), indices(axes), keep_dims=True), dst)
    return StagedCall(model.runner(), staging)
