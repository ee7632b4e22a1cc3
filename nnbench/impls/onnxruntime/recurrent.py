"""ONNX's LSTM, GRU and RNN: a node per layer, joined as exporters join them. The session packs constant weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.activations import PARAMETERS
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import (
    reorder_gates,
    require_features,
    require_zero_empty_state,
    stage_or_zeros,
    two_biases,
)
from nnbench.impls.onnxruntime.graph import STANDARD, Graph
from nnbench.plugin import Call, Device
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.tensor import Tensors

OFFERED = ("--dir=rev", "--with=peep", "--with=lens", "--act", "--couple=onnx", "--clip", "--lbr=false")
GATE_ORDERS = {"lstm": "iofz", "gru": "urn", "elman": "h"}
DIRECTIONS = {"fwd": "forward", "rev": "reverse", "bi": "bidirectional"}
ACTIVATIONS = {name.lower(): name for name in ("LeakyRelu", "ThresholdedRelu", "ScaledTanh", "HardSigmoid")}
Y_ORDER = (0, 2, 1, 3)  # ONNX's Y is [T,D,N,H]
NODE_INPUTS = ("x", "w", "r", "b", "lens", "h0")
LSTM_INPUTS = (*NODE_INPUTS, "c0", "peep")
ABSENT = ""  # ONNX's name for an optional input or output that is left out


class Operator(NamedTuple):
    name: str
    domain: str
    inputs: tuple[str, ...]
    constants: Callable[[Any, Tensors, int], Arrays]  # of a problem's layer, by the names in `inputs`


def own_attributes(problem: Recurrent) -> dict[str, int]:
    if isinstance(problem, Lstm):
        return {"input_forget": int(problem.couple == "onnx")}
    return {"linear_before_reset": int(problem.lbr)} if isinstance(problem, Gru) else {}


def attributes(problem: Recurrent) -> dict[str, Any]:
    """Return the node's attributes."""
    used = [activation for direction in range(problem.directions) for activation in problem.activations(direction)]
    return {
        "hidden_size": problem.dhc,
        "direction": DIRECTIONS[problem.dir],
        **own_attributes(problem),
        "clip": float(problem.clip) or None,
        "activations": [ACTIVATIONS.get(activation.name, activation.name.title()) for activation in used],
        "activation_alpha": [float(a.alpha) for a in used if len(PARAMETERS[a.name]) > 0] or None,
        "activation_beta": [float(a.beta) for a in used if len(PARAMETERS[a.name]) > 1] or None,
    }


def weights(problem: Recurrent, tensors: Tensors, layer: int) -> Arrays:
    """Return a layer's weights in ONNX's order of gates, with the gates and the cells as one axis."""
    order = GATE_ORDERS[problem.driver]
    arrays = {}
    for name in problem.weights(layer):
        weight = tensors[f"{name}{layer}"].read()
        values = reorder_gates(weight, "ifo", "iof") if name == "peep" else reorder_gates(weight, problem.gates, order)
        if name == "b":
            values = np.concatenate(two_biases(values, order), axis=1)
        arrays[name] = values.reshape(problem.directions, -1, *values.shape[3:])
    return arrays


def network(problem: Recurrent, tensors: Tensors, operator: Operator) -> Call:
    staging = Staging(tensors)
    states = {name: staging.dense(name) for pair in problem.states.items() for name in pair if name in tensors}
    graph = Graph()
    x = graph.input(staging.dense("src"))
    lens = graph.input(staging.dense("lens")) if "lens" in tensors else ABSENT
    for layer in range(problem.l):
        is_last = layer == problem.l - 1
        values = {"x": x, "lens": lens}
        for name, weight in operator.constants(problem, tensors, layer).items():
            values[name] = graph.constant(weight)
        for name, state in states.items():
            values[name] = graph.input(state[layer]) if name in problem.states else graph.output(state[layer])
        if is_last:
            values["y"] = graph.output(stage_or_zeros(problem, staging, "dst", Y_ORDER).transpose(Y_ORDER))
        else:
            values["y"] = graph.new_name()
        inputs = [values.get(name, ABSENT) for name in operator.inputs]
        outputs = [values.get(name, ABSENT) for name in ("y", *problem.states.values())]
        graph.node(operator.name, inputs, outputs, domain=operator.domain, **attributes(problem))
        if not is_last:  # from [T,D,N,H] to the next layer's [T,N,D*H]
            transposed = graph.node("Transpose", [values["y"]], perm=Y_ORDER)
            x = graph.node("Reshape", [transposed, graph.constant(np.array([0, 0, -1], np.int64))])
    return StagedCall(graph.runner(), staging)


def recurrent(problem: Recurrent, tensors: Tensors, device: Device) -> Call:
    require_features(problem, "ONNX Runtime", *OFFERED)
    decline_if(problem.dt == "bf16", f"ONNX Runtime has no {problem.cell_name} of this type")
    require_zero_empty_state(problem, "ONNX Runtime")
    inputs = LSTM_INPUTS if problem.driver == "lstm" else NODE_INPUTS
    return network(problem, tensors, Operator(problem.cell_name, STANDARD, inputs, weights))


lstm = gru = elman = recurrent
