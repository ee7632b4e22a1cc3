"""Gives a library each tensor in a layout that it has. Where that takes a copy, the copy is not timed."""

import math
from collections.abc import Callable

import numpy as np

from nnbench.plugin import Call
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.layout import Dims, make_layout
from nnbench.tensors.tensor import Tensor, Tensors, aligned_bytes


def outer_order(tensor: Tensor) -> Dims:
    """Return the axes from outermost to innermost, ignoring blocks."""
    return tuple(dict.fromkeys(term.axis for term in tensor.layout.terms))


def has_tag(tensor: Tensor, tag: str) -> bool:
    return tensor.layout == make_layout(tensor.dims, tag)


def aligned_zeros(dims: Dims, type: str, order: Dims = ()) -> Array:
    """Allocate zeros that are aligned like a tensor. `order` is that of the axes in memory, by default row-major."""
    order = order or tuple(range(len(dims)))
    stored = aligned_bytes(math.prod(dims) * DTYPES[type].itemsize)
    stored.fill(0)
    return stored.view(DTYPES[type]).reshape([dims[axis] for axis in order]).transpose(np.argsort(order))


class Staging:
    """Hands out the tensors as arrays with logical axes: views where the library can take them, and else copies."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self.copies: dict[str, Array] = {}

    def strided(self, name: str) -> Array:
        """Return an array for a library that takes any strides, but no blocks."""
        tensor = self.tensors[name]
        return self.dense(name, outer_order(tensor)) if tensor.layout.blocked else tensor.by_terms()

    def dense(self, name: str, order: Dims = ()) -> Array:
        """Return an array without gaps. `order` is that of the axes in memory, by default row-major."""
        tensor = self.tensors[name]
        if not tensor.layout.blocked:
            view = tensor.by_terms()
            in_memory_order = view.transpose(order) if order else view
            if in_memory_order.flags.c_contiguous:
                return view
        copy = aligned_zeros(tensor.dims, tensor.type, order)
        copy[...] = tensor.read()
        self.copies[name] = copy
        return copy

    def upload(self) -> None:
        """Refresh the copies. Outputs are copied too, so that their poison shows what the library leaves unwritten."""
        for name, copy in self.copies.items():
            if self.tensors[name].role != "fixed":
                copy[...] = self.tensors[name].read()

    def download(self) -> None:
        for name, copy in self.copies.items():
            if self.tensors[name].role == "output":
                self.tensors[name].write(copy)


class StagedCall(Call):
    """A call whose staged copies are refreshed before a check, and written back after it."""

    def __init__(self, run: Callable[[], object], staging: Staging) -> None:
        super().__init__(run)
        self.staging = staging

    def upload(self) -> None:
        self.staging.upload()

    def download(self) -> None:
        self.staging.download()
