"""Keeps work-groups within the limits of a device."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.indexing import WARP
from nnbench.impls.opencl.native import Sizes
from nnbench.tensors.layout import ceil_div, round_up

LEAST_EVEN_GROUP = 4 * WARP  # more groups that are smaller take longer to start than they save
GROUP_STEP = 2 * WARP  # each size of group is a program of its own

Result = TypeVar("Result")


class GroupTooLarge(Unsupported):
    """The device cannot run a kernel in groups of this size."""

    def __init__(self, reason: str, size: int) -> None:
        super().__init__(reason)
        self.size = size


def require_group_fits(device: ClDevice, group: Sizes) -> None:
    """Raises GroupTooLarge beyond the hardware's limits, which hold for users' kernels too."""
    size = math.prod(group)
    most = device.handle.max_work_group_size
    if size > most:
        raise GroupTooLarge(f"the device allows groups of at most {most} items, not {size}", size)
    for dimension, (count, most) in enumerate(zip(group, device.handle.max_work_item_sizes, strict=False)):
        if count > most:
            raise GroupTooLarge(f"the device allows groups of at most {most} items in dimension {dimension}", size)


def require_kernel_fits(device: ClDevice, kernel: cl.Kernel, group: Sizes | None) -> None:
    """Raises GroupTooLarge if the kernel's registers or its local memory do not leave room for such a group."""
    require_group_fits(device, group or (1,))
    if device.compute_capability:  # NVIDIA's driver understates both limits, and its compiler enforces the true ones
        return
    size = math.prod(group or (1,))
    most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
    if size > most:
        raise GroupTooLarge(f"the device runs {kernel.function_name} in groups of at most {most}, not {size}", size)
    needed = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device.handle)
    available = device.handle.local_mem_size
    if needed > available:
        reason = f"{kernel.function_name} needs {needed} bytes of local memory, and the device has {available}"
        raise GroupTooLarge(reason, size)


def fitted_group(device: ClDevice, wanted: int) -> int:
    """Halves the group size that a knob asks for until it keeps to the limits of the device's level."""
    size = wanted
    while size > device.max_group_size:
        size //= 2
    if size < min(wanted, WARP):
        raise Unsupported(f"the kernel needs groups of {WARP} items, and the device has room for {size}")
    return size


def even_group(device: ClDevice, most: int, items: int) -> int:
    """Shrinks a group of independent items, so that every compute unit gets about as many groups as the busiest."""
    groups = round_up(ceil_div(max(1, items), most), device.compute_units)
    even = round_up(ceil_div(items, groups), GROUP_STEP)
    return min(most, max(LEAST_EVEN_GROUP, even))


def with_groups_that_fit(device: ClDevice, attempt: Callable[[ClDevice], Result]) -> Result:
    """A kernel's own limit is known only once it is built. Where it is too low, the launches are planned again."""
    while True:
        try:
            return attempt(device)
        except GroupTooLarge as refusal:
            if refusal.size <= WARP:
                raise
            device = replace(device, max_group_size=refusal.size // 2)
