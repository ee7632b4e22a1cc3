"""Shape inference and constant folding for an ONNX graph.

Exporters compute shapes, axes and weights with small subgraphs that ONNX's own inference does not follow.
"""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from nnbench.errors import Unsupported
from nnbench.importers.onnx_file import dim_options, subgraphs
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import Dims

STANDARD_DOMAINS = ("", "ai.onnx")
QUANTISED_LSTM = ("com.microsoft", "DynamicQuantizeLSTM")  # its domain and operator
# Only these operators are ever evaluated, since they take time in proportion to the size of their operands.
FOLDED = {
    *("Constant", "ConstantOfShape", "Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
    *("Concat", "Slice", "Split", "Gather", "Range", "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Equal", "Where"),
    *("CastLike", "Flatten", "Tile", "Min", "Max", "Clip", "Abs", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Pow"),
    *("Reciprocal", "Not", "And", "Or", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    *("ReduceProd", "ReduceSum", "ReduceMin", "ReduceMax"),
}
MEASURES = ("Shape", "Size")  # they read a tensor's shape, and not its elements
RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
MAX_SHAPE_ELEMENTS = 64  # a shape or a list of axes has no more; such constants are folded at once
MAX_ELEMENTS = 1 << 28  # in all that is computed for the sake of one node

Operands = tuple[tuple[int, Dims], ...]  # the element type and shape of each input that a node has, in one execution


def static_dims(type: TypeProto | None) -> Dims | None:
    """Return the shape, if all of it is known."""
    if type is None or not type.tensor_type.HasField("shape"):
        return None
    dims = tuple(size.dim_value if size.HasField("dim_value") else -1 for size in type.tensor_type.shape.dim)
    return dims if min(dims, default=0) >= 0 else None


def lstm_like(node: NodeProto) -> NodeProto:
    """Return an LSTM with the outputs of a quantised one. Their shapes follow from X, which stands in for W and R."""
    lstm = helper.make_node("LSTM", [node.input[0]] * 3, node.output)
    lstm.attribute.extend(node.attribute)
    return lstm


@dataclass
class Scope:
    """What is known, before the model runs, of the values that a graph's nodes can see."""

    folder: Path  # of the model, and so of its external data
    opset: int
    symbols: list[str]  # the sizes of the model's inputs that are still symbolic
    types: ChainMap[str, TypeProto] = field(default_factory=ChainMap)
    # Each constant as its tensor, or as the node that computes it on demand.
    constants: ChainMap[str, TensorProto | NodeProto] = field(default_factory=ChainMap)
    # Whether a value follows from constants and shapes alone, even where it is not among the `constants`.
    is_fixed: ChainMap[str, bool] = field(default_factory=ChainMap)

    @classmethod
    def of(cls, model: ModelProto, folder: Path) -> "Scope":
        opset = max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=1)
        names = (size.dim_param for value in model.graph.input for size in value.type.tensor_type.shape.dim)
        return cls(folder, opset, list(dict.fromkeys(filter(None, names))))

    def with_types(self, types: Mapping[str, TypeProto]) -> "Scope":
        """Return an inner scope, in which these values have these types."""
        return replace(
            self,
            types=self.types.new_child(dict(types)),
            constants=self.constants.new_child(),
            is_fixed=self.is_fixed.new_child(),
        )

    def enter(self, graph: GraphProto) -> "Scope":
        scope = self.with_types({value.name: value.type for value in (*graph.output, *graph.value_info, *graph.input)})
        scope.is_fixed.update({value.name: False for value in graph.input})
        for tensor in graph.initializer:
            scope.define(tensor.name, tensor)
            scope.is_fixed[tensor.name] = True
        return scope

    def walk(self, graph: GraphProto) -> Iterator[tuple[NodeProto, "Scope"]]:
        """Yield every node of the entered graph in order, those of subgraphs too, with its scope."""
        for node in graph.node:
            branch = self.taken_branch(node)
            if branch is not None:
                yield from self.walk_branch(node, branch)
                continue
            for inner in subgraphs(node):
                yield from self.enter(inner).walk(inner)
            yield node, self
            self.is_fixed.update(dict.fromkeys(node.output, self.gives_fixed_values(node)))
            with suppress(Exception):  # a malformed node leaves its results unknown
                if node.domain in STANDARD_DOMAINS:
                    self.propagate(node)
                elif (node.domain, node.op_type) == QUANTISED_LSTM:
                    self.propagate(lstm_like(node))

    def taken_branch(self, node: NodeProto) -> GraphProto | None:
        """Return the branch that an If takes, if its condition is a constant."""
        if node.op_type != "If" or node.domain not in STANDARD_DOMAINS or len(node.input) != 1:
            return None
        try:
            name = "then_branch" if self.evaluate(node.input[0]).all() else "else_branch"
        except Unsupported:
            return None
        return next((attribute.g for attribute in node.attribute if attribute.name == name), None)

    def walk_branch(self, node: NodeProto, branch: GraphProto) -> Iterator[tuple[NodeProto, "Scope"]]:
        """Walk the branch that an If takes, whose results are then those of the If."""
        inner = self.enter(branch)
        yield from inner.walk(branch)
        for name, result in zip(node.output, branch.output, strict=False):
            if static_dims(self.types.get(name)) is None:
                self.types[name] = inner.types[result.name]
            self.is_fixed[name] = inner.is_fixed.get(result.name, False)
            source = inner.constants.get(result.name)
            if isinstance(source, TensorProto):
                self.define(name, source)

    def gives_fixed_values(self, node: NodeProto) -> bool:
        """Whether a node's results follow from constants and shapes alone."""
        if node.op_type in ("Constant", *MEASURES):
            return True
        if node.op_type in RANDOM or any(subgraphs(node)):
            return False
        # CastLike reads only the type of its second input.
        inputs = [name for name in (node.input[:1] if node.op_type == "CastLike" else node.input) if name]
        return bool(inputs) and all(self.is_fixed.get(name) for name in inputs)

    def define(self, name: str, tensor: TensorProto) -> None:
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        self.constants[name] = tensor

    def is_small_constant(self, name: str) -> bool:
        dims = static_dims(self.types.get(name))
        return name in self.constants and dims is not None and math.prod(dims) <= MAX_SHAPE_ELEMENTS

    def propagate(self, node: NodeProto) -> None:
        """Learn what can be known of a node's outputs."""
        inputs = [name for name in node.input if name]
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            self.define(node.output[0], attributes["value"].t)
            return
        dims = static_dims(self.types[inputs[0]]) if node.op_type in MEASURES else None
        if dims is not None:
            start = attributes["start"].i if "start" in attributes else None
            end = attributes["end"].i if "end" in attributes else None
            measure = dims[start:end] if node.op_type == "Shape" else math.prod(dims)
            self.define(node.output[0], numpy_helper.from_array(np.array(measure, np.int64)))
            return
        foldable = node.op_type in FOLDED and all(name in self.constants for name in inputs)
        if foldable or any(static_dims(self.types.get(name)) is None for name in node.output if name):
            has_external_data = any(attribute.t.external_data for attribute in node.attribute)
            self.infer(node, inputs, foldable and not has_external_data)

    def infer(self, node: NodeProto, inputs: list[str], foldable: bool) -> None:
        """Infer the outputs' types. One counts as a constant only at an inferred size, whatever the model declares."""
        data = {name: numpy_helper.from_array(self.evaluate(name)) for name in inputs if self.is_small_constant(name)}
        # A subgraph may use any value around it.
        types = dict(self.types) if any(subgraphs(node)) else {name: self.types[name] for name in inputs}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        for name, type in inferred.items():
            is_static = static_dims(type) is not None
            if is_static or name not in self.types:
                self.types[name] = type
            if is_static and foldable:
                self.constants[name] = node
                if all(map(self.is_small_constant, [name, *inputs])):
                    self.define(name, numpy_helper.from_array(self.evaluate(name)))

    def dims(self, name: str) -> Dims:
        """Return a value's shape. Raises Unsupported, with the options that might help, if it is not known."""
        type = self.types.get(name, TypeProto())
        dims = static_dims(type)
        if dims is not None:
            return dims
        own_symbols = [size.dim_param for size in type.tensor_type.shape.dim]
        symbols = [symbol for symbol in self.symbols if symbol in own_symbols] or self.symbols
        if symbols:
            raise Unsupported(f"a size is symbolic; give {dim_options(symbols)}")
        raise Unsupported("the shape of an input cannot be inferred; give --run")

    def element_type(self, name: str) -> str:
        """Return ONNX's name for a value's element type."""
        code = self.types.get(name, TypeProto()).tensor_type.elem_type
        return str(TensorProto.DataType.Name(code)).lower()

    def evaluate(self, name: str) -> Array:
        """Return a constant's contents. Raises Unsupported if it is no constant, or cannot be read."""
        if name not in self.constants:
            raise Unsupported(f"{name} is not a constant")
        try:
            return self.compute(name, {})
        except Exception as error:  # ONNX's evaluator raises whatever NumPy does
            raise Unsupported(f"{name} cannot be read: {error}") from None

    def compute(self, name: str, known: Arrays) -> Array:
        """Evaluate a constant, and add it and all that it needs to `known`."""
        if name in known:
            return known[name]
        source = self.constants[name]
        if sum(array.size for array in known.values()) + math.prod(self.dims(name)) > MAX_ELEMENTS:
            raise ValueError(f"it takes more than the limit of {MAX_ELEMENTS} elements")
        if isinstance(source, TensorProto):
            known[name] = self.read_tensor(source)
        else:
            from onnx.reference import ReferenceEvaluator  # slow to load

            inputs = {needed: self.compute(needed, known) for needed in source.input if needed}
            # Given a lone node, the evaluator would take the newest operator set, whatever it is told.
            arguments = list(map(helper.make_empty_tensor_value_info, inputs))
            outputs = list(map(helper.make_empty_tensor_value_info, source.output))
            graph = helper.make_graph([source], "constant", arguments, outputs)
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(graph, opsets={source.domain: self.opset}).run(None, inputs)
            known.update(zip(source.output, map(np.asarray, results), strict=True))
        return known[name]

    def read_tensor(self, tensor: TensorProto) -> Array:
        """External data must lie in the model's folder, or a model could copy any file into the saved weights."""
        for entry in tensor.external_data:
            if entry.key == "location" and not (self.folder / entry.value).resolve().is_relative_to(self.folder):
                raise ValueError("its data lies outside the model's folder")
        return numpy_helper.to_array(tensor, str(self.folder))
