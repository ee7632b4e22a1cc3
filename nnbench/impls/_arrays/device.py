"""What nnbench needs of an array library. The classes here are NumPy's, and each other library overrides a part."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nnbench.impls._arrays.cuda import Gpu
from nnbench.plugin import Device
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import GUARD, Tensor

Launch = Callable[[], object]
Results = Mapping[str, Any]  # a library's arrays, by name
Pullback = Callable[[Results], Results]  # from the gradients of a function's outputs to those of its inputs
BALLAST_SIZE = 4  # times the GPU's last cache


class Autograd(NamedTuple):
    """A library's automatic differentiation."""

    # Calls a function on its inputs, and returns its outputs and their pullback, which may be called many times.
    vjp: Callable[[Callable[[Results], Results], Results], tuple[Results, Pullback]]
    # Returns the second function, compiled if the first is and the library would not do so by itself.
    compiled_like: Callable[[Any, Any], Any] = lambda _, function: function


class Operand:
    """A tensor as an array of a library. This one shares the tensor's memory, so nothing has to be copied."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def upload(self) -> None:
        """Take the tensor from host memory."""

    def download(self) -> None:
        """Bring it back."""


def element_strides(tensor: Tensor) -> Dims:
    return tuple(term.stride for term in tensor.layout.logical_terms)


def first_byte(tensor: Tensor) -> int:
    """Return where in `raw` the first logical element lies."""
    return GUARD + tensor.layout.offset * tensor.dtype.itemsize


@dataclass(frozen=True)
class ArrayDevice(Device):
    gpu: Gpu | None = None
    keeps_to_stream: bool = field(default=False, kw_only=True)  # all work is known to be on the stream of `gpu`

    array_types: ClassVar[tuple[type[Any], ...]] = (np.ndarray, np.generic)
    is_mutable: ClassVar[bool] = True  # its arrays have strides, and can be written
    has_graphs: ClassVar[bool] = False  # it launches on the GPU's stream, and can capture that in a CUDA graph
    autograd: ClassVar[Autograd | None] = None
    queue_depth: ClassVar[int] = 256  # how many calls it can queue before it waits for the GPU

    def scope(self) -> AbstractContextManager[object]:
        """Everything that touches the device's arrays runs in this."""
        return np.errstate(all="ignore")

    def operand(self, tensor: Tensor, skew: int) -> Operand:
        """`tensor` has no blocks. A copy of its `raw` starts `skew` bytes after an aligned address."""
        return Operand(tensor.by_terms().view())

    def put(self, array: Array) -> Any:
        """Return the library's array with these values."""
        return array

    def get(self, array: Any) -> Array:
        return np.asarray(array)

    def strides(self, array: Any) -> Dims:
        """Return them in bytes."""
        return tuple(array.strides)

    def blocking(self, compute: Callable[[], Any]) -> Callable[[], Any]:
        """Return a computation that, on a CPU, has done its work when it returns."""
        return compute

    def capture(self, launch: Launch) -> Launch:
        """Return the replay of a CUDA graph of what `launch` queues. Only a device that `has_graphs` is asked."""
        raise NotImplementedError

    def wait(self) -> None:
        if self.gpu:
            self.gpu.synchronize()

    @cached_property
    def ballast(self) -> Any:
        """Reading it empties the GPU's caches."""
        assert self.gpu
        return self.put(np.zeros(BALLAST_SIZE * self.gpu.cache_bytes, np.uint8))
