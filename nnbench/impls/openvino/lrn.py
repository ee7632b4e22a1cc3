"""OpenVINO's LRN."""

import openvino.opset13 as opset

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls.openvino.model import Model, indices
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors


def lrn(problem: Lrn, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.backward, "OpenVINO's LRN runs only forward")
    decline_if(problem.ls % 2 == 0, "OpenVINO's LRN has no even window")
    decline_if(not problem.window_axes, "OpenVINO's LRN within a channel needs a spatial axis")
    decline_if(0 in problem.dims, "OpenVINO is given no empty tensor")
    staging = Staging(tensors)
    model = Model()
    src = model.input(staging.dense("src"))
    dst = opset.lrn(src, indices(problem.window_axes), problem.alpha, problem.beta, problem.k, problem.ls)
    model.output(dst, staging.dense("dst"))
    return StagedCall(model.runner(), staging)
