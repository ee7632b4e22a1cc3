"""A tensor as implementations see it: stored elements between two guards."""

from collections.abc import Mapping
from copy import copy as shallow_copy
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nnbench.tensors.arrays import DTYPES, Array, convert, location_of
from nnbench.tensors.layout import show_dims
from nnbench.tensors.slabs import copied, copy_into
from nnbench.tensors.spec import TensorSpec

GUARD = 4096  # bytes on each side; a multiple of every device's sub-buffer alignment
ALIGNMENT = 128


def aligned_bytes(count: int, alignment: int = ALIGNMENT, zeroed: bool = False) -> Array:
    """Allocate bytes that start at a multiple of `alignment`. At least as many spare bytes follow them."""
    allocate = np.zeros if zeroed else np.empty
    block = allocate(count + 2 * alignment, np.uint8)
    start = -location_of(block) % alignment
    return block[start : start + count]


class Tensor:
    """`data` is a flat view of the stored elements, padding included. `raw` is its bytes, with both guards."""

    def __init__(self, spec: TensorSpec, skew: int = 0) -> None:
        """`data` starts `skew` bytes after a multiple of ALIGNMENT."""
        self.skew = skew
        self.type = spec.type
        self.layout = spec.layout
        self.role = spec.role
        self.dims = spec.dims
        self.dtype = DTYPES[spec.type]
        self.raw = aligned_bytes(skew + spec.stored_bytes + 2 * GUARD)[skew:]
        self.data: Array = self.raw[GUARD:-GUARD].view(self.dtype)
        self._by_terms: Array | None = None

    def by_terms(self) -> Array:
        """Return a view with one axis per term, in logical order. Without blocks, it is the logical tensor itself."""
        if self._by_terms is None:
            itemsize = self.dtype.itemsize
            shape = [term.extent for term in self.layout.logical_terms]
            strides = [term.stride * itemsize for term in self.layout.logical_terms]
            if 0 in shape:
                self._by_terms = np.empty(shape, self.dtype)
            else:
                self._by_terms = np.ndarray(shape, self.dtype, self.raw, GUARD + self.layout.offset * itemsize, strides)
        return self._by_terms

    def as_stored(self) -> "Tensor":
        """Return a view without blocks, which has one axis per term, in the order of memory."""
        view = shallow_copy(self)
        view.dims = tuple(term.extent for term in self.layout.terms)
        terms = tuple(term._replace(axis=axis, divisor=1) for axis, term in enumerate(self.layout.terms))
        view.layout = replace(self.layout, dims=view.dims, terms=terms)
        view._by_terms = None
        return view

    def read_padded(self) -> Array:
        """Return a copy in logical order that keeps the padding at the end of each blocked axis."""
        copy = copied(self.by_terms())
        return copy.reshape(self.layout.padded_dims) if self.layout.blocked else copy

    def read(self) -> Array:
        """Return a copy in logical order."""
        return np.ascontiguousarray(self.read_padded()[tuple(map(slice, self.dims))])

    def write(self, values: ArrayLike) -> None:
        """Convert an array in logical order, pack it, and zero the padding."""
        array = convert(values, self.type)
        if array.shape != self.dims:
            if array.squeeze().shape != tuple(size for size in self.dims if size != 1):
                raise ValueError(f"write() got {show_dims(array.shape)} for a tensor of {show_dims(self.dims)}")
            array = array.reshape(self.dims)
        if self.layout.blocked and self.layout.padded_dims != self.dims:
            padded = np.zeros(self.layout.padded_dims, self.dtype)
            copy_into(padded[tuple(map(slice, self.dims))], array)
            array = padded
        view = self.by_terms()
        copy_into(view, array.reshape(view.shape))


Tensors = Mapping[str, Tensor]
