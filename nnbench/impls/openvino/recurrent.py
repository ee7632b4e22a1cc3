"""OpenVINO's LSTMSequence, GRUSequence and RNNSequence: a node for each layer. Compiling packs its constant weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import openvino.opset13 as opset

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import (
    only_activation,
    reorder_gates,
    require_features,
    require_zero_empty_state,
    stage_or_zeros,
)
from nnbench.impls.openvino.model import Model, indices
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

DIRECTIONS = {"fwd": "forward", "rev": "reverse", "bi": "bidirectional"}
GATE_ORDERS = {"lstm": "fizo", "gru": "urn", "elman": "h"}
# It wants the batch first: X is [N,T,C], Y is [N,D,T,H], and a layer's state is [N,D,H].
STATE_ORDER = (0, 2, 1, 3)


def weights(problem: Recurrent, tensors: Tensors, name: str) -> Any:
    """Return a constant in OpenVINO's order of gates, with the gates and the cells as one axis."""
    if name not in tensors:
        return opset.constant(np.zeros((problem.directions, problem.bias_rows * problem.dhc), np.float32))
    values = reorder_gates(tensors[name].read(), problem.gates, GATE_ORDERS[problem.driver])
    return opset.constant(values.reshape(problem.directions, -1, *values.shape[3:]))


def sequence_operator(problem: Recurrent) -> Callable[..., Any]:
    if isinstance(problem, Gru):
        return partial(opset.gru_sequence, linear_before_reset=problem.lbr)
    if problem.driver == "elman":
        activation = only_activation(problem, "OpenVINO", ("tanh", "relu", "sigmoid"))
        return partial(opset.rnn_sequence, activations=[activation.name])
    return partial(opset.lstm_sequence)


def recurrent(problem: Recurrent, tensors: Tensors, device: Device) -> Call:
    require_features(problem, "OpenVINO", "--dir=rev", "--with=lens", "--lbr=false")
    decline_if(problem.dt != "f32", f"OpenVINO is given its {problem.cell_name} only in f32")
    require_zero_empty_state(problem, "OpenVINO")
    operator = sequence_operator(problem)
    staging = Staging(tensors)
    model = Model()
    initial, final = (
        [stage_or_zeros(problem, staging, name, STATE_ORDER).transpose(STATE_ORDER) for name in names]
        for names in (problem.states.keys(), problem.states.values())
    )
    if "lens" in tensors:
        lens = model.input(staging.dense("lens"))
    else:
        lens = opset.constant(np.full(problem.mb, problem.t, np.int32))
    # Its kernel has the steps first, and it drops transposes around a node that only undo its own.
    x = opset.transpose(model.input(staging.dense("src")), indices([1, 0, 2]))
    for layer in range(problem.l):
        w, r, b = (weights(problem, tensors, f"{name}{layer}") for name in "wrb")
        start = [model.input(state[layer]) for state in initial]
        y, *ends = operator(x, *start, lens, w, r, b, problem.dhc, DIRECTIONS[problem.dir]).outputs()
        for end, state in zip(ends, final, strict=True):
            model.output(end, state[layer])
        x = opset.reshape(opset.transpose(y, indices([0, 2, 1, 3])), indices([0, 0, -1]), special_zero=True)
    model.output(opset.transpose(y, indices([2, 0, 1, 3])), stage_or_zeros(problem, staging, "dst"))
    return StagedCall(model.runner(), staging)


lstm = gru = elman = recurrent
