"""ONNX's Reduce operators, on the axes in the order that they have in memory."""

import numpy as np
from onnx import TensorProto

from nnbench.drivers.contract.problem import Contract
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.contract import in_memory_order, plain_algorithm
from nnbench.impls.onnxruntime.graph import Graph, element_type
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

OF_NUMBERS = ("sum", "prod", "max", "min", "mean", "l1", "l2", "sum_square")
OF_BOOLS = {"all": "min", "any": "max"}


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    alg = plain_algorithm(problem)
    staging = Staging(tensors)
    src, dst, reduced_axes = in_memory_order(problem, staging)
    graph = Graph()

    def reduce(name: str, values: str) -> str:
        axes = graph.constant(np.array(reduced_axes, np.int64))
        return graph.node(f"Reduce{name.title().replace('_', '')}", [values, axes], noop_with_empty_axes=1)

    if alg in OF_BOOLS:
        decline_if(0 in problem.dims, "ONNX Runtime reduces no empty tensor of bools")
        bools = graph.node("Cast", [graph.input(src)], to=TensorProto.BOOL)
        graph.node("Cast", [reduce(OF_BOOLS[alg], bools)], to=element_type(dst))
    else:
        decline_if(alg not in OF_NUMBERS, "ONNX's norms have no eps, and a p of 1 or 2")
        decline_if(problem.sdt != problem.ddt, "ONNX's reductions do not convert")
        decline_if(problem.sdt in ("s8", "u8") and alg not in ("max", "min"), "ONNX has only max and min of bytes")
        reduce(alg, graph.input(src))
    graph.end_in(dst)
    return StagedCall(graph.runner(), staging)
