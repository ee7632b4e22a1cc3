"""ONNX's LSTM, GRU, RNN, LRN, Concat, Reduce and global pooling nodes as problems."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from onnx import AttributeProto, NodeProto, TypeProto, helper

from nnbench.drivers import all_drivers
from nnbench.drivers.base import Problem, require
from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.elman.grammar import GRAMMAR as ELMAN
from nnbench.drivers.gru.grammar import GRAMMAR as GRU
from nnbench.drivers.lstm.grammar import GRAMMAR as LSTM
from nnbench.drivers.recurrent.activations import NAME, PARAMETERS, Activation, parse_activations
from nnbench.drivers.recurrent.grammar import Grammar
from nnbench.errors import Invalid, Unsupported
from nnbench.importers.onnx_file import node_name, plain
from nnbench.importers.onnx_scope import QUANTISED_LSTM, STANDARD_DOMAINS, Scope
from nnbench.tensors.layout import Dims
from nnbench.tensors.spec import Header

TYPES = {
    "float": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "int32": "s32",
    "int8": "s8",
    "uint8": "u8",
    "bool": "u8",
}
DIRECTIONS = {"forward": "fwd", "reverse": "rev", "bidirectional": "bi"}
CELLS: dict[str, Grammar[Any]] = {"LSTM": LSTM, "GRU": GRU, "RNN": ELMAN}
RECURRENT_INPUTS = ("src", "w", "r", "bias", "lens", "h0", "c0", "peep")  # in a node's order; two are the LSTM's own
STEP_INPUTS = {"w": 8, "r": 10}  # where a quantised LSTM has each matrix's scale; its zero point follows
REDUCTIONS: dict[str, dict[str, Any]] = {
    **{f"Reduce{alg.title()}": {"alg": alg} for alg in ("sum", "prod", "max", "min", "mean", "l1", "l2")},
    "ReduceSumSquare": {"alg": "norm_lp_power_p_sum", "p": 2.0},
}
BOOLEAN_REDUCTIONS = {"ReduceMax": {"alg": "any"}, "ReduceMin": {"alg": "all"}}
WINDOW_POOLS = ("AveragePool", "MaxPool", "LpPool")  # each is a reduction if its window is the whole image
# Variants such as AttnLSTM and QLinearConcat match too, so that they are listed as not translated.
RELATED = re.compile("LSTM|GRU|RNN|LRN|Concat|Reduce[A-Z]|Global.*Pool|ArgMax|ArgMin")


class Node:
    """A node, and what is known of its inputs. The methods raise Invalid or Unsupported, and name the cause."""

    def __init__(self, proto: NodeProto, scope: Scope) -> None:
        self.proto = proto
        self.scope = scope
        self.is_quantised = (proto.domain, proto.op_type) == QUANTISED_LSTM
        self.operator: str = "LSTM" if self.is_quantised else plain(proto.op_type)
        self.name: str = node_name(proto)

    def attribute(self, name: str, kind: int, default: Any = None) -> Any:
        """Without a default, the attribute is required."""
        for attribute in self.proto.attribute:
            if attribute.name == name:
                require(attribute.type == kind, f"the attribute {name} has the wrong type")
                return plain(helper.get_attribute_value(attribute))
        require(default is not None, f"the attribute {name} is missing")
        return default

    def input(self, position: int) -> str:
        """Return the name of an input, which is empty if it is left out."""
        return self.proto.input[position] if position < len(self.proto.input) else ""

    def dims(self, position: int = 0, rank: int | None = None) -> Dims:
        require(self.input(position), f"input {position} is missing")
        dims = self.scope.dims(self.input(position))
        require(dims, "the input is a scalar")
        require(rank in (None, len(dims)), f"input {position} has {len(dims)} axes, not {rank}")
        return dims

    def type(self, types: Mapping[str, str] = TYPES) -> str:
        name = self.scope.element_type(self.input(0))
        if name == "undefined":
            self.dims()  # the shape is seldom known either, and that message names the remedy
            raise Unsupported("the type of an input cannot be inferred")
        if name not in types:
            raise Unsupported(f"data type {name}")
        return types[name]


def activations(node: Node, usual: tuple[Activation, ...]) -> tuple[Activation, ...]:
    """ONNX has one list of alphas and one of betas. Each activation takes from them only the parameters it has."""
    alphas = iter(node.attribute("activation_alpha", AttributeProto.FLOATS, []))
    betas = iter(node.attribute("activation_beta", AttributeProto.FLOATS, []))
    texts = []
    for name in map(NAME.parse, node.attribute("activations", AttributeProto.STRINGS, [])):
        given = [next(numbers, default) for numbers, default in zip((alphas, betas), PARAMETERS[name], strict=False)]
        require(None not in given, f"{name} lacks its alpha or beta")
        texts.append(":".join(map(str, [name, *given])))
    parsed = parse_activations("+".join(texts)) if texts else usual
    count = len(usual)
    require(len(parsed) in (count, 2 * count), f"it has {len(parsed)} activations, not {count} for each direction")
    return parsed[:count] if parsed[:count] == parsed[count:] else parsed  # equal directions are written once


def own_options(node: Node) -> dict[str, Any]:
    if node.operator == "LSTM":
        return {"couple": "onnx" if node.attribute("input_forget", AttributeProto.INT, 0) else "none"}
    if node.operator == "GRU":
        return {"lbr": bool(node.attribute("linear_before_reset", AttributeProto.INT, 0))}
    return {}


def quantisation(node: Node) -> dict[str, Any]:
    if not node.is_quantised:
        return {}
    ranks = [len(node.dims(position)) for position in STEP_INPUTS.values()]
    return {"quant": "dynamic", "scaling": "per_oc" if max(ranks) > 1 else "common"}


def recurrent(node: Node) -> Problem:
    grammar = CELLS[node.operator]
    kind = grammar.problem
    dt = node.type()
    batch_first = node.attribute("layout", AttributeProto.INT, 0)
    if batch_first:
        mb, t, slc = node.dims(0, rank=3)
    else:
        t, mb, slc = node.dims(0, rank=3)
    cells = node.attribute("hidden_size", AttributeProto.INT, 0)
    cells = cells or node.dims(RECURRENT_INPUTS.index("r"), rank=3)[1 if node.is_quantised else 2]
    direction = node.attribute("direction", AttributeProto.STRING, "forward")
    require(direction in DIRECTIONS, f"the direction {direction} is unknown")
    given = {name for position, name in enumerate(RECURRENT_INPUTS) if node.input(position)}
    options = {
        "like": "onnx",
        "dt": dt,
        "dir": DIRECTIONS[direction],
        "with_": tuple(name for name in kind.optional if name in given),
        "out": tuple(name for name, output in zip(kind.out, node.proto.output, strict=False) if output),
        "act": activations(node, kind.usual_act),
        "clip": node.attribute("clip", AttributeProto.FLOAT, 0.0),
        "tag": ("ntc" if batch_first else "tnc",),
        **own_options(node),
        **quantisation(node),
    }
    problem: Problem = grammar.build(options, {"t": t, "mb": mb, "sic": cells, "slc": slc, "dhc": cells, "dic": cells})
    return problem


def lrn(node: Node) -> Problem:
    values = {
        "like": "onnx",
        "dir": "FWD_I",
        "ls": node.attribute("size", AttributeProto.INT),
        "alpha": node.attribute("alpha", AttributeProto.FLOAT, 1e-4),
        "beta": node.attribute("beta", AttributeProto.FLOAT, 0.75),
        "k": node.attribute("bias", AttributeProto.FLOAT, 1.0),
    }
    return all_drivers()["lrn"].infer(values, {"src": Header(node.type(), node.dims())})


def concat(node: Node) -> Problem:
    sdt = node.type(TYPES | {"double": "f64"})
    shapes = tuple(node.dims(position) for position in range(len(node.proto.input)))
    problem = Concat(sdt=sdt, shapes=shapes, axis=node.attribute("axis", AttributeProto.INT, 1))
    problem.validate()  # as text, a source of a lower rank would be filled up with ones
    return problem


def contract(node: Node) -> Problem:
    is_boolean = node.scope.element_type(node.input(0)) == "bool"
    algorithm = (BOOLEAN_REDUCTIONS if is_boolean else REDUCTIONS).get(node.operator)
    if algorithm is None:
        raise Unsupported(f"{node.operator} of bool")
    sdt = node.type()
    dims = node.dims()
    axes = node.attribute("axes", AttributeProto.INTS, [])
    if node.input(1):  # where newer operator sets have them
        axes = node.scope.evaluate(node.input(1)).astype(int).ravel().tolist()
    if not axes and not node.attribute("noop_with_empty_axes", AttributeProto.INT, 0):
        axes = range(len(dims))
    keepdims = bool(node.attribute("keepdims", AttributeProto.INT, 1) or not axes)
    return Contract(**algorithm, sdt=sdt, dims=dims, axes=tuple(axes), keepdims=keepdims)


def global_pool(node: Node) -> Problem:
    sdt = node.type()
    dims = node.dims()
    require(len(dims) > 2, "the input has no spatial axis")
    if len(node.proto.output) > 1 and node.proto.output[1]:
        raise Unsupported(f"{node.operator} with indices")
    algorithm: dict[str, Any] = {"alg": "max" if "Max" in node.operator else "mean"}
    if "Lp" in node.operator:
        power = node.attribute("p", AttributeProto.INT, 2)
        algorithm = {"alg": f"l{power}"} if power in (1, 2) else {"alg": "norm_lp_sum", "p": float(power)}
    return Contract(**algorithm, sdt=sdt, dims=dims, axes=tuple(range(2, len(dims))))


TRANSLATORS: dict[str, Callable[[Node], Problem]] = {
    **dict.fromkeys(CELLS, recurrent),
    "LRN": lrn,
    "Concat": concat,
    **dict.fromkeys(REDUCTIONS, contract),
    **{f"{prefix}{pool}": global_pool for pool in WINDOW_POOLS for prefix in ("", "Global")},
}


def may_pool_globally(node: Node) -> bool:
    """Whether the window may be the whole image, as far as the image's sizes are known."""
    try:
        window = node.attribute("kernel_shape", AttributeProto.INTS)
        is_padded = any(node.attribute("pads", AttributeProto.INTS, []))
        keeps_size = node.attribute("auto_pad", AttributeProto.STRING, "").startswith("SAME")
        strides = node.attribute("strides", AttributeProto.INTS, [1] * len(window))
    except Invalid:
        return False
    if is_padded or (keeps_size and any(stride < size for stride, size in zip(strides, window, strict=False))):
        return False
    image = node.scope.types.get(node.input(0), TypeProto()).tensor_type.shape.dim[2:]
    return all(size.dim_value == extent for size, extent in zip(image, window, strict=False) if size.dim_value > 0)


def is_related(node: Node) -> bool:
    """Whether the node is translated, or else listed."""
    return may_pool_globally(node) if node.operator in WINDOW_POOLS else bool(RELATED.search(node.operator))


def translate(node: Node) -> tuple[Problem, str]:
    if node.proto.domain not in STANDARD_DOMAINS and not node.is_quantised:
        raise Unsupported(f"{node.operator} of the domain {plain(node.proto.domain)}")
    if node.operator not in TRANSLATORS:
        raise Unsupported(f"nnbench has no {node.operator}")
    has_other_ranges = node.is_quantised and node.input(RECURRENT_INPUTS.index("lens"))
    return TRANSLATORS[node.operator](node), "its ranges leave out what lies past lens" if has_other_ranges else ""
