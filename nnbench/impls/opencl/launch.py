"""One launch of a kernel, with its arguments set."""

from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import require_kernel_fits
from nnbench.impls.opencl.native import Sizes
from nnbench.tensors.layout import round_up


class Launch(NamedTuple):
    kernel: cl.Kernel
    items: Sizes
    group: Sizes | None
    arguments: tuple[Any, ...]  # they are kept here since a kernel does not keep its buffers alive

    def enqueue(self, queue: cl.CommandQueue) -> cl.Event:
        return cl.enqueue_nd_range_kernel(queue, self.kernel, self.items, self.group)

    def fingerprint(self) -> object:
        values = [np.asarray(value).tobytes() for value in self.arguments if not is_buffer(value)]
        return self.kernel.program.int_ptr, self.items, values


def is_buffer(value: Any) -> bool:
    return value is None or isinstance(value, cl.MemoryObjectHolder | cl.LocalMemory)


def as_argument(value: Any) -> Any:
    """Python's numbers are passed as OpenCL's int and float. Other types need NumPy's scalars."""
    if isinstance(value, int):
        return np.int32(value)
    if type(value) is float:
        return np.float32(value)
    return value


def make_launch(device: ClDevice, kernel: cl.Kernel, items: Sizes, group: Sizes | None, *arguments: Any) -> Launch:
    """Rounds `items` up to whole groups. Raises GroupTooLarge if the device cannot run them."""
    require_kernel_fits(device, kernel, group)
    for index, value in enumerate(arguments):
        kernel.set_arg(index, as_argument(value))
    if group:
        items = tuple(map(round_up, items, group))
    return Launch(kernel, items, group, arguments)
