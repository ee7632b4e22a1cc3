"""ONNX's Concat, between the Transposes that a change of layout takes."""

from collections.abc import Sequence

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.concat import LayoutOperators, joined
from nnbench.impls.onnxruntime.graph import Graph
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import F8_TYPES


def concat(problem: Concat, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.attr_scales or problem.sdt != problem.ddt, "ONNX's Concat neither scales nor converts")
    decline_if(problem.sdt in F8_TYPES, "ONNX's Concat has no f8")
    graph = Graph()

    def integers(values: Sequence[int]) -> str:
        return graph.constant(np.array(values, np.int64))

    operators = LayoutOperators(
        transpose=lambda values, order: graph.node("Transpose", [values], perm=order),
        reshape=lambda values, dims: graph.node("Reshape", [values, integers(dims)]),
        crop=lambda values, dims: graph.node("Slice", [values, integers([0] * len(dims)), integers(dims)]),
        concat=lambda parts, axis: graph.node("Concat", parts, axis=axis),
        zeros=lambda dims: graph.constant(np.zeros(dims, tensors["dst"].dtype)),
    )
    staging = Staging(tensors)
    _, dst = joined(operators, problem, staging, graph.input)
    graph.end_in(dst)
    return StagedCall(graph.runner(), staging)
