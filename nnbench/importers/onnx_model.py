"""The layers of an ONNX model and, on request, the weights of its LSTMs as files for --load."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nnbench.drivers.base import require
from nnbench.drivers.lstm.problem import Lstm
from nnbench.errors import Invalid, Unsupported
from nnbench.importers.batch import Layer, one_line, translated
from nnbench.importers.onnx_file import read_model
from nnbench.importers.onnx_nodes import LSTM_INPUTS, Node, is_wanted, translate
from nnbench.importers.onnx_values import MAX_ELEMENTS, Values
from nnbench.tensors import files
from nnbench.tensors.arrays import Arrays, convert

WEIGHTS = {"w": "w0", "r": "r0", "bias": "b0", "peep": "peep0"}


def lstm_inputs(node: Node, problem: Lstm) -> Arrays:
    """The model's constants, and seeded random values for what it is given when it runs."""
    arrays, rng = {}, np.random.default_rng(0)
    for role, source in zip(LSTM_INPUTS, node.proto.input, strict=False):
        name = WEIGHTS.get(role, role)
        if name not in problem.inputs:
            continue
        spec = problem.inputs[name]
        require(math.prod(spec.dims) <= MAX_ELEMENTS, f"{name} has more than the limit of {MAX_ELEMENTS} elements")
        if role in WEIGHTS or source in node.values.sources:
            values = node.values.array(source)
            if role == "bias":  # one for w, and one for r
                values = values.astype(np.float64).reshape(problem.directions, 2, -1).sum(1)
            elif role == "peep":  # from iof
                values = values.reshape(spec.dims)[:, [0, 2, 1]]
            elif role in ("src", "h0", "c0") and problem.tag == ("ntc",):
                values = values.swapaxes(0, 1)
        else:
            values = np.full(spec.dims, problem.t) if role == "lens" else rng.uniform(-1, 1, spec.dims)
        arrays[name] = convert(values.reshape(spec.dims), spec.type)
    require(arrays.keys() == problem.inputs.keys(), "the node lacks a weight")
    problem.validate_values(arrays.__getitem__)
    return arrays


def with_weights(layer: Layer, node: Node, problem: Lstm, stem: Path) -> Layer:
    try:
        arrays = lstm_inputs(node, problem)
    except (Unsupported, Invalid, ValueError) as refusal:
        return replace(layer, remark=f"its weights are not saved: {refusal}")
    path = stem.with_name(f"{stem.name}_{re.sub('[^A-Za-z0-9]+', '_', layer.name).strip('_')[:60]}.npz")
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_arrays(path, arrays | {files.PROBLEM: np.array(str(problem.replace(name=one_line(layer.name))))})
    return replace(layer, load=path)


def import_model(path: Path, sizes: Mapping[str, int], weights: Path | None) -> list[Layer]:
    model = read_model(path, sizes)
    layers: list[Layer] = []
    for proto, values in Values.of(model, path.absolute().parent.resolve()).walk(model.graph):
        if is_wanted(node := Node(proto, values)):
            layer = translated(node.name, partial(translate, node))
            if weights and isinstance(layer.problem, Lstm):
                layer = with_weights(layer, node, layer.problem, weights / f"{path.stem}_{len(layers)}")
            layers.append(layer)
    return layers
