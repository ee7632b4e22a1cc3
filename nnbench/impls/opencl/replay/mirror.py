"""Copies of OpenCL's buffers in CUDA's memory, since neither can reach the other's."""

import weakref
from collections.abc import Iterable, Iterator
from ctypes import c_size_t, c_void_p
from functools import cache
from typing import cast

import numpy as np
import pyopencl as cl

from nnbench.impls._arrays.cuda import Gpu, create, driver, invoke
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.discovery import cuda_uuids
from nnbench.tensors.arrays import Array, location_of

STAGING_BYTES = 16 << 20


@cache
def cuda_card(hardware_id: str) -> Gpu:
    return Gpu(cuda_uuids().index(hardware_id))


@cache
def staging() -> Array:
    return np.empty(STAGING_BYTES, np.uint8)


def pieces(buffer: cl.Buffer) -> Iterator[tuple[int, Array]]:
    """Yields offsets in the buffer, each with room on the host for the bytes up to the next."""
    for offset in range(0, buffer.size, STAGING_BYTES):
        yield offset, staging()[: buffer.size - offset]


def whole_of(buffer: cl.Buffer) -> cl.Buffer:
    """Returns the buffer of which this one is a region, or else itself."""
    return cast("cl.Buffer", buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or buffer)


def free_all(starts: dict[cl.Buffer, int]) -> None:
    for start in starts.values():
        driver().cuMemFree_v2(c_void_p(start))
    starts.clear()


class Mirror:
    """A filled copy stands in for its buffer, until it is handed back or dropped."""

    def __init__(self, device: ClDevice) -> None:
        self.device = device
        self.starts: dict[cl.Buffer, int] = {}  # the address of each copy
        self.filled: set[cl.Buffer] = set()
        weakref.finalize(self, free_all, self.starts)

    def idle_card(self) -> Gpu:
        gpu = cuda_card(self.device.hardware_id)
        gpu.synchronize()
        return gpu

    def address(self, buffer: cl.Buffer) -> int:
        """Makes room for a copy if there is none yet."""
        whole = whole_of(buffer)
        if whole not in self.starts:
            self.starts[whole] = create("cuMemAlloc_v2", c_size_t(whole.size)).value or 0
        return self.starts[whole] + int(buffer.offset)

    def holds(self, buffer: cl.Buffer) -> bool:
        return bool(self.filled) and whole_of(buffer) in self.filled

    def read(self, host: Array, buffer: cl.Buffer, offset: int) -> None:
        self.idle_card()
        source = c_void_p(self.address(buffer) + offset)
        invoke("cuMemcpyDtoH_v2", c_void_p(location_of(host)), source, c_size_t(host.nbytes))

    def write(self, host: Array, buffer: cl.Buffer, offset: int) -> None:
        self.idle_card()
        target = c_void_p(self.address(buffer) + offset)
        invoke("cuMemcpyHtoD_v2", target, c_void_p(location_of(host)), c_size_t(host.nbytes))

    def fill(self) -> None:
        for buffer in self.starts.keys() - self.filled:
            for offset, host in pieces(buffer):
                cl.enqueue_copy(self.device.queue, host, buffer, src_offset=offset)
                self.write(host, buffer, offset)
            self.filled.add(buffer)

    def hand_back(self) -> None:
        for buffer in self.filled:
            for offset, host in pieces(buffer):
                self.read(host, buffer, offset)
                cl.enqueue_copy(self.device.queue, buffer, host, dst_offset=offset)
        self.filled.clear()

    def drop(self, buffers: Iterable[cl.Buffer]) -> None:
        """For buffers that are written anew."""
        self.filled.difference_update(buffers)

    def release(self) -> None:
        """Hands the copies back, and frees them."""
        self.hand_back()
        free_all(self.starts)
