"""A prepared list of kernel launches, with the device's copies of the tensors."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import accumulate
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls.opencl.device import FOLDER, ClDevice
from nnbench.impls.opencl.groups import require_kernel_fits
from nnbench.impls.opencl.native import Sizes, enqueuer
from nnbench.plugin import Call
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import round_up
from nnbench.tensors.tensor import ALIGNMENT, GUARD, Tensors, aligned_bytes

MOST_QUEUED = 256  # launches behind one delay; a driver's queue may be finite
DELAY_ROUNDS = 8192  # for each launch, at first
MOST_PATIENCE = 8
QUICKEST_ROUND = 1e-10  # seconds; each round of the delay waits for a multiplication, which no device does so fast
BALLAST = 256 << 20  # bytes; more than any GPU's cache


class Launch(NamedTuple):
    kernel: cl.Kernel
    items: Sizes
    group: Sizes | None
    arguments: tuple[Any, ...]  # a kernel does not keep its buffers alive

    def enqueue(self, queue: cl.CommandQueue) -> cl.Event:
        return cl.enqueue_nd_range_kernel(queue, self.kernel, self.items, self.group)


def is_buffer(value: Any) -> bool:
    return value is None or isinstance(value, cl.MemoryObjectHolder | cl.LocalMemory)


def as_argument(value: Any) -> Any:
    """Python's numbers go as int and float. Other types need NumPy's scalars."""
    if isinstance(value, int):
        return np.int32(value)
    return np.float32(value) if type(value) is float else value


@cache
def ballast(context: cl.Context) -> cl.Buffer:
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, min(BALLAST, context.devices[0].max_mem_alloc_size))


class ClCall(Call):
    """`buffers` holds each tensor's stored elements. The guards lie around them on the device too.

    A kernel has room for few arguments, so the tensors named in `pooled` share the buffer `pool` instead.
    Their elements begin at the bytes in `pool_starts`.
    """

    def __init__(self, device: ClDevice, tensors: Tensors, pooled: Sequence[str] = ()) -> None:
        super().__init__(self.enqueue)
        self.device, self.queue, self.tensors = device, device.queue, tensors
        self.launches: list[Launch] = []
        self.held = 0  # bytes
        self.patience = 1  # grows while the delay ends before the host has queued everything
        self.has_clock = device.kind == "gpu"  # until its times turn out to be impossible
        self.buffers: dict[str, cl.Buffer] = {}
        starts = [0, *accumulate(round_up(tensors[name].raw.nbytes, ALIGNMENT) for name in pooled)]
        self.pool = self.allocate(starts.pop(), "the sources")
        self.pool_starts = [start + GUARD for start in starts]
        # The buffer and the byte at which each tensor's `raw` lies.
        self.homes = {name: (self.pool, start) for name, start in zip(pooled, starts, strict=True)}
        for name, tensor in tensors.items():
            if name not in self.homes:
                self.homes[name] = self.allocate(tensor.raw.nbytes, name, tensor.raw), 0
                self.buffers[name] = self.homes[name][0].get_sub_region(GUARD, max(1, tensor.data.nbytes))

    def reserve(self, size: int, name: str) -> None:
        handle = self.device.handle
        self.held += size
        if size > handle.max_mem_alloc_size or self.held > handle.global_mem_size:
            room = f"{handle.max_mem_alloc_size / 2**30:.3g} GiB a buffer, {handle.global_mem_size / 2**30:.3g} in all"
            raise Unsupported(f"the device cannot hold {name} ({size / 2**30:.3g} GiB): it allows {room}")

    def allocate(self, size: int, name: str, host: Array | None = None) -> cl.Buffer:
        self.reserve(size, name)
        size, flags = max(1, size), cl.mem_flags.READ_WRITE
        if self.device.kind == "gpu":
            return cl.Buffer(self.device.context, flags, size)
        # A CPU works on the host's memory, which makes the transfers free.
        host = aligned_bytes(size) if host is None else host
        return cl.Buffer(self.device.context, flags | cl.mem_flags.USE_HOST_PTR, size, host)

    def scratch(self, size: int) -> cl.Buffer:
        """`size` bytes, not initialised."""
        return self.allocate(size, "the scratch space")

    def constant(self, values: Array) -> cl.Buffer:
        """A buffer that starts with these values, such as packed weights or a table."""
        self.reserve(values.nbytes, "the packed constants")
        content = values.tobytes() or b"\0"
        return cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)

    def launch(self, program: cl.Program, name: str, items: Sizes, group: Sizes | None, *arguments: Any) -> None:
        """Append a launch of at least `items` work-items, in whole groups. An empty one is dropped."""
        if not math.prod(items):
            return
        kernel = cl.Kernel(program, name)
        require_kernel_fits(self.device, kernel, group)
        for index, value in enumerate(arguments):
            kernel.set_arg(index, as_argument(value))
        if group:
            items = tuple(map(round_up, items, group))
        self.launches.append(Launch(kernel, items, group, arguments))

    def fingerprint(self) -> list[object]:
        """Equal for calls that launch the same work."""
        return [
            (kernel.program.int_ptr, items, [np.asarray(a).tobytes() for a in arguments if not is_buffer(a)])
            for kernel, items, _, arguments in self.launches
        ]

    def enqueue(self) -> list[cl.Event]:
        return [launch.enqueue(self.queue) for launch in self.launches]

    @cached_property
    def eventless(self) -> list[Callable[[], object]]:
        return [enqueuer(self.queue, launch.kernel, launch.items, launch.group) for launch in self.launches]

    def upload(self) -> None:
        self.transfer(
            lambda raw, buffer, at: cl.enqueue_copy(self.queue, buffer, raw, dst_offset=at, is_blocking=False)
        )

    def download(self) -> None:
        self.transfer(
            lambda raw, buffer, at: cl.enqueue_copy(self.queue, raw, buffer, src_offset=at, is_blocking=False)
        )

    def transfer(self, copy: Callable[[Array, cl.Buffer, int], cl.Event]) -> None:
        events = [copy(self.tensors[name].raw, *home) for name, home in self.homes.items()]
        self.queue.finish()
        del events  # only now, since dropping a transfer's event waits for it

    def evict_caches(self) -> None:
        if self.device.kind == "cpu":
            super().evict_caches()
        else:
            buffer = ballast(self.device.context)
            cl.enqueue_fill_buffer(self.queue, buffer, np.ones(1, np.uint32), 0, buffer.size).wait()

    def seconds(self, calls: int) -> float:
        if not self.has_clock or not self.launches:
            launches, start = self.eventless * calls, perf_counter()
            for enqueue in launches:
                enqueue()
            self.queue.finish()
            return perf_counter() - start
        step = max(1, MOST_QUEUED // len(self.launches))
        return sum(self.device_seconds(min(step, calls - done)) for done in range(0, calls, step))

    @cached_property
    def delay(self) -> Launch:
        call = ClCall(self.device, {})
        call.launch(self.device.program(FOLDER / "delay.cl", {}), "delay", (1,), (1,), call.scratch(4), 0)
        return call.launches[0]

    def device_seconds(self, calls: int) -> float:
        """From the first kernel's start to the last one's end.

        A kernel that only waits goes first, so that all are queued before any starts. A user event would not do:
        NVIDIA's driver hands the launches behind it to the GPU one by one, each taking some 15 microseconds.
        """
        launches, delay, start = self.eventless * calls, self.delay, perf_counter()
        rounds = min(self.patience * DELAY_ROUNDS * (4 + len(launches)), 2**31 - 1)
        delay.kernel.set_arg(1, np.int32(rounds))
        waiting, first = delay.enqueue(self.queue), self.launches[0].enqueue(self.queue)
        for enqueue in launches[1:-1]:
            enqueue()
        last = self.launches[-1].enqueue(self.queue) if len(launches) > 1 else first
        self.queue.flush()
        late = waiting.command_execution_status == cl.command_execution_status.COMPLETE
        self.queue.finish()
        if late and self.patience < MOST_PATIENCE:
            self.patience *= 2
            if calls > 1:  # a single call may have been meant to find the caches cold
                return self.device_seconds(calls)
        wall = perf_counter() - start
        measured: float = 1e-9 * (last.profile.end - first.profile.start)
        whole: float = 1e-9 * (last.profile.end - waiting.profile.start)
        # Some drivers' clocks stand still, run backwards, tick in other units, or give every event a nanosecond.
        if whole < rounds * QUICKEST_ROUND:
            self.has_clock = False
            return self.seconds(calls)
        return measured if measured > 0 and wall / 20 - 5e-3 < whole <= 1.05 * wall else wall
