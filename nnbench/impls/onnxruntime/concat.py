"""ONNX's Concat. Every tensor is given to it with its axes in the order that they have in dst."""

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.staging import StagedCall, Staging, outer_order
from nnbench.impls._peers import decline_if
from nnbench.impls.onnxruntime.graph import Graph
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.attr_scales or problem.sdt != problem.ddt, "ONNX's Concat neither scales nor converts")
    staging = Staging(tensors)
    order = outer_order(tensors["dst"])
    *sources, dst = (staging.dense(name, order).transpose(order) for name in tensors)
    graph = Graph()
    graph.node("Concat", list(map(graph.input, sources)), [graph.output(dst)], axis=order.index(problem.axis))
    return StagedCall(graph.runner(), staging)
