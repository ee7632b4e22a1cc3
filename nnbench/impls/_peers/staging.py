"""Gives a library each tensor in a layout that it has. Where that takes a copy, the copy is not timed."""

from collections.abc import Callable

import numpy as np

from nnbench.plugin import Call
from nnbench.tensors.arrays import DTYPES, Array, convert
from nnbench.tensors.layout import Dims, make_layout
from nnbench.tensors.tensor import Tensor, Tensors, aligned_bytes


def outer_order(tensor: Tensor) -> Dims:
    """The axes from outermost to innermost, without blocks."""
    return tuple(dict.fromkeys(term.axis for term in tensor.layout.terms))


def has_tag(tensor: Tensor, tag: str) -> bool:
    return tensor.layout == make_layout(tensor.dims, tag)


def aligned_zeros(dims: Dims, type: str) -> Array:
    """As well aligned as the tensors that other implementations get."""
    array = aligned_bytes(make_layout(dims).size * DTYPES[type].itemsize).view(DTYPES[type]).reshape(dims)
    array[...] = 0
    return array


class Staging:
    """Its arrays have logical axes. They are the tensors' own memory wherever that will do."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self.copies: dict[str, Array] = {}

    def strided(self, name: str) -> Array:
        """For a library that takes any strides, but no blocks."""
        tensor = self.tensors[name]
        return self.dense(name, outer_order(tensor)) if tensor.layout.blocked else tensor.by_terms()

    def dense(self, name: str, order: Dims = (), type: str = "") -> Array:
        """Without gaps, with the axes in that order in memory (by default row-major), and of that type."""
        tensor = self.tensors[name]
        order, type = order or tuple(range(len(tensor.dims))), type or tensor.type
        if type == tensor.type and not tensor.layout.blocked and tensor.by_terms().transpose(order).flags.c_contiguous:
            return tensor.by_terms()
        stored = aligned_zeros(tuple(tensor.dims[axis] for axis in order), type)
        copy = self.copies[name] = stored.transpose(np.argsort(order))
        if tensor.role != "output":
            copy[...] = convert(tensor.read(), type)
        return copy

    def upload(self) -> None:
        """Outputs too, so that their poison shows what the library leaves unwritten."""
        with np.errstate(all="ignore"):
            for name, copy in self.copies.items():
                if self.tensors[name].role != "fixed":
                    copy[...] = self.tensors[name].read()

    def download(self) -> None:
        for name, copy in self.copies.items():
            if self.tensors[name].role == "output":
                self.tensors[name].write(copy)


class StagedCall(Call):
    def __init__(self, run: Callable[[], object], staging: Staging) -> None:
        super().__init__(run)
        self.staging = staging

    def upload(self) -> None:
        self.staging.upload()

    def download(self) -> None:
        self.staging.download()
