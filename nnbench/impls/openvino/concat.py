"""OpenVINO's Concat, between the Transposes that a change of layout takes."""

from typing import Any

import openvino.opset13 as opset

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.concat import LayoutOperators, joined
from nnbench.impls.openvino.model import Model, indices, zeros
from nnbench.plugin import Call, Device
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import Tensors


def crop(values: Any, dims: Dims) -> Any:
    return opset.slice(values, indices([0] * len(dims)), indices(dims), indices([1] * len(dims)))


def concat(problem: Concat, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.attr_scales or problem.sdt != problem.ddt, "OpenVINO's Concat neither scales nor converts")
    decline_if(problem.sdt == "f64", "OpenVINO runs f64 as f32")
    decline_if(0 in problem.dims, "OpenVINO is given no empty tensor")
    operators = LayoutOperators(
        transpose=lambda values, order: opset.transpose(values, indices(order)),
        reshape=lambda values, dims: opset.reshape(values, indices(dims), special_zero=False),
        crop=crop,
        concat=opset.concat,
        zeros=lambda dims: zeros(dims, tensors["dst"].data),
    )
    staging = Staging(tensors)
    model = Model()
    model.output(*joined(operators, problem, staging, model.input))
    return StagedCall(model.runner(), staging)
