"""The formats of the products' operands, as operands.cl describes them."""

import math
from typing import Literal, NamedTuple

import numpy as np

from nnbench.tensors.arrays import Array

Product = Literal["fma", "mma", "wgmma"]
LOW_SCALE = 2048
GREATEST_SHIFT = 100  # keeps a scale and its reciprocal normal
CHUNK = 32  # values
KBLOCK_BYTES = 128


class Format(NamedTuple):
    type: str  # the problem's
    is_fma: bool

    @property
    def is_split(self) -> bool:
        return self.type == "f32" and not self.is_fma

    @property
    def planes(self) -> int:
        return 2 if self.is_split else 1

    @property
    def value_bytes(self) -> int:
        """Of a value of x or h."""
        return 4 if self.is_fma else self.weight_bytes

    @property
    def weight_bytes(self) -> int:
        return 4 if self.type == "f32" else 2

    @property
    def kblock(self) -> int:
        """The values in a row's k-block."""
        return KBLOCK_BYTES // self.value_bytes


def format_for(type: str, product: Product) -> Format:
    return Format(type, product == "fma")


class Planes(NamedTuple):
    """`bits` is [plane, direction, gate, cell, k]."""

    bits: Array
    scale: float


def scale_for(greatest: float) -> float:
    """The power of two that a magnitude is divided by to lie just below 2^15."""
    return 2.0 ** max(-GREATEST_SHIFT, math.frexp(greatest)[1] - 15)


def as_planes(weights: Array, format: Format) -> Planes:
    if not format.is_split:
        return Planes(weights.view(f"u{weights.itemsize}")[None], 1.0)
    scale = scale_for(np.abs(weights).max(where=np.isfinite(weights), initial=0))
    scaled = weights / np.float32(scale)
    high = scaled.astype(np.float16)
    with np.errstate(invalid="ignore"):
        low = ((scaled - high) * LOW_SCALE).astype(np.float16)
    return Planes(np.stack([high, low]).view(np.uint16), scale)


def rearranged(bits: Array, sizes: dict[str, int], order: str) -> Array:
    """Cuts the axes into the named ones of `sizes`, and puts these in the `order` of their names."""
    names = list(sizes)
    return bits.reshape(*sizes.values()).transpose([names.index(name) for name in order.split()])
