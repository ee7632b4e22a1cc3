"""A prepared list of kernel launches, with the device's copies of the tensors."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.indexing import SERIAL
from nnbench.impls.opencl.launch import Launch, make_launch
from nnbench.impls.opencl.native import Sizes
from nnbench.impls.opencl.replay import Mirror, NotReplayable, Replay
from nnbench.impls.opencl.timer import Timer
from nnbench.plugin import Call
from nnbench.tensors.arrays import Array, location_of
from nnbench.tensors.layout import round_up
from nnbench.tensors.tensor import ALIGNMENT, GUARD, Tensors, aligned_bytes

GIB = 1 << 30
OVERHANG = 64  # bytes; see `with_overhang`
EVICTION_BYTES = 256 << 20  # more than any GPU's cache


class Location(NamedTuple):
    """Where a tensor's `raw` lies on the device, guards included."""

    buffer: cl.Buffer
    offset: int


@cache
def eviction_buffer(context: cl.Context) -> cl.Buffer:
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, min(EVICTION_BYTES, context.devices[0].max_mem_alloc_size))


class ClCall(Call):
    """`buffers` holds each tensor's stored elements. The guards lie around them on the device too.

    A kernel has room for few arguments, so the tensors named in `pooled` share the buffer `pool` instead.
    Their elements begin at the bytes in `pool_starts`.
    """

    may_start_early = True  # its kernels are known to touch no tensor before `await_earlier_launch`

    def __init__(self, device: ClDevice, tensors: Tensors, pooled: Sequence[str] = ()) -> None:
        super().__init__(self.enqueue)
        self.device = device
        self.queue = device.queue
        self.tensors = tensors
        self.launches: list[Launch] = []
        self.enqueued: list[tuple[Launch, cl.Event]] = []  # by the latest run
        self.held = 0  # bytes that this call has allocated on the device
        self.mirror = Mirror(device)  # what replayed calls work on

        offsets = {}
        pool_bytes = 0
        for name in pooled:
            offsets[name] = pool_bytes
            pool_bytes += round_up(tensors[name].raw.nbytes, ALIGNMENT)
        self.pool = self.allocate(pool_bytes, "the sources")
        self.pool_starts = [offset + GUARD for offset in offsets.values()]
        self.locations = {name: Location(self.pool, offset) for name, offset in offsets.items()}

        self.buffers: dict[str, cl.Buffer] = {}
        for name, tensor in tensors.items():
            if name not in offsets:
                guarded = self.allocate(tensor.raw.nbytes, name, tensor.raw)
                self.locations[name] = Location(guarded, 0)
                self.buffers[name] = guarded.get_sub_region(GUARD, max(1, tensor.data.nbytes))

    def with_overhang(self, name: str) -> cl.Buffer:
        """Returns a tensor's buffer and some bytes after it, so that the last elements can be read as whole vectors."""
        return self.locations[name].buffer.get_sub_region(GUARD, self.tensors[name].data.nbytes + OVERHANG)

    def reserve(self, size: int, name: str) -> None:
        """Raises Unsupported if the device has no room. Drivers allocate lazily, and would fail only in a launch."""
        per_buffer = self.device.handle.max_mem_alloc_size
        in_all = self.device.handle.global_mem_size
        self.held += size
        if size > per_buffer or self.held > in_all:
            room = f"{per_buffer / GIB:.3g} GiB a buffer, {in_all / GIB:.3g} in all"
            raise Unsupported(f"the device cannot hold {name} ({size / GIB:.3g} GiB): it allows {room}")

    def allocate(self, size: int, name: str, host: Array | None = None) -> cl.Buffer:
        self.reserve(size, name)
        size = max(1, size)  # OpenCL has no empty buffers
        if self.device.kind == "gpu":
            return cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE, size)
        # A CPU works on the host's memory, which makes the transfers free.
        if host is None or location_of(host) % ALIGNMENT:  # a kernel may count on a buffer's alignment
            host = aligned_bytes(size)
        return cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, size, host)

    def scratch(self, size: int) -> cl.Buffer:
        """Returns a buffer of `size` bytes, which are not initialised."""
        return self.allocate(size, "the scratch space")

    def constant(self, values: Array) -> cl.Buffer:
        """Returns a buffer that starts with these values, such as packed weights or a table."""
        self.reserve(values.nbytes, "the packed constants")
        content = values.tobytes() or b"\0"
        return cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)

    def launch(self, program: cl.Program, name: str, items: Sizes, group: Sizes | None, *arguments: Any) -> None:
        """Appends a launch of at least `items` work-items, in whole groups. An empty one is dropped."""
        if math.prod(items):
            self.launches.append(make_launch(self.device, cl.Kernel(program, name), items, group, *arguments))

    def take_launches(self) -> list[Launch]:
        """Returns the launches so far, and leaves the call with none."""
        launches, self.launches = self.launches, []
        self.enqueued = []
        vars(self).pop("timer", None)
        return launches

    def name_kernel(self, group: int, *words: str) -> None:
        """Adds a kernel and its variant to the name in the record, such as `lrn_walk:pixels:serial`."""
        name = ":".join([*words, "serial" if group == SERIAL else "groups"])
        names = self.kernel.split("+") if self.kernel else []
        self.kernel = "+".join(dict.fromkeys([*names, name]))

    def fingerprint(self) -> list[object]:
        """It is equal for calls that launch the same work."""
        return [launch.fingerprint() for launch in self.launches]

    def enqueue(self) -> None:
        self.mirror.hand_back()
        self.enqueued = [(launch, launch.enqueue(self.queue)) for launch in self.launches]

    def finish(self) -> None:
        """Waits for the queue. A driver may tell only a launch's event that it has failed."""
        self.queue.finish()
        for launch, event in self.enqueued:
            status = event.command_execution_status
            if status < 0:
                raise RuntimeError(f"the driver failed to run {launch.kernel.function_name}, with the status {status}")

    def upload(self) -> None:
        self.mirror.drop(location.buffer for location in self.locations.values())
        events = [
            cl.enqueue_copy(self.queue, buffer, self.tensors[name].raw, dst_offset=offset, is_blocking=False)
            for name, (buffer, offset) in self.locations.items()
        ]
        self.queue.finish()
        del events  # only now, since dropping a transfer's event waits for it

    def start_reading(self, host: Array, buffer: cl.Buffer, offset: int = 0) -> cl.Event | None:
        if self.mirror.holds(buffer):
            self.mirror.read(host, buffer, offset)
            return None
        return cl.enqueue_copy(self.queue, host, buffer, src_offset=offset, is_blocking=False)

    def download(self) -> None:
        events = [self.start_reading(self.tensors[name].raw, *location) for name, location in self.locations.items()]
        self.finish()
        del events

    def evict_caches(self) -> None:
        if self.device.kind == "cpu":
            super().evict_caches()
        else:
            buffer = eviction_buffer(self.device.context)
            cl.enqueue_fill_buffer(self.queue, buffer, np.ones(1, np.uint32), 0, buffer.size).wait()

    @cached_property
    def timer(self) -> Timer | Replay:
        if self.device.replays and self.launches:
            try:
                return Replay(self.launches, self.mirror, self.may_start_early)
            except NotReplayable as reason:
                self.warnings = [f"a CUDA graph cannot hold it ({reason}), so each launch takes a microsecond more"]
        self.mirror.release()
        return Timer(self.device, self.launches)

    def seconds(self, calls: int) -> float:
        return self.timer.seconds(calls)
