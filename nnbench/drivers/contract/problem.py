"""A contract (reduction) problem."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from nnbench.drivers.base import Problem, keys_of_rare_types, require
from nnbench.drivers.contract.post_ops import BINARY, CONDITION_TYPE, EVERY_AXIS, POST_OPS, PostOps
from nnbench.drivers.options import (
    BOOLEAN,
    DIMS,
    DST_TAG,
    NUMBER,
    TAG,
    TAG_HELP,
    Kind,
    choice,
    element_type,
    option,
    parse_integer,
)
from nnbench.tensors.layout import Dims, Layout, Term, make_layout, show_dims
from nnbench.tensors.spec import TensorSpec, old
from nnbench.tensors.types import F8_TYPES, FLOATS, TYPES, USUAL_TYPES

CONTRACT_TYPES = (*USUAL_TYPES, *F8_TYPES)
LP_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
ALGORITHMS = ("sum", "prod", "max", "min", "mean", "all", "any", "l1", "l2", *LP_NORMS)
BENCHDNN_NAMES = {f"reduction_{name}": name for name in ALGORITHMS} | {"mul": "prod", "reduction_mul": "prod"}


def parse_axes(text: str) -> Dims | None:
    if text.lower() in ("all", "none"):
        return None if text.lower() == "all" else ()
    try:
        return tuple(map(parse_integer, text.split("+")))
    except ValueError:
        raise ValueError("expected axes joined by +, such as 0+2, or all, or none") from None


AXES = Kind("N+N...|all|none", parse_axes, lambda axes: "+".join(map(str, axes)) or "none")


@dataclass(frozen=True, kw_only=True)
class Contract(Problem):
    driver: ClassVar[str] = "contract"

    sdt: str = option("f32", element_type(*CONTRACT_TYPES), "The type of src.")
    ddt: str = option("", element_type(*CONTRACT_TYPES), "The type of dst; by default that of src.")
    stag: str = option("abx", TAG, f"The layout of src, {TAG_HELP}.")
    dtag: str | None = option(None, DST_TAG, "The layout of dst; by default that of src.")
    alg: str = option("sum", choice(*ALGORITHMS, aliases=BENCHDNN_NAMES), "The reduction; mul means prod.")
    p: float = option(1.0, NUMBER, "The power of the norm_lp algorithms.")
    eps: float = option(0.0, NUMBER, "The floor or addend of the norm_lp algorithms.")
    axes: Dims = option(None, AXES, "The axes to reduce; by default all. A negative one counts from the end.")
    keepdims: bool = option(True, BOOLEAN, "false moves the kept axes to the right, behind axes of size 1.")
    spad: Dims = option((), DIMS, "A border on both sides of each axis of src.")
    dpad: Dims = option((), DIMS, "A border on both sides of each axis of dst.")
    attr_post_ops: PostOps = option((), POST_OPS, "What is done to each result, such as sum+relu+add:f32:per_oc.")

    dims: Dims

    def __post_init__(self) -> None:
        rank = len(self.dims)
        axes = range(rank) if self.axes is None else self.axes
        object.__setattr__(self, "axes", tuple(sorted(axis + rank if -rank <= axis < 0 else axis for axis in axes)))
        object.__setattr__(self, "ddt", self.ddt or self.sdt)

    @cached_property
    def kept_axes(self) -> Dims:
        return tuple(axis for axis in range(len(self.dims)) if axis not in self.axes)

    @cached_property
    def length(self) -> int:
        """How many elements go into each result."""
        return math.prod(self.dims[axis] for axis in self.axes)

    @property
    def power(self) -> float:
        """The power to which a summing algorithm raises each element."""
        if self.alg in LP_NORMS:
            return self.p
        return 2 if self.alg == "l2" else 1

    @property
    def is_exact(self) -> bool:
        """Whether the reduction itself has no error. Post-ops take its result as a float."""
        is_integer = self.sdt not in FLOATS and self.ddt not in FLOATS and not self.attr_post_ops
        return self.alg in ("max", "min", "all", "any") or (is_integer and self.alg in ("sum", "prod", "mean", "l1"))

    @property
    def trivial(self) -> bool:
        return self.length <= 1

    @property
    def opt_in_keys(self) -> tuple[str, ...]:
        post_ops = ("attr_post_ops",) if self.attr_post_ops else ()
        return (*keys_of_rare_types(self.sdt, self.ddt), *post_ops)

    @cached_property
    def operand_names(self) -> tuple[tuple[str, ...], ...]:
        """For each post-op, the inputs that it reads."""

        def names(number: int, kind: str) -> tuple[str, ...]:
            if kind == "select":
                return f"operand{number}", f"condition{number}"
            if kind in BINARY:
                return (f"operand{number}",)
            return (old("dst"),) if kind == "sum" else ()

        return tuple(names(number, op.name) for number, op in enumerate(self.attr_post_ops))

    @property
    def sum_types(self) -> set[str]:
        """The type as which the post-op sum reads dst, if there is one. A valid problem has no more."""
        return {op.reads_as(self.ddt) for op in self.attr_post_ops if op.name == "sum"}

    @cached_property
    def source_axes(self) -> Dims:
        """For each axis of dst, the axis of src that it stands for."""
        return tuple(range(len(self.dims))) if self.keepdims else self.axes + self.kept_axes

    @cached_property
    def dst_dims(self) -> Dims:
        return tuple(1 if axis in self.axes else self.dims[axis] for axis in self.source_axes)

    def by_source_axes(self, layout: Layout) -> Layout:
        """Number the axes of dst or of an operand as in src, so that kernels need not know of keepdims."""
        dims = tuple(layout.dims[self.source_axes.index(axis)] for axis in range(len(self.dims)))
        return replace(
            layout, dims=dims, terms=tuple(Term(self.source_axes[axis], *rest) for axis, *rest in layout.terms)
        )

    @property
    def dst_layout_by_source_axes(self) -> Layout:
        return self.by_source_axes(self.tensors["dst"].layout)

    def option_words(self) -> list[str]:
        implied = (f"--ddt={self.sdt}", f"--axes={AXES.show(range(len(self.dims)))}")
        return [word for word in super().option_words() if word not in implied]

    def descriptor(self) -> str:
        return show_dims(self.dims)

    def validate(self) -> None:
        rank = len(self.dims)
        require(len(self.axes) <= rank, f"--axes lists {len(self.axes)} axes, more than the rank of {rank}")
        for axis in self.axes:
            require(0 <= axis < rank, f"axis {axis} is out of range for rank {rank}")
            require(self.axes.count(axis) == 1, f"axis {axis} is a duplicate in --axes")
        require(self.axes or self.keepdims, "the list of axes is empty, which --keepdims=false does not allow")
        for flag, border in ("--spad", self.spad), ("--dpad", self.dpad):
            require(len(border) in (0, rank), f"{flag} has {len(border)} sizes for rank {rank}")
        require(self.alg not in LP_NORMS or (self.p >= 1 and self.eps >= 0), "a norm needs p >= 1 and eps >= 0")
        for op in self.attr_post_ops:
            require(op.name != "clip" or op.alpha <= op.beta, "the post-op clip needs alpha <= beta")
        require(len(self.sum_types) <= 1, "all post-ops sum must read dst as the same type")
        for type in self.sum_types:
            is_same_size = TYPES[type].size == TYPES[self.ddt].size
            require(is_same_size, f"the post-op sum cannot read {self.ddt} as {type}, which has another size")

    def describe_operand(self, type: str, mask: int, tag: str | None) -> TensorSpec:
        """Without a tag it follows dst, as in oneDNN, unless it is a scalar or a vector."""
        dims = tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(self.dst_dims))
        is_vector = sum(size != 1 for size in dims) <= 1
        return TensorSpec(type, make_layout(dims, tag or ("abx" if is_vector else self.dtag or self.stag)))

    def describe_tensors(self) -> dict[str, TensorSpec]:
        tensors = {"src": TensorSpec(self.sdt, make_layout(self.dims, self.stag, self.spad))}
        for op, names in zip(self.attr_post_ops, self.operand_names, strict=True):
            if op.name in BINARY:
                tensors[names[0]] = self.describe_operand(str(op.type), op.mask, op.tag)
            if op.name == "select":
                tensors[names[1]] = self.describe_operand(CONDITION_TYPE, EVERY_AXIS, op.condition_tag)
        layout = make_layout(self.dst_dims, self.dtag or self.stag, self.dpad)
        return tensors | {"dst": TensorSpec(self.ddt, layout, "output", is_updated=bool(self.sum_types))}
