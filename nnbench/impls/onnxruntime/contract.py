"""ONNX's Reduce operators, on the axes in the order that they have in memory."""

from functools import partial

import numpy as np
from onnx import TensorProto

from nnbench.drivers.contract.problem import Contract
from nnbench.impls._arrays.staging import StagedCall
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.contract import GraphOperands, plain_algorithm
from nnbench.impls._peers.post_ops import Operators, chain_of
from nnbench.impls.onnxruntime.graph import Graph, element_type
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import F8_TYPES

OF_NUMBERS = ("sum", "prod", "max", "min", "mean", "l1", "l2", "sum_square")
OF_BOOLS = {"all": "min", "any": "max"}
# The operators that take no attribute, by the post-ops' names.
PLAIN_OPERATORS = {name: name.title() for name in ("add", "sub", "mul", "div", "min", "max", "abs", "exp", "log")}
PLAIN_OPERATORS |= {name: name.title() for name in ("sqrt", "tanh", "round", "pow", "clip", "relu", "mish", "where")}
PLAIN_OPERATORS |= {"softplus": "Softplus", "logistic": "Sigmoid", "gelu_erf": "Gelu", "eq": "Equal"}
PLAIN_OPERATORS |= {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


def operators_of(graph: Graph) -> Operators:
    def node(operator: str, *inputs: str | float, **attributes: object) -> str:
        names = [each if isinstance(each, str) else graph.constant(np.array(each, np.float32)) for each in inputs]
        return graph.node(operator, names, **attributes)  # type: ignore[arg-type]

    return {kind: partial(node, operator) for kind, operator in PLAIN_OPERATORS.items()} | {
        "to_f32": partial(node, "Cast", to=TensorProto.FLOAT),
        "ne": lambda y, operand: node("Not", node("Equal", y, operand)),
        "gelu_tanh": partial(node, "Gelu", approximate="tanh"),
        "elu": lambda y, alpha: node("Elu", y, alpha=alpha),
        "leaky_relu": lambda y, alpha: node("LeakyRelu", y, alpha=alpha),
    }


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    alg = plain_algorithm(problem)
    staging = GraphOperands(problem, tensors)
    src = staging.src
    dst = staging.dst
    decline_if({problem.sdt, problem.ddt} & {*F8_TYPES}, "ONNX reduces no f8")
    graph = Graph()

    def reduce(name: str, values: str) -> str:
        axes = graph.constant(np.array(staging.reduced_axes, np.int64))
        return graph.node(f"Reduce{name.title().replace('_', '')}", [values, axes], noop_with_empty_axes=1)

    if alg in OF_BOOLS:
        decline_if(0 in problem.dims, "ONNX Runtime reduces no empty tensor of bools")
        bools = graph.node("Cast", [graph.input(src)], to=TensorProto.BOOL)
        result = graph.node("Cast", [reduce(OF_BOOLS[alg], bools)], to=element_type(dst))
    else:
        decline_if(alg not in OF_NUMBERS, "ONNX's norms have no eps, and a p of 1 or 2")
        decline_if(problem.sdt != problem.ddt, "ONNX's reductions do not convert")
        decline_if(problem.sdt in ("s8", "u8") and alg not in ("max", "min"), "ONNX has only max and min of bytes")
        result = reduce(alg, graph.input(src))
    operands = {name: graph.input(array) for name, array in staging.operands.items()}
    chain_of(operators_of(graph), problem)(result, operands)
    graph.end_in(dst)
    return StagedCall(graph.runner(), staging)
