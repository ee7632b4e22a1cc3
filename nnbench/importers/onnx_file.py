"""Reads an ONNX model, fixes its symbolic sizes, and inlines its functions."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorShapeProto

from nnbench.errors import UsageError, suggestion
from nnbench.importers.batch import one_line

MAX_NODES = 1_000_000  # once the functions are inlined
MAX_SYMBOLS_SHOWN = 20


def plain(value: Any) -> Any:
    """Turn an attribute's bytes into text, and its f32 into the shortest decimal that rounds to it."""
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return float(str(np.float32(value))) if isinstance(value, float) else value


def node_name(node: NodeProto) -> str:
    """A node without a name is called after its first output."""
    return str(plain(node.name or next(filter(None, node.output), node.op_type)))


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


def called_nodes(model: ModelProto) -> Iterator[tuple[str, NodeProto, int]]:
    """Yield each node of the functions that were not inlined, with its function's name and number of calls."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}
    reached = [(node, 1) for node in all_nodes(model.graph.node)]
    while reached:
        calls: Counter[tuple[str, str, str]] = Counter()
        for node, count in reached:
            calls[node.domain, node.op_type, node.overload] += count
        reached = []
        for (domain, name, overload), count in calls.items():
            for node in all_nodes(bodies.get((domain, name, overload), ())):
                reached.append((node, count))
                yield plain(name), node, count


def inlined_size(model: ModelProto) -> int:
    """Count the nodes that inlining would leave, without inlining. Raises RecursionError if a function recurses."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}

    def size(nodes: Iterable[NodeProto]) -> int:
        return sum(1 + body_size(node.domain, node.op_type, node.overload) for node in all_nodes(nodes))

    @cache
    def body_size(domain: str, name: str, overload: str) -> int:
        return size(bodies.get((domain, name, overload), ()))

    return size(model.graph.node)


def name_open_sizes(model: ModelProto) -> None:
    """An input's unknown size that has no name is named INPUT.AXIS."""
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if size.dim_value < 0 or not (size.HasField("dim_value") or size.dim_param):
                size.dim_param = f"{value.name}.{axis}"


def name_nodes(model: ModelProto) -> None:
    """Give each node a name of its own."""
    taken: set[str] = set()
    for number, node in enumerate(all_nodes(model.graph.node)):
        name = node_name(node)
        while name in taken:
            name = f"{name}_{number}"
        taken.add(name)
        node.name = name


def check_sizes(model: ModelProto, sizes: Mapping[str, int]) -> None:
    symbols = sorted({str(size.dim_param) for size in declared_sizes(model) if size.dim_param})
    for name in sizes.keys() - symbols:
        known = f"it has {', '.join(map(ascii, symbols[:MAX_SYMBOLS_SHOWN])) or 'none'}"
        raise UsageError(f"--dim: the model has no symbolic size {name!a}{suggestion(name, symbols)}; {known}")


def dim_options(symbols: Iterable[str]) -> str:
    """Return the options that would fix these sizes, quoted for a shell."""
    return shlex.join(f"--dim={plain(symbol)}=N" for symbol in symbols)


def with_shapes(model: ModelProto, sizes: Mapping[str, int]) -> ModelProto:
    """Give symbolic sizes their values, and add the shapes that ONNX can infer."""
    for size in declared_sizes(model):
        if size.dim_param in sizes:
            size.dim_value = sizes[size.dim_param]
    with suppress(Exception):  # each node is inferred again as it is met, and one that fails is listed
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model


def inlined(model: ModelProto) -> ModelProto:
    """A function of another operator set is converted to the model's. If ONNX cannot do that, the function stays."""
    if inlined_size(model) > MAX_NODES:
        raise ValueError(f"its functions expand to more than the limit of {MAX_NODES} nodes")
    model = onnx.inliner.inline_local_functions(model)
    if model.functions:
        with suppress(Exception):  # the converter raises errors of many kinds
            typed = onnx.shape_inference.infer_shapes(model)  # it needs the types of each call's arguments
            return onnx.inliner.inline_local_functions(typed, convert_version=True)
    return model


def read_model(path: Path) -> ModelProto:
    """External data stays on disk."""
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise UsageError(f"{path} is larger than the limit of 2 GiB for an ONNX file")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.HasField("graph") or not model.opset_import:
            raise ValueError("it has no graph, or no operator set")
        if model.functions:
            model = inlined(model)
    except RecursionError:
        raise UsageError(f"cannot read {path} as an ONNX model: its functions call themselves") from None
    except (DecodeError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        first_line = str(error).partition("\n")[0]
        raise UsageError(f"cannot read {path} as an ONNX model: {one_line(first_line)}") from None
    name_open_sizes(model)
    name_nodes(model)
    return model
