"""The two calls of OpenCL's C interface that pyopencl does not offer as we need them."""

import ctypes
import uuid
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import pyopencl as cl

CL_DEVICE_UUID_KHR = 0x106A
UUID_BYTES = 16

Sizes = tuple[int, ...]


def require_success(status: Any, function: Any, _arguments: object) -> Any:
    if status:
        raise RuntimeError(f"{function.__name__} failed with the status {status}")


@cache
def c_function(name: str) -> Callable[..., object]:
    """The function that pyopencl would call. A preloaded library, such as Oclgrind, comes before its own."""
    function = getattr(ctypes.CDLL(None), name, None) or ctypes.CDLL(cl._cl.__file__)[name]
    function.errcheck = require_success
    return function


def enqueuer(queue: cl.CommandQueue, kernel: cl.Kernel, items: Sizes, group: Sizes | None) -> Callable[[], object]:
    """Returns a function that enqueues the kernel with no event, since each delays NVIDIA's GPUs by 2.7 us."""
    sizes = ctypes.c_size_t * len(items)
    return partial(
        c_function("clEnqueueNDRangeKernel"),
        ctypes.c_void_p(queue.int_ptr),
        ctypes.c_void_p(kernel.int_ptr),
        len(items),
        None,  # the offset
        sizes(*items),
        sizes(*group) if group else None,
        0,  # events to wait for
        None,
        None,  # the event
    )


def device_uuid(handle: cl.Device) -> str:
    """As CUDA and PyTorch spell it. It is empty where the driver does not tell."""
    if "cl_khr_device_uuid" not in handle.extensions.split():
        return ""
    answer = ctypes.create_string_buffer(UUID_BYTES)
    query = c_function("clGetDeviceInfo")
    query(ctypes.c_void_p(handle.int_ptr), CL_DEVICE_UUID_KHR, ctypes.c_size_t(UUID_BYTES), answer, None)
    return str(uuid.UUID(bytes=answer.raw))
