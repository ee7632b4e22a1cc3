"""PyTorch's recurrent operators, and the weights in the form that they take."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import TypeVar

import numpy as np
import torch

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import one_bias, only_activation, reorder_gates, require_features, two_biases
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

# Each operator, and its number in both cuDNN and PyTorch's binding of oneDNN.
MODES = {"rnn_relu": 0, "rnn_tanh": 1, "lstm": 2, "gru": 3}
GATE_ORDERS = {"lstm": "ifzo", "gru": "run", "elman": "h"}
MAX_PERSISTENT_CELLS = 192  # up to here, PyTorch may pick cuDNN's persistent algorithm
Network = Callable[..., tuple[torch.Tensor, ...]]  # from the input and the start states to dst and the final states
Weight = TypeVar("Weight")

warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN")


def require_offered(problem: Recurrent) -> None:
    require_features(problem, "PyTorch", "--with=proj", "--with=lens")
    decline_if("proj" in problem.with_ and problem.dic >= problem.dhc, "PyTorch's projection must be narrower than dhc")


def operator_name(problem: Recurrent) -> str:
    if problem.driver == "elman":
        return f"rnn_{only_activation(problem, 'PyTorch', ('tanh', 'relu')).name}"
    return problem.driver


def onednn_has(type: str) -> bool:
    """Tell whether PyTorch hands work in this type to oneDNN on this processor."""
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return False
    ops = torch.ops.mkldnn
    return bool({"f32": True, "bf16": ops._is_mkldnn_bf16_supported(), "f16": ops._is_mkldnn_fp16_supported()}[type])


def needs_packed_sequence(problem: Recurrent, device: TorchDevice) -> bool:
    """cuDNN's persistent algorithm falls short of f32's accuracy, and a packed sequence avoids it."""
    small = problem.dhc <= MAX_PERSISTENT_CELLS and "proj" not in problem.with_
    return "lens" in problem.with_ or (device.kind == "gpu" and problem.dt == "f32" and small)


def read_parameters(problem: Recurrent, tensors: Tensors, prefix: str = "") -> list[Array]:
    """Return the weights in PyTorch's order. Each direction of each layer has w, r, two biases and the projection."""
    order = GATE_ORDERS[problem.driver]
    parameters = []
    for layer in range(problem.l):
        weights = {kind: tensors[prefix + name].read() for kind, name in problem.weight_names(0, layer).items()}
        gated = [reorder_gates(weights[kind], problem.gates, order) for kind in "wr"]
        if "b" in weights:
            gated += two_biases(reorder_gates(weights["b"], problem.gates, order), order)
        of_layer = [weight.reshape(problem.directions, -1, *weight.shape[3:]) for weight in gated]
        if "proj" in weights:
            of_layer.append(weights["proj"])
        parameters += [weight[direction] for direction, weight in product(range(problem.directions), of_layer)]
    return parameters


def named_gradients(problem: Recurrent, gradients: list[Array]) -> dict[str, Array]:
    """Undo `read_parameters` for the parameters' gradients. The keys are the names of the weights."""
    order = GATE_ORDERS[problem.driver]
    by_cell = of_each_cell(problem, gradients)
    named = {}
    for layer in range(problem.l):
        names = problem.weight_names(0, layer)
        by_direction = [by_cell[layer, direction] for direction in range(problem.directions)]
        stacked = [np.stack(parts) for parts in zip(*by_direction, strict=True)]
        if "proj" in names:
            named[names["proj"]] = stacked.pop()
        w, r, *biases = (part.reshape(problem.directions, len(order), problem.dhc, *part.shape[2:]) for part in stacked)
        gated = {"w": w, "r": r}
        if biases:
            gated["b"] = one_bias(biases[0], biases[1], order, problem.bias_rows)
        named |= {names[kind]: reorder_gates(gradient, order, problem.gates) for kind, gradient in gated.items()}
    return named


def of_each_cell(problem: Recurrent, parameters: list[Weight]) -> dict[tuple[int, int], list[Weight]]:
    """Group the parameters by layer and direction."""
    cells = list(product(range(problem.l), range(problem.directions)))
    count = len(parameters) // len(cells)
    return {cell: parameters[number * count : (number + 1) * count] for number, cell in enumerate(cells)}


def put_parameters(problem: Recurrent, tensors: Tensors, device: TorchDevice) -> list[torch.Tensor]:
    """On a GPU they are views of cuDNN's one buffer. nn.LSTM.flatten_parameters would leave bf16 out."""
    parameters = list(map(device.put, read_parameters(problem, tensors)))
    if device.kind == "gpu":
        per_cell = len(parameters) // (problem.l * problem.directions)
        mode = MODES[operator_name(problem)]
        sizes = (problem.dhc, problem.dic if "proj" in problem.with_ else 0, problem.l)
        batch_first = False
        bidirectional = problem.directions == 2
        torch._cudnn_rnn_flatten_weight(parameters, per_cell, problem.slc, mode, *sizes, batch_first, bidirectional)
    return parameters


def whole_network(problem: Recurrent, operator: Network, packed: bool) -> Network:
    """Run all layers by one call of an operator such as torch.lstm. That still needs its weights, as `params`."""
    settings = {
        "has_biases": "bias" in problem.with_,
        "num_layers": problem.l,
        "dropout": 0.0,
        "train": problem.prop != "FWD_I",
        "bidirectional": problem.directions == 2,
    }
    if not packed:
        settings["batch_first"] = False
    network = partial(operator, **settings)
    if problem.driver == "lstm":
        return network
    # The other cells take their one state without a list.
    return lambda *arguments, params: network(*arguments[:-1], *arguments[-1], params=params)


def float_network(problem: Recurrent, packed: bool) -> Network:
    return whole_network(problem, getattr(torch, operator_name(problem)), packed)
