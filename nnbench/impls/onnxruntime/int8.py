"""ONNX Runtime's DynamicQuantizeLSTM, which is what onnxruntime.quantization makes of an LSTM."""

import numpy as np

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.errors import Unsupported
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import gate_scales, require_features
from nnbench.impls.onnxruntime.graph import MICROSOFT
from nnbench.impls.onnxruntime.recurrent import GATE_ORDERS, LSTM_INPUTS, OFFERED, Operator, network, weights
from nnbench.plugin import Call, Device
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.tensor import Tensors


def quantised_weights(problem: Quantisable, tensors: Tensors, layer: int) -> Arrays:
    """Its matrices are the transposes of an LSTM's."""
    arrays = weights(problem, tensors, layer)
    for kind in "wr":
        steps = gate_scales(problem, tensors[f"{kind}_step{layer}"].read(), GATE_ORDERS["lstm"])
        arrays[kind] = arrays[kind].swapaxes(1, 2)
        arrays[f"{kind}_step"] = steps if problem.scaling == "per_oc" else steps.ravel()
        arrays[f"{kind}_zero"] = np.zeros_like(arrays[f"{kind}_step"], np.int8)
    return arrays


def lstm(problem: Quantisable, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.quant != "dynamic", "ONNX Runtime's int8 LSTM is that of --quant=dynamic")
    decline_if(problem.levels != "256", "ONNX Runtime has only --levels=256")
    decline_if("lens" in problem.with_, "ONNX Runtime's ranges take in what lies past lens")
    require_features(problem, "ONNX Runtime", *OFFERED)
    inputs = (*LSTM_INPUTS, "w_step", "w_zero", "r_step", "r_zero")
    return network(problem, tensors, Operator("DynamicQuantizeLSTM", MICROSOFT, inputs, quantised_weights))


def gru(problem: Quantisable, tensors: Tensors, device: Device) -> Call:
    raise Unsupported("ONNX Runtime has no int8 GRU")
