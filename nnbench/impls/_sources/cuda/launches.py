"""Turns the comment's sizes into grids and blocks, and launches kernels through NVIDIA's driver."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int, c_uint, c_void_p
from functools import cache
from math import prod

from nnbench.errors import Unsupported
from nnbench.impls._arrays.cuda import Gpu, create, invoke
from nnbench.impls._sources.description import Launch
from nnbench.tensors.layout import ceil_div

# These are the values of cuda.h.
FUNCTION_MAX_THREADS = 0
FUNCTION_STATIC_SHARED_BYTES = 1
FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8
DEVICE_CAPABILITY_MAJOR = 75
DEVICE_CAPABILITY_MINOR = 76
DEVICE_MAX_SHARED_BYTES = 97
PROGRAMMATIC_STREAM_SERIALIZATION = 6

LARGEST_BLOCK = (1024, 1024, 64)
LARGEST_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_THREADS = 256


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_int * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )


def attribute(function: str, number: int, owner: object) -> int:
    value = c_int()
    invoke(function, byref(value), number, owner)
    return value.value


def compute_capability(gpu: Gpu) -> int:
    major = attribute("cuDeviceGetAttribute", DEVICE_CAPABILITY_MAJOR, gpu.device)
    return 10 * major + attribute("cuDeviceGetAttribute", DEVICE_CAPABILITY_MINOR, gpu.device)


@cache
def load_module(code: bytes) -> c_void_p:
    """It is never unloaded, since a CUDA graph may still hold its kernels."""
    return create("cuModuleLoadData", code)


def dividing_block(items: Sequence[int], most_threads: int) -> list[int]:
    """Without `group`, a kernel gets exactly its items, as in OpenCL, and need not test for the end."""
    block: list[int] = []
    for size, largest in zip(items, LARGEST_BLOCK, strict=False):
        room = min(largest, most_threads // prod(block))
        block.append(max(threads for threads in range(1, room + 1) if size % threads == 0))
    return block


def grid_and_block(launch: Launch, most_threads: int) -> tuple[list[int], list[int]]:
    """Each has three sizes. Raises Unsupported beyond CUDA's limits."""
    block = list(launch.group) or dividing_block(launch.items, min(most_threads, DEFAULT_THREADS))
    grid = [ceil_div(size, threads) for size, threads in zip(launch.items, block, strict=True)]
    if prod(block) > most_threads or any(size > most for size, most in zip(block, LARGEST_BLOCK, strict=False)):
        raise Unsupported(f"{launch.kernel} can have groups of at most {most_threads} items, and 64 on the third axis")
    if any(size > most for size, most in zip(grid, LARGEST_GRID, strict=False)):
        raise Unsupported(f"{launch.kernel} needs a grid of {grid}, and CUDA's largest is {list(LARGEST_GRID)}")
    ones = [1] * (3 - len(block))
    return grid + ones, block + ones


class KernelLaunch:
    """A call of it queues the kernel on the GPU's stream. `launch` has at least one item.

    A kernel that `starts_early` may begin before the last one has ended, and waits for that itself.
    """

    def __init__(
        self, gpu: Gpu, code: bytes, symbol: bytes, launch: Launch, values: Sequence[bytes], starts_early: bool = False
    ) -> None:
        function = create("cuModuleGetFunction", load_module(code), symbol)
        grid, block = grid_and_block(launch, attribute("cuFuncGetAttribute", FUNCTION_MAX_THREADS, function))
        if launch.shared:
            room = attribute("cuDeviceGetAttribute", DEVICE_MAX_SHARED_BYTES, gpu.device)
            room -= attribute("cuFuncGetAttribute", FUNCTION_STATIC_SHARED_BYTES, function)
            if launch.shared > room:
                raise Unsupported(f"{launch.kernel} can have at most {room} bytes of dynamic shared memory")
            invoke("cuFuncSetAttribute", function, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, room)
        early_start = LaunchAttribute(PROGRAMMATIC_STREAM_SERIALIZATION, 0, (True,))
        config = LaunchConfig(
            grid=tuple(grid),
            block=tuple(block),
            shared_bytes=launch.shared,
            stream=gpu.stream,
            attributes=ctypes.pointer(early_start),
            attribute_count=1 if starts_early else 0,
        )
        parameters = (ctypes.c_char_p * len(values))(*values)
        self.arguments = (ctypes.pointer(config), function, parameters, None)

    def __call__(self) -> None:
        invoke("cuLaunchKernelEx", *self.arguments)
