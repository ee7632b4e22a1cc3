"""An LRN problem."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from nnbench.drivers.base import Problem, require
from nnbench.drivers.descriptors import show_keyed
from nnbench.drivers.options import TAG, TAG_HELP, choice, option
from nnbench.tensors.layout import Dims, make_layout
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.types import USUAL_FLOATS

PARAMETERS = ("ls", "alpha", "beta", "k")


@dataclass(frozen=True, kw_only=True)
class Lrn(Problem):
    driver: ClassVar[str] = "lrn"
    spare_arrays: ClassVar[tuple[str, ...]] = ("dst", "diff_dst", "diff_src")

    dir: str = option("FWD_D", choice("FWD_D", "FWD_I", "BWD_D"), "Forward for training or scoring, or backward.")
    dt: str = option("f32", choice(*USUAL_FLOATS), "The type of every tensor.")
    tag: str = option("abx", TAG, f"The layout of every tensor, {TAG_HELP}.")
    alg: str = option("across", choice("across", "within"), "The window spans channels, or every spatial axis.")
    even: str = option(
        "high", choice("high", "low", "shrink"), "An even window has its extra tap above, below, or not at all."
    )

    mb: int = 2
    ic: int
    id: int | None = None  # None: the tensor has no such axis
    ih: int | None = None
    iw: int | None = None
    ls: int = 5
    alpha: float = 1 / 8192
    beta: float = 0.75
    k: float = 1.0

    @cached_property
    def dims(self) -> Dims:
        return (self.mb, self.ic, *(size for size in (self.id, self.ih, self.iw) if size is not None))

    @property
    def backward(self) -> bool:
        return self.dir == "BWD_D"

    @property
    def inference(self) -> "Lrn":
        """The forward pass alone."""
        return self.replace(dir="FWD_I")

    @cached_property
    def window_axes(self) -> Dims:
        return (1,) if self.alg == "across" else tuple(range(2, len(self.dims)))

    @property
    def reach(self) -> tuple[int, int]:
        """How many taps the window has below and above its centre."""
        short = (self.ls - 1) // 2
        long = self.ls // 2
        return {"high": (short, long), "low": (long, short), "shrink": (short, short)}[self.even]

    @cached_property
    def taps(self) -> int:
        """How many elements a window of `ls` taps can hold."""
        return max(1, math.prod(min(self.ls, self.dims[axis]) for axis in self.window_axes))

    @cached_property
    def divisor(self) -> int:
        """The uncut size of the window, by which alpha is divided."""
        return int(self.ls ** len(self.window_axes))

    @property
    def trivial(self) -> bool:
        return self.beta == 0 or (self.alpha == 0 and self.k == 1)

    @property
    def rounds_evenly(self) -> bool:
        """A workspace's roundings are independent if omega varies, and if it and its power are far within f16."""
        is_usual = 1e-6 <= self.alpha <= 100 and 0.25 <= self.beta <= 1 and 0.1 <= self.k <= 10
        return self.backward and self.dt != "f32" and is_usual and self.divisor <= 100

    @property
    def multiplications(self) -> int:
        if self.trivial or not self.alpha:
            return 0
        # An estimate of a root or of a reciprocal; or a logarithm, a product and an exponential, or as many for roots.
        power = 1 if self.beta in (0.5, 1) else 3
        # The square, the base and the result. Backward, a term for the second window takes three more.
        others = 6 if self.backward else 3
        return (power + others) * math.prod(self.dims)

    def descriptor(self) -> str:
        sizes = self.dims[2:]
        shown = list(zip(("id", "ih", "iw")[3 - len(sizes) :], sizes, strict=True))
        if len(set(sizes)) == 1:
            # The first key implies the others.
            shown = shown[:1]
        changed = {key: getattr(self, key) for key in PARAMETERS if getattr(self, key) != getattr(Lrn, key)}
        return show_keyed({"mb": self.mb, "ic": self.ic, **dict(shown), **changed})

    def validate(self) -> None:
        require(self.ls >= 1, "the window size ls must be at least 1")
        require(min(self.alpha, self.beta, self.k, self.mb) >= 0, "alpha, beta, k and mb may not be negative")
        require(self.alpha or self.k, "alpha and k are both 0, so every element would be divided by 0")

    def describe_tensors(self) -> dict[str, TensorSpec]:
        axes = ("image", "channel", *("depth", "row", "column")[5 - len(self.dims) :])
        src = TensorSpec(self.dt, make_layout(self.dims, self.tag), "input", axes)
        if self.backward:
            return {"src": src._replace(role="fixed"), "diff_dst": src, "diff_src": src._replace(role="output")}
        return {"src": src, "dst": src._replace(role="output")}
