"""What is known of the values of an ONNX graph before it runs: types, shapes, and the contents of constants.

Exporters compute shapes, axes and weights with small subgraphs that ONNX's own inference does not follow.
"""

import math
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from nnbench.errors import Unsupported
from nnbench.importers.onnx_file import subgraphs
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import Dims

STANDARD_DOMAINS = "", "ai.onnx"
# Nothing else is ever evaluated: these take time in proportion to their result.
FOLDED = {
    *("Constant", "ConstantOfShape", "Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
    *("Concat", "Slice", "Split", "Gather", "Range", "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Equal", "Where"),
}
SMALL = 64  # elements; a shape or a list of axes has no more
MAX_ELEMENTS = 1 << 28  # in all that is computed for the sake of one node


def static_dims(type: TypeProto | None) -> Dims | None:
    if type is None or not type.tensor_type.HasField("shape"):
        return None
    dims = tuple(size.dim_value if size.HasField("dim_value") else -1 for size in type.tensor_type.shape.dim)
    return dims if min(dims, default=0) >= 0 else None


@dataclass
class Values:
    """Those of one graph, and of the graphs around it."""

    folder: Path
    opset: int
    symbols: list[str]  # the sizes of the model's inputs that are still open
    types: ChainMap[str, TypeProto] = field(default_factory=ChainMap)
    sources: ChainMap[str, TensorProto | NodeProto] = field(default_factory=ChainMap)  # of the constants alone

    @classmethod
    def of(cls, model: ModelProto, folder: Path) -> "Values":
        opset = max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=1)
        names = (size.dim_param for value in model.graph.input for size in value.type.tensor_type.shape.dim)
        return cls(folder, opset, list(dict.fromkeys(filter(None, names))))

    def walk(self, graph: GraphProto) -> Iterator[tuple[NodeProto, "Values"]]:
        """Every node in order, those of subgraphs too, with the values that it can see."""
        scope = replace(self, types=self.types.new_child(), sources=self.sources.new_child())
        scope.types.update({value.name: value.type for value in (*graph.output, *graph.value_info, *graph.input)})
        for tensor in graph.initializer:
            scope.define(tensor.name, tensor)
        for node in graph.node:
            for inner in subgraphs(node):
                yield from scope.walk(inner)
            yield node, scope
            if node.domain in STANDARD_DOMAINS:
                with suppress(Exception):  # a malformed node leaves its results unknown
                    scope.follow(node)

    def define(self, name: str, tensor: TensorProto) -> None:
        self.types[name], self.sources[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims), tensor

    def is_small(self, name: str) -> bool:
        dims = static_dims(self.types.get(name))
        return name in self.sources and dims is not None and math.prod(dims) <= SMALL

    def follow(self, node: NodeProto) -> None:
        inputs, attributes = list(filter(None, node.input)), {a.name: a for a in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            self.define(node.output[0], attributes["value"].t)
        elif node.op_type == "Shape" and (dims := static_dims(self.types[inputs[0]])) is not None:
            ends = (attributes[end].i if end in attributes else None for end in ("start", "end"))
            self.define(node.output[0], numpy_helper.from_array(np.array(dims[slice(*ends)], np.int64)))
        else:
            constant = node.op_type in FOLDED and all(name in self.sources for name in inputs)
            if constant or any(static_dims(self.types.get(name)) is None for name in filter(None, node.output)):
                self.infer(node, constant and not any(a.t.external_data for a in node.attribute))

    def infer(self, node: NodeProto, constant: bool) -> None:
        """A result counts as a constant only at a size that was inferred, whatever the model declares."""
        small = {name: numpy_helper.from_array(self.array(name)) for name in node.input if self.is_small(name)}
        visible = dict(self.types) if any(subgraphs(node)) else {name: self.types[name] for name in node.input if name}
        schema, opsets = onnx.defs.get_schema(node.op_type, self.opset), [helper.make_opsetid("", self.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, visible, small, opset_imports=opsets)
        for name, type in inferred.items():
            static = static_dims(type) is not None
            if static or name not in self.types:
                self.types[name] = type
            if static and constant:
                self.sources[name] = node
                if self.is_small(name) and all(self.is_small(name) for name in node.input if name):
                    self.define(name, numpy_helper.from_array(self.array(name)))

    def dims(self, name: str) -> Dims:
        type = self.types.get(name, TypeProto())
        if (dims := static_dims(type)) is not None:
            return dims
        own = [size.dim_param for size in type.tensor_type.shape.dim]
        if symbols := [symbol for symbol in self.symbols if symbol in own] or self.symbols:
            raise Unsupported(f"a size is symbolic; give {' '.join(f'--dim={symbol}=N' for symbol in symbols)}")
        raise Unsupported("the shape of an input cannot be inferred")

    def element_type(self, name: str) -> str:
        """As ONNX names it."""
        code = self.types.get(name, TypeProto()).tensor_type.elem_type
        return str(TensorProto.DataType.Name(code)).lower()

    def array(self, name: str) -> Array:
        """Raises Unsupported unless the value is a constant that can be read."""
        if name not in self.sources:
            raise Unsupported(f"{name} is not a constant")
        try:
            return self.compute(name, {})
        except Exception as error:  # ONNX's evaluator raises whatever NumPy does
            raise Unsupported(f"{name} cannot be read: {error}") from None

    def compute(self, name: str, known: Arrays) -> Array:
        if name not in known:
            source = self.sources[name]
            if sum(array.size for array in known.values()) + math.prod(self.dims(name)) > MAX_ELEMENTS:
                raise ValueError(f"it takes more than the limit of {MAX_ELEMENTS} elements")
            if isinstance(source, TensorProto):
                known[name] = self.stored(source)
            else:
                from onnx.reference import ReferenceEvaluator  # slow to load

                inputs = {needed: self.compute(needed, known) for needed in source.input if needed}
                with np.errstate(all="ignore"):
                    results = ReferenceEvaluator(source, opsets={source.domain: self.opset}).run(None, inputs)
                known.update(zip(source.output, map(np.asarray, results), strict=True))
        return known[name]

    def stored(self, tensor: TensorProto) -> Array:
        """A model may not make us copy other files of this machine into the weights that we save."""
        for entry in tensor.external_data:
            if entry.key == "location" and not (self.folder / entry.value).resolve().is_relative_to(self.folder):
                raise ValueError("its data lies outside the model's folder")
        return numpy_helper.to_array(tensor, str(self.folder))
