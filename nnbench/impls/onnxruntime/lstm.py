"""ONNX's LSTM: a node per layer, joined as exporters join them. Constant weights are packed by the session."""

from typing import Any

import numpy as np

from nnbench.drivers.lstm.activations import PARAMETERS
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.lstm import regated, require_features, staged
from nnbench.impls._peers.staging import StagedCall, Staging
from nnbench.impls.onnxruntime.graph import Graph
from nnbench.plugin import Call, Device
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

OFFERED = "--dir=rev", "--with=peep", "--with=lens", "--act", "--couple=onnx", "--clip"
DIRECTIONS = {"fwd": "forward", "rev": "reverse", "bi": "bidirectional"}
Y_ORDER = 0, 2, 1, 3  # Y is [T,D,N,H]


def attributes(problem: Lstm) -> dict[str, Any]:
    """ONNX Runtime reads the activations' names in any case."""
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
    found = {}
    for name in problem.weights(layer):
        tensor = tensors[f"{name}{layer}"]
        values = regated(tensor, "ifo", "iof") if name == "peep" else regated(tensor, problem.gates, "iofz")
        found[name] = values.reshape(problem.directions, -1, *values.shape[3:])
    if "b" in found:
        found["b"] = np.concatenate([found["b"], np.zeros_like(found["b"])], 1)
    return found


def lstm(problem: Lstm, tensors: Tensors, device: Device) -> Call:
    require_features(problem, "ONNX Runtime", *OFFERED)
    decline_if(problem.dt == "bf16", "ONNX Runtime has no LSTM of this type")
    keeps_state = "lens" in tensors and tensors.keys() & {"h0", "c0"} and problem.empty_state == "keep"
    decline_if(keeps_state, "with lens and a start state, ONNX Runtime's LSTM is that of --empty-state=zero")
    staging, graph = Staging(tensors), Graph()
    states = {name: staging.dense(name) for name in ("h0", "c0", "hn", "cn") if name in tensors}
    x, lens = graph.input(staging.dense("src")), graph.input(staging.dense("lens")) if "lens" in tensors else ""
    for layer in range(problem.l):
        named = {name: graph.constant(values) for name, values in weights(problem, tensors, layer).items()}
        for name, state in states.items():
            named[name] = (graph.input if name.endswith("0") else graph.output)(state[layer])
        w, r, b, h0, c0, peep, hn, cn = (
            named.get(name, "") for name in ("w", "r", "b", "h0", "c0", "peep", "hn", "cn")
        )
        last = layer == problem.l - 1
        y = graph.output(staged(problem, staging, "dst", Y_ORDER).transpose(Y_ORDER)) if last else graph.new_name()
        graph.node("LSTM", [x, w, r, b, lens, h0, c0, peep], [y, hn, cn], **attributes(problem))
        if not last:
            by_rows = graph.node("Transpose", [y], perm=Y_ORDER)
            x = graph.node("Reshape", [by_rows, graph.constant(np.array([0, 0, -1], np.int64))])
    return StagedCall(graph.bound(), staging)
