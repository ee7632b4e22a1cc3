"""OpenVINO's Reduce operators, on the axes in the order that they have in memory."""

import openvino.opset13 as opset

from nnbench.drivers.contract.problem import Contract
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.contract import in_memory_order, plain_algorithm
from nnbench.impls.openvino.model import Model, element_type, indices, zeros
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

OF_NUMBERS = ("sum", "prod", "max", "min", "mean", "l1", "l2")
OF_BOOLS = {"all": opset.reduce_logical_and, "any": opset.reduce_logical_or}


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    alg = plain_algorithm(problem)
    decline_if(0 in problem.dims, "OpenVINO is given no empty tensor")
    decline_if(not problem.axes, "OpenVINO takes an empty list of axes as a copy")
    staging = Staging(tensors)
    src, dst, axes = in_memory_order(problem, staging)
    model = Model()
    if alg in OF_BOOLS:
        bools = opset.not_equal(model.input(src), zeros((1,), src))
        result = opset.convert(OF_BOOLS[alg](bools, indices(axes), keep_dims=True), element_type(dst))
    else:
        decline_if(alg not in OF_NUMBERS, "OpenVINO's norms have no eps, a p of 1 or 2, and take the root")
        decline_if(problem.sdt != problem.ddt, "OpenVINO's reductions do not convert")
        result = getattr(opset, f"reduce_{alg}")(model.input(src), indices(axes), keep_dims=True)
    model.output(result, dst)
    return StagedCall(model.runner(), staging)
