"""The post-ops of a reduction, as benchdnn spells them: sum+linear:2:1+add:f32:per_oc."""

import re
from contextlib import suppress
from typing import NamedTuple

from nnbench.drivers.options import DST_TAG, TYPE, Kind, choice, parse_integer, parse_number, show_number
from nnbench.errors import Unsupported, suggestion
from nnbench.tensors.layout import MAX_RANK
from nnbench.tensors.types import TYPES

# The eltwise kinds, with how many of alpha and beta each uses.
ELTWISE = {
    **dict.fromkeys(("abs", "exp", "gelu_erf", "gelu_tanh", "log", "logistic", "mish", "round", "sqrt"), 0),
    **dict.fromkeys(("square", "tanh"), 0),
    **dict.fromkeys(("elu", "relu", "soft_relu", "swish"), 1),
    **dict.fromkeys(("clip", "hardsigmoid", "hardswish", "linear", "pow"), 2),
}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
BINARY = ("add", "sub", "mul", "div", "min", "max", *COMPARISONS, "select")
KINDS = ("sum", *ELTWISE, *BINARY)
# oneDNN's twins differ only in their backward pass.
TWINS = {f"{name}_dst": name for name in ("elu", "exp", "logistic", "relu", "sqrt", "tanh")}
TWINS |= {"clip_v2": "clip", "clip_v2_dst": "clip"}
OF_OTHER_PRIMITIVES = ("prelu", "dw")
MOST_POST_OPS = 32  # as in oneDNN

EVERY_AXIS = (1 << MAX_RANK) - 1
MASKS = {"common": 0, "per_oc": 2, "per_tensor": EVERY_AXIS}
OTHER_MASKS = {"per_dim_0": 1, "per_dim_1": 2, "per_dim_01": 3, "per_ocic": 3, "per_dim_2": 4, "per_dim_3": 8}
POLICY = choice(*MASKS, *OTHER_MASKS)
CONDITION_TYPE = "s8"


class PostOp(NamedTuple):
    name: str
    alpha: float = 0.0  # of sum, its scale
    beta: float = 0.0  # of sum, its zero point
    type: str | None = None  # of the operand; of sum, the type as which it reads the bits of dst
    mask: int = 0  # a bit for each axis of dst along which the operand varies
    tag: str | None = None  # of the operand; None follows dst
    condition_tag: str | None = None  # of select

    def reads_as(self, stored_type: str) -> str:
        """Return the type as which it reads the bits of an operand."""
        return self.type if self.name == "sum" and self.type else stored_type

    @property
    def is_affine(self) -> bool:
        """Whether it only scales and shifts the result, and so hides nothing of it."""
        return self.name in ("sum", "add", "sub", "mul", "div") or (self.name == "linear" and self.alpha != 0)


PostOps = tuple[PostOp, ...]


def parse_constant(text: str) -> float:
    """It may end in f, as in C."""
    value = parse_number(text.removesuffix("f") if text[-2:-1] in "0123456789." else text)
    if abs(value) > TYPES["f32"].greatest:
        raise ValueError(f"{text} is beyond the range of f32")
    return value


def parse_mask(text: str) -> int:
    if text.isdigit():
        return parse_integer(text) & EVERY_AXIS
    return (MASKS | OTHER_MASKS)[POLICY.parse(text)]


def show_mask(mask: int) -> str:
    return next((name for name, value in MASKS.items() if value == mask), str(mask))


def with_defaults(fields: list[str], defaults: list[str], synopsis: str) -> list[str]:
    if len(fields) > len(defaults) or "" in fields:
        raise ValueError(f"expected {synopsis}")
    return fields + defaults[len(fields) :]


def parse_sum(fields: list[str]) -> PostOp:
    scale, zero_point, type = with_defaults(fields, ["1", "0", ""], "sum[:SCALE[:ZERO_POINT[:TYPE]]]")
    if not TYPES["s32"].least <= parse_integer(zero_point) <= TYPES["s32"].greatest:
        raise ValueError(f"the zero point {zero_point} is beyond the range of s32")
    return PostOp("sum", parse_constant(scale), float(zero_point), TYPE.parse(type) if type else None)


def parse_eltwise(name: str, fields: list[str]) -> PostOp:
    """As in benchdnn, a constant that the kind does not use has no effect, and nor has a third."""
    constants = list(map(parse_constant, with_defaults(fields, ["0", "0", "1"], f"{name}[:ALPHA[:BETA]]")))
    return PostOp(name, *constants[: ELTWISE[name]])  # type: ignore[arg-type]


def parse_binary(name: str, fields: list[str], synopsis: str) -> PostOp:
    type, mask, tag = with_defaults(fields or [""], ["", "0", "any"], synopsis)
    return PostOp(name, type=TYPE.parse(type), mask=parse_mask(mask), tag=DST_TAG.parse(tag))


def parse_select(fields: list[str]) -> PostOp:
    """The condition is never broadcast, so its mask has no effect."""
    synopsis = "select:TYPE[.MASK[.TAG]][:MASK[.TAG]]"
    operand, condition = with_defaults(fields or [""], ["", "0"], synopsis)
    mask, tag = with_defaults(condition.split("."), ["0", "any"], synopsis)
    parse_mask(mask)
    return parse_binary("select", operand.split("."), synopsis)._replace(condition_tag=DST_TAG.parse(tag))


def parse_post_op(text: str) -> PostOp:
    word, *fields = text.split(":")
    name = re.sub("^(eltwise|binary)_", "", word.lower()).replace("_use_dst_for_bwd", "_dst")
    name = TWINS.get(name, name)
    if name == "sum":
        return parse_sum(fields)
    if name in ELTWISE:
        return parse_eltwise(name, fields)
    if name == "select":
        return parse_select(fields)
    if name in BINARY:
        return parse_binary(name, fields, f"{name}:TYPE[:MASK[:TAG]], such as {name}:f32")
    if name in OF_OTHER_PRIMITIVES:
        raise Unsupported(f"the post-op {name}, which oneDNN's reduction refuses too")
    raise ValueError(f"expected post-ops such as sum+relu, not {name!r}{suggestion(name, KINDS)}")


def parse_post_ops(text: str) -> PostOps:
    entries = re.split(r"\+(?![0-9])", text)  # a plus may be the sign of an exponent
    if len(entries) > MOST_POST_OPS:
        raise ValueError(f"{len(entries)} post-ops are above the limit of {MOST_POST_OPS}")
    # A misspelling is an error even after a kind that is only skipped.
    for entry in entries:
        with suppress(Unsupported):
            parse_post_op(entry)
    return tuple(map(parse_post_op, entries))


def without_defaults(fields: list[str], defaults: list[str]) -> list[str]:
    """Leave out the last fields as far as they are at their defaults."""
    while fields and fields[-1] == defaults[len(fields) - 1]:
        fields = fields[:-1]
    return fields


def show_post_op(op: PostOp) -> str:
    constants = [show_number(op.alpha), show_number(op.beta)]
    if op.name == "sum":
        fields = without_defaults([*constants, op.type or ""], ["1", "0", ""])
    elif op.name in ELTWISE:
        fields = without_defaults(constants, ["0", "0"])
    else:
        fields = without_defaults([str(op.type), show_mask(op.mask), op.tag or ""], ["", "common", ""])
    if op.name == "select":
        fields = [".".join(fields), *([f"common.{op.condition_tag}"] if op.condition_tag else [])]
    return ":".join([op.name, *fields])


POST_OPS = Kind("OP[+OP...]", parse_post_ops, lambda ops: "+".join(map(show_post_op, ops)))
