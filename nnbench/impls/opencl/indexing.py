"""The host's side of indexing.cl, and arithmetic on sizes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nnbench.tensors.arrays import Array

WARP = 32  # neighbouring items, whose accesses a GPU coalesces
WIDEST_ACCESS = 16  # bytes that one item of a GPU moves at once
SERIAL = 1  # the value of the knob GROUP that selects a kernel's serial form
WIDE_FROM = 1 << 30  # elements; it is below 2^31 since kernels compute addresses somewhat beyond a tensor's end


class Divisor(NamedTuple):
    """Division by `value` as a multiplication and a shift (Granlund and Montgomery), for dividends below 2^31."""

    value: int
    multiplier: int
    shift: int


def divisor(value: int) -> Divisor:
    value = max(1, value)
    shift = (value - 1).bit_length()
    excess = (1 << shift) - value
    return Divisor(value, (excess << 32) // value + 1, shift)


class Indexing:
    """Chooses the type of `Index`. It has 32 bits wherever they are enough, since those are much faster on a GPU."""

    def __init__(self, *sizes: int) -> None:
        wide = max(sizes) >= WIDE_FROM
        self.dtype = np.int64 if wide else np.int32
        self.defines = {"WIDE": wide}

    def struct(self, *fields: int | Iterable[int]) -> Array:
        """Packs a kernel's struct argument. Each field is an Index, or a struct of them such as a Divisor."""
        numbers: list[int] = []
        for field in fields:
            numbers.extend(field if isinstance(field, Iterable) else [field])
        return self.table(numbers)

    def table(self, values: object) -> Array:
        return np.asarray(values, np.int64).astype(self.dtype, order="C")
