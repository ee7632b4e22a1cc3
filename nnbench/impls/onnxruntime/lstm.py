"""ONNX's LSTM: a node per layer, joined as exporters join them. Constant weights are packed by the session."""

from typing import Any

import numpy as np

from nnbench.drivers.lstm.activations import PARAMETERS
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.lstm import reorder_gates, require_features, stage_or_zeros
from nnbench.impls.onnxruntime.graph import Graph
from nnbench.plugin import Call, Device
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

OFFERED = ("--dir=rev", "--with=peep", "--with=lens", "--act", "--couple=onnx", "--clip")
DIRECTIONS = {"fwd": "forward", "rev": "reverse", "bi": "bidirectional"}
Y_ORDER = (0, 2, 1, 3)  # ONNX's Y is [T,D,N,H]
NODE_INPUTS = ("x", "w", "r", "b", "lens", "h0", "c0", "peep")
NODE_OUTPUTS = ("y", "hn", "cn")
ABSENT = ""  # ONNX's name for an optional input or output that is left out


def attributes(problem: Lstm) -> dict[str, Any]:
    """Return the node's attributes. ONNX Runtime reads the activations' names in any letter case."""
    used = [activation for direction in range(problem.directions) for activation in problem.activations(direction)]
    return {
        "hidden_size": problem.dhc,
        "direction": DIRECTIONS[problem.dir],
        "input_forget": int(problem.couple == "onnx"),
        "clip": float(problem.clip) or None,
        "activations": [activation.name for activation in used],
        "activation_alpha": [float(a.alpha) for a in used if len(PARAMETERS[a.name]) > 0] or None,
        "activation_beta": [float(a.beta) for a in used if len(PARAMETERS[a.name]) > 1] or None,
    }


def weights(problem: Lstm, tensors: Tensors, layer: int) -> dict[str, Array]:
    """Return a layer's weights in ONNX's order of gates, with the gates and the cells as one axis."""
    arrays = {}
    for name in problem.weights(layer):
        tensor = tensors[f"{name}{layer}"]
        values = reorder_gates(tensor, "ifo", "iof") if name == "peep" else reorder_gates(tensor, problem.gates, "iofz")
        arrays[name] = values.reshape(problem.directions, -1, *values.shape[3:])
    if "b" in arrays:  # ONNX has one bias for W, and one for R
        arrays["b"] = np.concatenate([arrays["b"], np.zeros_like(arrays["b"])], axis=1)
    return arrays


def lstm(problem: Lstm, tensors: Tensors, device: Device) -> Call:
    require_features(problem, "ONNX Runtime", *OFFERED)
    decline_if(problem.dt == "bf16", "ONNX Runtime has no LSTM of this type")
    keeps_state = "lens" in tensors and tensors.keys() & {"h0", "c0"} and problem.empty_state == "keep"
    decline_if(keeps_state, "with lens and a start state, ONNX Runtime's LSTM is that of --empty-state=zero")
    staging = Staging(tensors)
    states = {name: staging.dense(name) for name in ("h0", "c0", "hn", "cn") if name in tensors}
    graph = Graph()
    x = graph.input(staging.dense("src"))
    lens = graph.input(staging.dense("lens")) if "lens" in tensors else ABSENT
    for layer in range(problem.l):
        is_last = layer == problem.l - 1
        values = {"x": x, "lens": lens}
        for name, weight in weights(problem, tensors, layer).items():
            values[name] = graph.constant(weight)
        for name, state in states.items():
            values[name] = graph.input(state[layer]) if name in NODE_INPUTS else graph.output(state[layer])
        if is_last:
            values["y"] = graph.output(stage_or_zeros(problem, staging, "dst", Y_ORDER).transpose(Y_ORDER))
        else:
            values["y"] = graph.new_name()
        inputs = [values.get(name, ABSENT) for name in NODE_INPUTS]
        outputs = [values.get(name, ABSENT) for name in NODE_OUTPUTS]
        graph.node("LSTM", inputs, outputs, **attributes(problem))
        if not is_last:  # from [T,D,N,H] to the next layer's [T,N,D*H]
            transposed = graph.node("Transpose", [values["y"]], perm=Y_ORDER)
            x = graph.node("Reshape", [transposed, graph.constant(np.array([0, 0, -1], np.int64))])
    return StagedCall(graph.runner(), staging)
