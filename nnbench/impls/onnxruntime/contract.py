"""ONNX's Reduce operators, on the axes in the order that they have in memory."""

import numpy as np

from nnbench.drivers.contract.problem import Contract
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.contract import in_memory_order
from nnbench.impls.onnxruntime.graph import Graph
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

ALGORITHMS = ("sum", "prod", "max", "min", "mean", "l1", "l2")


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.alg not in ALGORITHMS, f"ONNX has no --alg={problem.alg}")
    decline_if(problem.sdt != problem.ddt, "ONNX's reductions do not convert")
    decline_if(problem.sdt in ("s8", "u8") and problem.alg not in ("max", "min"), "ONNX has only max and min of bytes")
    staging = Staging(tensors)
    src, dst, reduced_axes = in_memory_order(problem, staging)
    graph = Graph()
    axes = graph.constant(np.array(reduced_axes, np.int64))
    graph.node(f"Reduce{problem.alg.title()}", [graph.input(src), axes], [graph.output(dst)], noop_with_empty_axes=1)
    return StagedCall(graph.runner(), staging)
