"""Calls of PyTorch's ATen operators as problems."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nnbench.drivers import all_drivers
from nnbench.drivers.base import Problem, require
from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.elman.problem import Elman
from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.activations import Activation
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.errors import Unsupported
from nnbench.importers.torch_state import is_strided
from nnbench.tensors.files import TYPE_NAMES
from nnbench.tensors.layout import LETTERS, MAX_RANK, tag_order
from nnbench.tensors.spec import Header
from nnbench.tensors.types import TYPES, USUAL_TYPES

# The algorithm of each reduction. That of a norm follows from its order.
REDUCTIONS = {name: name for name in ("sum", "prod", "mean", "max", "min", "all", "any")} | {
    "amax": "max",
    "amin": "min",
    "norm": "",
    "linalg_vector_norm": "",
}
# Each recurrent operator also has a cell, of one step, whose name ends in _cell.
RECURRENT: dict[str, tuple[type[Recurrent], dict[str, Any]]] = {
    "lstm": (Lstm, {}),
    "gru": (Gru, {"gates": "run"}),
    "rnn_tanh": (Elman, {}),
    "rnn_relu": (Elman, {"act": (Activation("relu"),)}),
}
QUANTISED = re.compile(r"(?:quantized::)?quantized_((?:lstm|gru)(?:_cell(?=_dynamic))?)(?:_dynamic)?")
NORMS = {1: "l1", 2: "l2"}
POOL = re.compile(r"_?(adaptive_)?(avg|max)_pool([123])d(?:_with_indices)?")
# These are listed as not translated.
RELATED = re.compile(
    r".*(lstm|gru|rnn)(_.*)?|arg(max|min)|aminmax|logsumexp|nan(sum|mean)|(std|var)(_mean)?|count_nonzero"
    r"|(nan)?median|mode"
)
WITHOUT_INDICES = "without its indices"


@dataclass(frozen=True)
class Call:
    operator: str
    arguments: dict[str, Any]  # by their names in the operator's schema
    results: Sequence[Tensor]
    trains: bool = False  # a backward pass would follow


def type_of(tensor: Tensor, offered: Collection[str] = USUAL_TYPES) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    if TYPE_NAMES.get(name) not in offered:
        raise Unsupported(f"data type {name}")
    if not is_strided(tensor):
        raise Unsupported("a sparse or nested tensor")
    return TYPE_NAMES[name]


def has_order(tensor: Tensor, tag: str) -> bool:
    """Whether the axes lie in memory in the tag's order. One of size 1, or a broadcast one, may lie anywhere."""
    axes, _ = tag_order(tag, tensor.ndim)
    strides = [tensor.stride(axis) for axis in axes if tensor.size(axis) > 1 and tensor.stride(axis)]
    return strides == sorted(strides, reverse=True)


def tag_of(tensor: Tensor, preferred: str = "abx") -> str:
    require(tensor.ndim <= MAX_RANK, f"rank {tensor.ndim} is above the limit of {MAX_RANK}")
    for tag in (preferred, "abx", "axb"):
        if has_order(tensor, tag):
            return tag
    return "".join(LETTERS[axis] for axis in sorted(range(tensor.ndim), key=tensor.stride, reverse=True))


def density_remark(tensors: Iterable[Tensor]) -> str:
    for tensor in tensors:
        axes, _ = tag_order(tag_of(tensor), tensor.ndim)
        if not tensor.permute(axes).is_contiguous():
            return "a sliced or broadcast input is taken as dense"
    return ""


def sequence_tags(call: Call) -> tuple[str, ...]:
    """The layout of src is that of its strides, and the layout of dst is the one that the caller asks for."""
    dst_tag = "ntc" if call.arguments["batch_first"] else "tnc"
    other_tag = "tnc" if call.arguments["batch_first"] else "ntc"
    return (dst_tag,) if has_order(call.arguments["input"], "abc") else (other_tag, dst_tag)


def recurrent(call: Call) -> tuple[Problem, str]:
    """Without `hx` in the arguments, the start state was left out."""
    kind, options = RECURRENT[call.operator.removesuffix("_cell")]
    arguments = call.arguments
    src = arguments["data"] if "data" in arguments else arguments["input"]
    hn = call.results[-len(kind.states)]
    cells = call.results[-1].size(-1)
    present = {
        "bias": arguments.get("has_biases") or arguments.get("b_ih") is not None,
        **dict.fromkeys(kind.states, "hx" in arguments),
        "proj": hn.size(-1) != cells,
        "lens": "batch_sizes" in arguments,
    }
    problem = kind(
        **options,
        dt=type_of(call.results[0]),  # under autocast, it is not that of the input
        prop="TRAIN" if call.trains else "FWD_I",
        dir="bi" if arguments.get("bidirectional") else "fwd",
        with_=tuple(name for name in present if present[name]),
        l=arguments.get("num_layers", 1),
        mb=hn.size(-2),
        sic=hn.size(-1),
        slc=src.size(-1),
        dhc=cells,
        dic=hn.size(-1),
    )
    if call.operator.endswith("_cell"):
        return problem.replace(out=tuple(kind.states.values())), ""
    remarks = ["without its dropout"] if arguments["train"] and arguments["dropout"] and problem.l > 1 else []
    if present["lens"]:
        problem = problem.replace(t=len(arguments["batch_sizes"]))
        remarks.append(f"with other lengths than the model's, which add up to {len(src)}")
    else:
        problem = problem.replace(t=src.size(1 if arguments["batch_first"] else 0), tag=sequence_tags(call))
    return problem, "; ".join(remarks)


def quantised(call: Call) -> tuple[Problem, str]:
    """A layer's packed weights say whether it halves the range of the codes. A cell always does."""
    operator = QUANTISED.sub(r"\1", call.operator)
    arguments = call.arguments
    if "params" in arguments:
        (scheme, _, _, reduce_range, matrices), _ = arguments["params"][0].__getstate__()
        if scheme != "quantized_dynamic":
            raise Unsupported(f"weights that are packed as {scheme}")
    else:
        reduce_range = [True]
        matrices = [arguments["w_ih"]]
    (weights, _), _ = matrices[0].__getstate__()
    if not weights.is_quantized:
        raise Unsupported("weights that are packed as quantized_fp16")
    with_bias = arguments | {"has_biases": True}  # it adds one in any case
    problem, remark = recurrent(Call(operator, with_bias, call.results))
    scaling = "common" if weights.qscheme() == torch.per_tensor_affine else "per_oc"
    return problem.replace(quant="dynamic", scaling=scaling, levels="128" if any(reduce_range) else "256"), remark


def lrn(call: Call) -> tuple[Problem, str]:
    src = call.arguments["input"]
    size = call.arguments["size"]
    values = {key: float(call.arguments[key]) for key in ("alpha", "beta", "k")}
    options = {"dir": "FWD_D" if call.trains else "FWD_I", "ls": size, "tag": tag_of(src), **values}
    if size % 2 == 0:
        options["like"] = "torch"
    return all_drivers()["lrn"].infer(options, {"src": Header(type_of(src), tuple(src.shape))}), density_remark([src])


def concat(call: Call) -> tuple[Problem, str]:
    (dst,) = call.results
    sources = call.arguments["tensors"]
    if call.operator == "stack":
        sources = [source.unsqueeze(call.arguments["dim"]) for source in sources]
    sources = [source for source in sources if source.ndim == dst.ndim]  # cat ignores an empty vector
    types = {type_of(source, TYPES) for source in sources}
    if len(types) > 1:
        raise Unsupported("sources of several types")
    dtag = tag_of(dst)
    tags = tuple(tag_of(source, dtag) for source in sources)
    problem = Concat(
        sdt=types.pop(),
        ddt=type_of(dst, TYPES),
        stag=tags[:1] if len(set(tags)) == 1 else tags,
        axis=call.arguments["dim"] % dst.ndim,
        shapes=tuple(tuple(source.shape) for source in sources),
    )
    if not has_order(dst, problem.followed_tag()):
        problem = problem.replace(dtag=dtag)
    return problem, density_remark(sources)


def contract(call: Call, axes: Iterable[int], **algorithm: Any) -> tuple[Problem, str]:
    src = call.arguments["self"]
    dst = call.results[0]
    require(src.ndim, "the input is a scalar")
    problem = Contract(
        sdt=type_of(src),
        ddt=type_of(dst),
        stag=tag_of(src),
        axes=tuple(axes),
        keepdims=dst.ndim == src.ndim,
        dims=tuple(src.shape),
        **algorithm,
    )
    dst = dst.view(problem.dst_dims)
    if not has_order(dst, problem.stag):
        problem = problem.replace(dtag=tag_of(dst))
    remarks = [density_remark([src]), WITHOUT_INDICES if len(call.results) > 1 else ""]
    return problem, "; ".join(filter(None, remarks))


def norm_algorithm(order: Any) -> dict[str, Any]:
    order = 2 if order is None else order
    if order in NORMS:
        return {"alg": NORMS[order]}
    if not 1 < order < math.inf:
        raise Unsupported(f"a norm of order {order}")
    return {"alg": "norm_lp_sum", "p": float(order)}


def reduction(call: Call) -> tuple[Problem, str]:
    arguments = call.arguments
    alg = REDUCTIONS[call.operator]
    algorithm = {"alg": alg} if alg else norm_algorithm(arguments.get("ord", arguments.get("p")))
    if arguments["self"].dtype == torch.bool:
        algorithm["alg"] = {"max": "any", "min": "all"}.get(alg, alg)
    axes = arguments.get("dim")
    if isinstance(axes, int):
        axes = [axes]
    # An empty list means every axis, except to all and any.
    if axes is None or (not axes and alg not in ("all", "any")):
        axes = range(arguments["self"].ndim)
    return contract(call, axes, **algorithm)


def pooled_axes(call: Call) -> list[int]:
    """Return the axes that a pooling reduces whole. There are none if it slides along an axis, or is no pooling."""
    found = POOL.fullmatch(call.operator)
    if not found:
        return []
    is_adaptive, _, rank = found.groups()
    src = call.arguments["self"]
    dst = call.results[0]
    spatial_axes = range(src.ndim - int(rank), src.ndim)
    reduced = [axis for axis in spatial_axes if dst.size(axis) == 1]
    if any(dst.size(axis) != src.size(axis) for axis in spatial_axes if axis not in reduced):
        return []
    if is_adaptive:
        return reduced
    window = torch.Size(call.arguments["kernel_size"])
    whole_window = [src.size(axis) if axis in reduced else 1 for axis in spatial_axes]
    if len(window) == 1:
        window *= len(spatial_axes)
    is_plain = not any(call.arguments["padding"]) and not call.arguments.get("divisor_override")
    return reduced if is_plain and list(window) == whole_window else []


def global_pool(call: Call) -> tuple[Problem, str]:
    return contract(call, pooled_axes(call), alg="max" if "max" in call.operator else "mean")


def unknown(call: Call) -> tuple[Problem, str]:
    raise Unsupported(f"nnbench has no {call.operator}")


TRANSLATORS = {
    **{name + suffix: recurrent for name in RECURRENT for suffix in ("", "_cell")},
    "local_response_norm": lrn,
    "cat": concat,
    "stack": concat,
}


def translator_of(call: Call) -> Callable[[Call], tuple[Problem, str]] | None:
    """Return None for a call that has nothing to do with nnbench's primitives."""
    if call.operator in TRANSLATORS:
        return TRANSLATORS[call.operator]
    if QUANTISED.fullmatch(call.operator):
        return quantised
    if call.operator in REDUCTIONS and "other" not in call.arguments:  # max of two tensors is elementwise
        return reduction
    if pooled_axes(call):
        return global_pool
    return unknown if RELATED.fullmatch(call.operator) else None
