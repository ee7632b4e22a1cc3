"""Gives a library each tensor in a layout that it has. Where that takes a copy, the copy is not timed."""

from collections.abc import Callable

from nnbench.plugin import Call
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import LETTERS, Dims, make_layout
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.tensor import GUARD, Tensor, Tensors


def outer_order(tensor: Tensor) -> Dims:
    """Return the axes from outermost to innermost, without blocks."""
    return tuple(dict.fromkeys(term.axis for term in tensor.layout.terms))


def has_tag(tensor: Tensor, tag: str) -> bool:
    return tensor.layout == make_layout(tensor.dims, tag)


def dense_tensor(dims: Dims, type: str, order: Dims = ()) -> Tensor:
    """Allocate a tensor with the axes in that order in memory, by default row-major."""
    tag = "".join(LETTERS[axis] for axis in order) or "abx"
    return Tensor(TensorSpec(type, make_layout(dims, tag)))


def aligned_zeros(dims: Dims, type: str, order: Dims = ()) -> Array:
    tensor = dense_tensor(dims, type, order)
    tensor.raw.fill(0)
    return tensor.by_terms()


def copy_with_guards(source: Tensor, target: Tensor) -> None:
    """The guards go along, so that a stray write beside a copy shows beside the tensor that it stands for."""
    target.write(source.read())
    target.raw[:GUARD] = source.raw[:GUARD]
    target.raw[-GUARD:] = source.raw[-GUARD:]


class Staging:
    """Its arrays have logical axes. They are the tensors' own memory wherever that will do."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self.copies: dict[str, Tensor] = {}

    def staged(self, name: str, order: Dims | None = None) -> Tensor:
        """Return the tensor or a copy of it, without blocks.

        With an `order` it has no gaps, and has its axes in that order in memory. The empty order is row-major.
        """
        tensor = self.tensors[name]
        if not tensor.layout.blocked and (order is None or is_dense(tensor.by_terms(), order)):
            return tensor
        copy = dense_tensor(tensor.dims, tensor.type, outer_order(tensor) if order is None else order)
        copy_with_guards(tensor, copy)
        self.copies[name] = copy
        return copy

    def dense(self, name: str, order: Dims = ()) -> Array:
        return self.staged(name, order).by_terms()

    def upload(self) -> None:
        """Outputs too, so that their poison shows what the library leaves unwritten."""
        for name, copy in self.copies.items():
            copy_with_guards(self.tensors[name], copy)

    def download(self) -> None:
        """Inputs too, so that a change to them shows."""
        for name, copy in self.copies.items():
            copy_with_guards(copy, self.tensors[name])


def is_dense(array: Array, order: Dims) -> bool:
    return (array.transpose(order) if order else array).flags.c_contiguous


class StagedCall(Call):
    """For a library that works on host memory through pointers."""

    def __init__(self, run: Callable[[], object], staging: Staging) -> None:
        super().__init__(run)
        self.staging = staging

    def upload(self) -> None:
        self.staging.upload()

    def download(self) -> None:
        self.staging.download()
