"""The host's side of indexing.cl, and arithmetic on sizes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, Term

WARP = 32  # neighbouring items, whose accesses a GPU makes as one
WIDE_FROM = 1 << 30  # elements; kernels compute addresses somewhat beyond a tensor's end


def power_of_two_from(count: int) -> int:
    """The least that is not below `count`."""
    return 1 << max(0, count - 1).bit_length()


def real_terms(layout: Layout) -> list[Term]:
    return [term for term in layout.terms if term.extent != 1]


class Divisor(NamedTuple):
    """Division by `by` as a multiplication and a shift (Granlund and Montgomery), for dividends below 2^31."""

    by: int
    magic: int
    shift: int


def divisor(by: int) -> Divisor:
    by = max(1, by)
    shift = (by - 1).bit_length()
    return Divisor(by, ((1 << shift) - by << 32) // by + 1, shift)


class Indexing:
    """Chooses the type of `Index`: 32 bits, which are much faster on a GPU, wherever they do."""

    def __init__(self, *sizes: int) -> None:
        wide = max(sizes) >= WIDE_FROM
        self.dtype = np.int64 if wide else np.int32
        self.defines = {"WIDE": wide}

    def struct(self, *fields: int | Iterable[int]) -> Array:
        """An argument for a struct whose fields are each an Index or a Divisor."""
        return self.table([n for field in fields for n in (field if isinstance(field, Iterable) else (field,))])

    def table(self, values: object) -> Array:
        return np.asarray(values, np.int64).astype(self.dtype, order="C")
