"""Reads an ONNX model, fixes its symbolic sizes, and inlines its functions."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorShapeProto

from nnbench.errors import UsageError, suggestion

MAX_NODES = 1_000_000  # once the functions are inlined
MAX_SYMBOLS_SHOWN = 20


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def declared_sizes(model: ModelProto) -> Iterator[TensorShapeProto.Dimension]:
    """Yield each dimension of each shape that the model or one of its subgraphs declares."""
    inner_graphs = [graph for node in all_nodes(model.graph.node) for graph in subgraphs(node)]
    for graph in (model.graph, *inner_graphs):
        for value in (*graph.input, *graph.value_info, *graph.output):
            yield from value.type.tensor_type.shape.dim


def inlined_size(model: ModelProto) -> int:
    """Count the nodes that inlining would leave, without inlining. Raises RecursionError if a function recurses."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}

    def size(nodes: Iterable[NodeProto]) -> int:
        return sum(1 + body_size(node.domain, node.op_type, node.overload) for node in all_nodes(nodes))

    @cache
    def body_size(domain: str, name: str, overload: str) -> int:
        return size(bodies.get((domain, name, overload), ()))

    return size(model.graph.node)


def fix_sizes(model: ModelProto, sizes: Mapping[str, int]) -> None:
    """Give symbolic sizes their values. An input's unknown size that has no name is named INPUT.AXIS first."""
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if size.dim_value < 0 or not (size.HasField("dim_value") or size.dim_param):
                size.dim_param = f"{value.name}.{axis}"
    symbols = sorted({str(size.dim_param) for size in declared_sizes(model) if size.dim_param})
    for name in sizes.keys() - symbols:
        known = f"it has {', '.join(map(ascii, symbols[:MAX_SYMBOLS_SHOWN])) or 'none'}"
        raise UsageError(f"--dim: the model has no symbolic size {name!a}{suggestion(name, symbols)}; {known}")
    for size in declared_sizes(model):
        if size.dim_param in sizes:
            size.dim_value = sizes[size.dim_param]


def read_model(path: Path, sizes: Mapping[str, int]) -> ModelProto:
    """Read a model, and add the shapes that ONNX can infer. External data stays on disk."""
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise UsageError(f"{path} is larger than the limit of 2 GiB for an ONNX file")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.HasField("graph") or not model.opset_import:
            raise ValueError("it has no graph, or no operator set")
        if model.functions:
            if inlined_size(model) > MAX_NODES:
                raise ValueError(f"its functions expand to more than the limit of {MAX_NODES} nodes")
            model = onnx.inliner.inline_local_functions(model)
    except RecursionError:
        raise UsageError(f"cannot read {path} as an ONNX model: its functions call themselves") from None
    except (DecodeError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        first_line = str(error).partition("\n")[0]
        raise UsageError(f"cannot read {path} as an ONNX model: {first_line}") from None
    fix_sizes(model, sizes)
    with suppress(Exception):  # each node is inferred again as it is met, and one that fails is listed
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model
