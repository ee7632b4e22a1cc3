"""OpenVINO's LSTMSequence: a node for each layer. Its weights are constants, which compiling packs."""

from typing import Any

import numpy as np
import openvino.opset13 as opset

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.lstm import reorder_gates, require_features, stage_or_zeros
from nnbench.impls.openvino.model import Model, indices
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

DIRECTIONS = {"fwd": "forward", "rev": "reverse", "bi": "bidirectional"}
# It wants the batch first: X is [N,T,C], Y is [N,D,T,H], and a layer's state is [N,D,H].
STATE_ORDER = (0, 2, 1, 3)


def weights(problem: Lstm, tensors: Tensors, name: str) -> Any:
    """Return a constant in OpenVINO's order of gates, with the gates and the cells as one axis."""
    if name not in tensors:
        return opset.constant(np.zeros((problem.directions, 4 * problem.dhc), np.float32))
    values = reorder_gates(tensors[name], problem.gates, "fizo")
    return opset.constant(values.reshape(problem.directions, -1, *values.shape[3:]))


def lstm(problem: Lstm, tensors: Tensors, device: Device) -> Call:
    require_features(problem, "OpenVINO", "--dir=rev", "--with=lens")
    decline_if(problem.dt != "f32", "OpenVINO is given an LSTM only in f32")
    keeps_state = "lens" in tensors and tensors.keys() & {"h0", "c0"} and problem.empty_state == "keep"
    decline_if(keeps_state, "with lens and a start state, OpenVINO's LSTM is that of --empty-state=zero")
    staging = Staging(tensors)
    model = Model()
    h0, c0, hn, cn = (
        stage_or_zeros(problem, staging, name, STATE_ORDER).transpose(STATE_ORDER) for name in ("h0", "c0", "hn", "cn")
    )
    if "lens" in tensors:
        lens = model.input(staging.dense("lens"))
    else:
        lens = opset.constant(np.full(problem.mb, problem.t, np.int32))
    # Its kernel has the steps first, and it drops transposes around a node that only undo its own.
    x = opset.transpose(model.input(staging.dense("src")), indices([1, 0, 2]))
    for layer in range(problem.l):
        w, r, b = (weights(problem, tensors, f"{name}{layer}") for name in "wrb")
        start = (model.input(h0[layer]), model.input(c0[layer]))
        y, h, c = opset.lstm_sequence(x, *start, lens, w, r, b, problem.dhc, DIRECTIONS[problem.dir]).outputs()
        model.output(h, hn[layer])
        model.output(c, cn[layer])
        x = opset.reshape(opset.transpose(y, indices([0, 2, 1, 3])), indices([0, 0, -1]), special_zero=True)
    model.output(opset.transpose(y, indices([2, 0, 1, 3])), stage_or_zeros(problem, staging, "dst"))
    return StagedCall(model.runner(), staging)
