"""ONNX's Reduce operators, on the axes in the order that they have in memory."""

import numpy as np

from nnbench.drivers.contract.problem import Contract
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.staging import StagedCall, Staging, outer_order
from nnbench.impls.onnxruntime.graph import Graph
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

ALGORITHMS = ("sum", "prod", "max", "min", "mean", "l1", "l2")


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.alg not in ALGORITHMS, f"ONNX has no --alg={problem.alg}")
    decline_if(problem.sdt != problem.ddt, "ONNX's reductions do not convert")
    decline_if(problem.sdt in ("s8", "u8") and problem.alg not in ("max", "min"), "ONNX has only max and min of bytes")
    staging = Staging(tensors)
    src_order = outer_order(tensors["src"])
    dst_order = tuple(problem.source_axes.index(axis) for axis in src_order)
    src = staging.dense("src", src_order).transpose(src_order)
    dst = staging.dense("dst", dst_order).transpose(dst_order)
    graph = Graph()
    axes = graph.constant(np.array(sorted(src_order.index(axis) for axis in problem.axes), np.int64))
    graph.node(f"Reduce{problem.alg.title()}", [graph.input(src), axes], [graph.output(dst)], noop_with_empty_axes=1)
    return StagedCall(graph.runner(), staging)
