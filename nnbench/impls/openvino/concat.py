"""OpenVINO's Concat. Every tensor is given to it with its axes in the order that they have in dst."""

import openvino.opset13 as opset

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.staging import StagedCall, Staging, outer_order
from nnbench.impls._peers import decline_if
from nnbench.impls.openvino.model import Model
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.attr_scales or problem.sdt != problem.ddt, "OpenVINO's Concat neither scales nor converts")
    decline_if(0 in problem.dims, "OpenVINO is given no empty tensor")
    staging = Staging(tensors)
    order = outer_order(tensors["dst"])
    *sources, dst = (staging.dense(name, order).transpose(order) for name in tensors)
    model = Model()
    model.output(
        opset.concat([model.input(source) for source in sources if source.size], order.index(problem.axis)), dst
    )
    return StagedCall(model.runner(), staging)
