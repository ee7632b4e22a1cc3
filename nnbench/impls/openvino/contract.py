"""OpenVINO's Reduce operators, on the axes in the order that they have in memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import openvino.opset13 as opset

from nnbench.drivers.contract.problem import Contract
from nnbench.impls._arrays.staging import StagedCall
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.contract import GraphOperands, plain_algorithm
from nnbench.impls._peers.post_ops import ARRAY_FUNCTIONS, chain_of
from nnbench.impls.openvino.model import Model, element_type, indices, zeros
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import F8_TYPES

OF_NUMBERS = ("sum", "prod", "max", "min", "mean", "l1", "l2")
OF_BOOLS = {"all": opset.reduce_logical_and, "any": opset.reduce_logical_or}
# The operators by the post-ops' names. Most are spelt as in NumPy.
NAMES = ARRAY_FUNCTIONS | {"eq": "equal", "pow": "power", "where": "select", "logistic": "sigmoid"}
NAMES |= {"leaky_relu": "prelu", "relu": "relu", "mish": "mish", "softplus": "softplus"}


def with_f32_constants(operator: Callable[..., Any], *inputs: Any) -> Any:
    return operator(*(opset.constant(np.float32(each)) if isinstance(each, float) else each for each in inputs))


OPERATORS: dict[str, Callable[..., Any]] = {
    **{kind: partial(with_f32_constants, getattr(opset, name)) for kind, name in NAMES.items() if kind != "clip"},
    "to_f32": lambda values: opset.convert(values, "f32"),
    "clip": opset.clamp,
    "elu": opset.elu,
    "gelu_erf": lambda values: opset.gelu(values, "erf"),
    "gelu_tanh": lambda values: opset.gelu(values, "tanh"),
}


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    alg = plain_algorithm(problem)
    decline_if({problem.sdt, problem.ddt} & {*F8_TYPES}, "OpenVINO reduces no f8")
    decline_if(0 in problem.dims, "OpenVINO is given no empty tensor")
    decline_if(not problem.axes, "OpenVINO takes an empty list of axes as a copy")
    staging = GraphOperands(problem, tensors)
    src = staging.src
    dst = staging.dst
    axes = indices(staging.reduced_axes)
    model = Model()
    if alg in OF_BOOLS:
        bools = opset.not_equal(model.input(src), zeros((1,), src))
        result = opset.convert(OF_BOOLS[alg](bools, axes, keep_dims=True), element_type(dst))
    else:
        decline_if(alg not in OF_NUMBERS, "OpenVINO's norms have no eps, a p of 1 or 2, and take the root")
        decline_if(problem.sdt != problem.ddt, "OpenVINO's reductions do not convert")
        result = getattr(opset, f"reduce_{alg}")(model.input(src), axes, keep_dims=True)
    operands = {name: model.input(array) for name, array in staging.operands.items()}
    model.output(chain_of(OPERATORS, problem)(result, operands), dst)
    return StagedCall(model.runner(), staging)
