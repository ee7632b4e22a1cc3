"""A concat problem."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from nnbench.drivers.base import Problem, keys_of_rare_types, require
from nnbench.drivers.options import (
    DIMS,
    DST_TAG,
    INTEGER,
    TAG,
    TAG_HELP,
    Kind,
    element_type,
    joined,
    option,
    parse_number,
    show_number,
)
from nnbench.errors import Invalid
from nnbench.tensors.layout import Dims, make_layout, show_dims, tag_order
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.types import TYPES


def parse_scale(text: str) -> tuple[int, float]:
    found = re.fullmatch("msrc([0-9]{1,9}):(?:common|host_scalar|0):([^:]*)(?::(?:f32|bf16|f16))?", text.lower())
    if not found:
        raise ValueError("expected msrcN:common:SCALE, such as msrc0:common:1.5")
    return int(found[1]), parse_number(found[2])


SCALE = Kind("msrcN:common:X", parse_scale, lambda scale: f"msrc{scale[0]}:common:{show_number(scale[1])}")


@dataclass(frozen=True, kw_only=True)
class Concat(Problem):
    driver: ClassVar[str] = "concat"

    sdt: str = option("f32", element_type(*TYPES), "The type of every source.")
    ddt: str = option("", element_type(*TYPES), "The type of dst; by default that of the sources.")
    stag: tuple[str, ...] = option(("abx",), joined(TAG, ":"), f"One layout, or one per source, {TAG_HELP}.")
    dtag: str | None = option(None, DST_TAG, "The layout of dst; by default it follows the sources.")
    axis: int = option(1, INTEGER, "The axis to join along; a negative one counts from the end.")
    attr_scales: tuple[tuple[int, float], ...] = option((), joined(SCALE, "+"), "Multiplies source N by X.")
    dst_dims: Dims | None = option(None, DIMS, "The shape that dst is expected to have.")

    shapes: tuple[Dims, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "ddt", self.ddt or self.sdt)
        if -len(self.shapes[0]) <= self.axis < 0:
            object.__setattr__(self, "axis", self.axis + len(self.shapes[0]))

    @property
    def dims(self) -> Dims:
        """The shape of dst."""
        first = self.shapes[0]
        return (*first[: self.axis], sum(shape[self.axis] for shape in self.shapes), *first[self.axis + 1 :])

    @cached_property
    def scales(self) -> tuple[float, ...]:
        """The scale of each source. A kernel takes it as an f32."""
        given = dict(self.attr_scales)
        return tuple(given.get(source, 1.0) for source in range(len(self.shapes)))

    @property
    def source_tags(self) -> tuple[str, ...]:
        return self.stag * len(self.shapes) if len(self.stag) == 1 else self.stag

    @property
    def opt_in_keys(self) -> tuple[str, ...]:
        return keys_of_rare_types(self.sdt, self.ddt)

    @property
    def needs_f64(self) -> bool:
        """Whether one type is f64, and dst holds more than f32 does. Then no value may pass through f32."""
        return self.ddt == "f64" or (self.sdt, self.ddt) == ("f64", "s32")

    @property
    def trivial(self) -> bool:
        scales = [scale for scale, shape in zip(self.scales, self.shapes, strict=True) if 0 not in shape]
        return len(scales) <= 1 or not any(scales) or (self.sdt == self.ddt == "u8" and max(scales) <= 0)

    @property
    def reference_bytes(self) -> int:
        return self.output_bytes if self.sdt == self.ddt and not self.attr_scales else 2 * super().reference_bytes

    def followed_tag(self) -> str:
        """Choose dst's layout as oneDNN does: blocks that every source fills, or the first telling plain order."""
        sources = list(zip(self.source_tags, self.shapes, strict=True))
        blocked = [tag for tag, shape in sources if tag_order(tag, len(shape))[1]]
        if blocked and all(make_layout(s, blocked[0]).padded_dims[self.axis] == s[self.axis] for s in self.shapes):
            return blocked[0]
        plain = (tag for tag, shape in sources if tag not in blocked and 0 not in shape and shape[self.axis] != 1)
        return next(plain, self.stag[0] if len(set(self.stag)) == 1 else "abx")

    def option_words(self) -> list[str]:
        return [word for word in super().option_words() if word != f"--ddt={self.sdt}"]

    def descriptor(self) -> str:
        return ":".join(map(show_dims, self.shapes))

    def validate(self) -> None:
        first = self.shapes[0]
        count = len(self.shapes)
        require(0 <= self.axis < len(first), f"axis {self.axis} is out of range for rank {len(first)}")
        for source, shape in enumerate(self.shapes):
            require(len(shape) == len(first), f"src{source} has rank {len(shape)}, but src0 has rank {len(first)}")
            if any(a != b for axis, (a, b) in enumerate(zip(first, shape, strict=True)) if axis != self.axis):
                shown = f"src{source} is {show_dims(shape)} and src0 is {show_dims(first)}"
                raise Invalid(f"{shown}, but the shapes may differ only on axis {self.axis}")
        require(len(self.stag) in (1, count), f"--stag gives {len(self.stag)} tags for {count} sources")
        for source, _ in self.attr_scales:
            require(source < count, f"--attr-scales names msrc{source}, but there are {count} sources")
        if self.dst_dims is not None:
            shown = f"the shape of dst is {show_dims(self.dims)}, not {show_dims(self.dst_dims)}"
            require(self.dst_dims == self.dims, f"{shown} as --dst-dims states")

    def describe_tensors(self) -> dict[str, TensorSpec]:
        layouts = map(make_layout, self.shapes, self.source_tags)
        sources = {f"src{source}": TensorSpec(self.sdt, layout) for source, layout in enumerate(layouts)}
        dst = TensorSpec(self.ddt, make_layout(self.dims, self.dtag or self.followed_tag()), "output")
        return sources | {"dst": dst}
