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
from nnbench.importers.onnx_nodes import LSTM_INPUTS, Node, is_of_interest, translate
from nnbench.importers.onnx_scope import MAX_ELEMENTS, Scope
from nnbench.tensors import files
from nnbench.tensors.arrays import Array, Arrays, convert

WEIGHTS = {"w": "w0", "r": "r0", "bias": "b0", "peep": "peep0"}  # the tensor for each of these inputs of a node
MAX_NAME_IN_PATH = 60


def from_onnx(role: str, values: Array, problem: Lstm) -> Array:
    """Bring an input of an LSTM node into nnbench's convention."""
    if role == "bias":  # ONNX has one for W, and one for R
        return np.asarray(values.astype(np.float64).reshape(problem.directions, 2, -1).sum(1))
    if role == "peep":  # from the order iof to ifo
        return values.reshape(problem.directions, 3, problem.dhc)[:, [0, 2, 1]]
    if role in ("src", "h0", "c0") and problem.tag == ("ntc",):
        return values.swapaxes(0, 1)
    return values


def lstm_inputs(node: Node, problem: Lstm) -> Arrays:
    """Return the model's constants, and seeded random values for the inputs that it gets at run time."""
    arrays = {}
    rng = np.random.default_rng(0)
    for role, onnx_name in zip(LSTM_INPUTS, node.proto.input, strict=False):
        name = WEIGHTS.get(role, role)
        if name not in problem.inputs:
            continue
        spec = problem.inputs[name]
        require(math.prod(spec.dims) <= MAX_ELEMENTS, f"{name} has more than the limit of {MAX_ELEMENTS} elements")
        if role in WEIGHTS or onnx_name in node.scope.constants:
            values = from_onnx(role, node.scope.evaluate(onnx_name), problem)
        elif role == "lens":
            values = np.full(spec.dims, problem.t)
        else:
            values = rng.uniform(-1, 1, spec.dims)
        arrays[name] = convert(values.reshape(spec.dims), spec.type)
    require(arrays.keys() == problem.inputs.keys(), "the node lacks a weight")
    problem.validate_values(arrays.__getitem__)
    return arrays


def with_weights(layer: Layer, node: Node, problem: Lstm, stem: Path) -> Layer:
    """Save the inputs in a file whose path begins with `stem`. The layer then names it, or says why there is none."""
    try:
        arrays = lstm_inputs(node, problem)
    except (Unsupported, Invalid, ValueError) as refusal:
        return replace(layer, remark=f"its weights are not saved: {refusal}")
    safe_name = re.sub("[^A-Za-z0-9]+", "_", layer.name).strip("_")[:MAX_NAME_IN_PATH]
    path = stem.with_name(f"{stem.name}_{safe_name}.npz")
    path.parent.mkdir(parents=True, exist_ok=True)
    text = str(problem.replace(name=one_line(layer.name)))
    files.write_arrays(path, arrays | {files.PROBLEM: np.array(text)})
    return replace(layer, load=path)


def import_model(path: Path, sizes: Mapping[str, int], weights: Path | None) -> list[Layer]:
    """`sizes` gives values to symbolic sizes. With a folder for `weights`, those of the LSTMs are saved there."""
    model = read_model(path, sizes)
    model_folder = path.absolute().parent.resolve()
    layers: list[Layer] = []
    for proto, scope in Scope.of(model, model_folder).walk(model.graph):
        node = Node(proto, scope)
        if is_of_interest(node):
            layer = translated(node.name, partial(translate, node))
            if weights and isinstance(layer.problem, Lstm):
                layer = with_weights(layer, node, layer.problem, weights / f"{path.stem}_{len(layers)}")
            layers.append(layer)
    return layers
