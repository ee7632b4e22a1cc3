"""A tensor as implementations see it: stored elements between two guards."""

from collections.abc import Mapping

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

    def __init__(self, spec: TensorSpec) -> None:
        self.type, self.layout, self.role, self.dims = spec.type, spec.layout, spec.role, spec.dims
        self.dtype = DTYPES[spec.type]
        self.raw = aligned_bytes(spec.stored_bytes + 2 * GUARD)
        self.data: Array = self.raw[GUARD:-GUARD].view(self.dtype)
        self._by_terms: Array | None = None

    def by_terms(self) -> Array:
        """A view with one axis per term, in logical order. Without blocks, it is the logical tensor itself."""
        if self._by_terms is None:
            terms, size = self.layout.logical_terms, self.dtype.itemsize
            shape, strides = [term.extent for term in terms], [term.stride * size for term in terms]
            self._by_terms = (
                np.empty(shape, self.dtype)
                if 0 in shape
                else np.ndarray(shape, self.dtype, self.raw, GUARD + self.layout.offset * size, strides)
            )
        return self._by_terms

    def read_padded(self) -> Array:
        """A copy in logical order that keeps the padding at the end of each blocked axis."""
        copy = copied(self.by_terms())
        return copy.reshape(self.layout.padded_dims) if self.layout.blocked else copy

    def read(self) -> Array:
        """A copy in logical order."""
        return np.ascontiguousarray(self.read_padded()[tuple(map(slice, self.dims))])

    def write(self, values: ArrayLike) -> None:
        """Convert an array in logical order, pack it, and zero the padding."""
        array, view = convert(values, self.type), self.by_terms()
        if array.shape != self.dims:
            if array.squeeze().shape != tuple(size for size in self.dims if size != 1):
                raise ValueError(f"write() got {show_dims(array.shape)} for a tensor of {show_dims(self.dims)}")
            array = array.reshape(self.dims)
        if self.layout.blocked and self.layout.padded_dims != self.dims:
            padded = np.zeros(self.layout.padded_dims, self.dtype)
            copy_into(padded[tuple(map(slice, self.dims))], array)
            array = padded
        copy_into(view, array.reshape(view.shape))


Tensors = Mapping[str, Tensor]
