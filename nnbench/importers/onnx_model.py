"""The layers of an ONNX model and, on request, the weights of its recurrent ones as files for --load."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from onnx import TypeProto, helper

from nnbench.drivers.base import require
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.errors import Invalid, Unsupported, refusing_os_errors
from nnbench.importers.batch import Layer, one_line, translated
from nnbench.importers.onnx_file import called_nodes, check_sizes, read_model, with_shapes
from nnbench.importers.onnx_inputs import complete_inputs, sizes_of
from nnbench.importers.onnx_nodes import CELLS, RECURRENT_INPUTS, STEP_INPUTS, Node, is_related, translate
from nnbench.importers.onnx_scope import MAX_ELEMENTS, Operands, Scope
from nnbench.paths import add_file
from nnbench.tensors import files
from nnbench.tensors.arrays import Array, Arrays, convert

WEIGHTS = {"w": "w0", "r": "r0", "bias": "b0", "peep": "peep0"}  # the tensor for each of these inputs of a node
MAX_NAME_IN_PATH = 60


def one_bias(values: Array, problem: Recurrent) -> Array:
    """ONNX has one for W, and one for R. They add up, but for the last gate of a GRU that is linear before reset."""
    gates = len(problem.gates)
    of_input, of_state = values.astype(np.float64).reshape(problem.directions, 2, gates, -1).swapaxes(0, 1)
    summed: Array = of_input + of_state
    if problem.bias_rows == gates:
        return summed
    return np.concatenate([summed[:, :-1], of_input[:, -1:], of_state[:, -1:]], axis=1)


def from_onnx(role: str, values: Array, problem: Recurrent) -> Array:
    """Bring an input of a recurrent node into nnbench's convention."""
    if role == "bias":
        return one_bias(values, problem)
    if role == "peep":  # from the order iof to ifo
        return values.reshape(problem.directions, 3, problem.dhc)[:, [0, 2, 1]]
    if role in ("src", "h0", "c0") and problem.tag == ("ntc",):
        return values.swapaxes(0, 1)
    return values


def quantised_weights(node: Node, problem: Recurrent) -> Arrays:
    """Return a quantised LSTM's matrices, which it holds transposed, as s8 without a zero point, and their steps."""
    arrays = {}
    for kind, position in STEP_INPUTS.items():
        places = (RECURRENT_INPUTS.index(kind), position, position + 1)
        stored, steps, zero_points = (node.scope.evaluate(node.input(place)) for place in places)
        codes = stored.astype(np.int16) - zero_points.reshape(problem.directions, 1, -1)
        require((codes == codes.astype(np.int8)).all(), f"{kind} does not fit s8 without its zero point")
        arrays[f"{kind}0"] = codes.astype(np.int8).swapaxes(1, 2).reshape(problem.inputs[f"{kind}0"].dims)
        dims = problem.inputs[f"{kind}_step0"].dims
        by_gate = steps.reshape(dims if steps.ndim > 1 else (problem.directions, 1, 1))
        arrays[f"{kind}_step0"] = np.broadcast_to(by_gate, dims).astype(np.float32)
    return arrays


def recurrent_inputs(node: Node, problem: Recurrent) -> Arrays:
    """Return the model's constants, and seeded random values for the inputs that it gets at run time."""
    arrays = quantised_weights(node, problem) if node.is_quantised else {}
    rng = np.random.default_rng(0)
    for role, onnx_name in zip(RECURRENT_INPUTS, node.proto.input, strict=False):
        name = WEIGHTS.get(role, role)
        if name not in problem.inputs or name in arrays:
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


def safe_name(text: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", text).strip("_")[:MAX_NAME_IN_PATH]


def with_weights(layer: Layer, node: Node, problem: Recurrent, stem: Path) -> Layer:
    """Save the inputs in a new file whose path begins with `stem`. The layer names it, or says why there is none."""
    try:
        arrays = recurrent_inputs(node, problem)
    except (Unsupported, Invalid, ValueError) as refusal:
        return replace(layer, remark="; ".join(filter(None, [layer.remark, f"its weights are not saved: {refusal}"])))
    arrays[files.PROBLEM] = np.array(str(problem.replace(name=one_line(layer.name))))
    with refusing_os_errors("make the folder", stem.parent):
        stem.parent.mkdir(parents=True, exist_ok=True)
    wanted = stem.with_name(f"{stem.name}_{safe_name(layer.name)}.npz")
    return replace(layer, load=add_file(wanted, partial(files.write_arrays, arrays=arrays)).path)


def as_executed(node: Node, executions: Counter[Operands]) -> Iterator[tuple[Node, int]]:
    """Yield the node once for each set of shapes that it ran on, with the number of times."""
    for operands, count in executions.items():
        types = {}
        for name, (run_type, dims) in zip(filter(None, node.proto.input), operands, strict=False):
            own_type = node.scope.types.get(name, TypeProto()).tensor_type.elem_type
            types[name] = helper.make_tensor_type_proto(own_type or run_type, dims)
        yield Node(node.proto, node.scope.with_types(types)), count


def import_model(
    path: Path, sizes: Mapping[str, int], weights: Path | None, inputs: Arrays | None = None
) -> list[Layer]:
    """`sizes` gives values to symbolic sizes. With a folder for `weights`, those of recurrent layers go there.

    With `inputs` the model is run, and those that it lacks are made up.
    """
    model = read_model(path)
    check_sizes(model, sizes)
    model_folder = path.absolute().parent.resolve()
    profile = None
    if inputs is not None:
        sizes = sizes_of(model, inputs, sizes)
        runtime = import_module("nnbench.importers.onnx_run")  # what imports a framework is loaded by name
        profile = runtime.profile(model, model_folder, complete_inputs(model, inputs, sizes))
    model = with_shapes(model, sizes)
    outermost = Scope.of(model, model_folder)

    layers: list[Layer] = []
    for proto, scope in outermost.enter(model.graph).walk(model.graph):
        declared = Node(proto, scope)
        if not is_related(declared):
            continue
        if scope.gives_fixed_values(proto) and declared.operator not in CELLS:  # which do more than shuffle
            layers.append(Layer(declared.name, None, is_constant=True))
            continue
        variants = [(declared, 1)] if profile is None else list(as_executed(declared, profile[declared.name]))
        if not variants:
            layers.append(Layer(declared.name, None, "it did not run on these inputs"))
        for node, count in variants:
            if not is_related(node):  # a pooling layer, whose image was not known before the run
                continue
            layer = translated(node.name, partial(translate, node), count)
            if weights and isinstance(layer.problem, Recurrent):
                layer = with_weights(layer, node, layer.problem, weights / f"{safe_name(path.stem)}_{len(layers)}")
            layers.append(layer)

    for function, proto, count in called_nodes(model):
        node = Node(proto, outermost)
        if is_related(node):
            reason = f"{node.operator} in the function {function}, which cannot be converted to the model's opset"
            layers.append(Layer(node.name, None, reason, count))
    return layers
