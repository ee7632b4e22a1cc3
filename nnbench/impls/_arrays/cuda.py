"""The few calls of NVIDIA's driver that wait for a GPU and time it. All array libraries share its primary context."""

import ctypes
import weakref
from collections.abc import Callable, Iterable
from ctypes import byref, c_char_p, c_float, c_int, c_uint64, c_void_p
from functools import cache, cached_property, partial
from time import perf_counter
from uuid import UUID

from nnbench.errors import Unavailable

# These are the values of cuda.h.
STREAM_NON_BLOCKING = 1
EVENT_DEFAULT = 0
EVENT_DISABLE_TIMING = 2
ATTRIBUTE_L2_CACHE_SIZE = 38
CAPTURE_MODE_RELAXED = 2  # in which the garbage collector may free memory meanwhile
UUID_BYTES = 16

NAME_BYTES = 256
LAUNCHES_IN_GRAPH = 256
GRAPH_HOLD_SECONDS = 1e-3
GRAPH_SAMPLES = 5
ONE_THREAD = (1, 1, 1, 1, 1, 1)  # the grid and the block
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry nothing()
{
    ret;
}
.visible .entry hold(.param .u64 nanoseconds)
{
    .reg .pred %early;
    .reg .u64 %now, %until;
    ld.param.u64 %until, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
SPIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %until;
    @%early bra SPIN;
    ret;
}
"""


@cache
def driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Unavailable(f"there is no NVIDIA driver: {error}") from None


def invoke(function: str, *arguments: object) -> None:
    status = getattr(driver(), function)(*arguments)
    if status:
        text = c_char_p()
        driver().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA: {(text.value or b'').decode()} (error {status}, seen by {function})")


def create(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    invoke(function, byref(handle), *arguments)
    return handle


def require_gpu(index: int) -> None:
    count = c_int()
    try:
        invoke("cuInit", 0)
        invoke("cuDeviceGetCount", byref(count))
    except RuntimeError as error:
        raise Unavailable(str(error)) from None
    if index >= count.value:
        raise Unavailable(f"there is no gpu:{index}; CUDA finds {count.value} devices")


class Gpu:
    """Its handles live as long as the process."""

    def __init__(self, index: int, stream: int | None = None) -> None:
        """`stream` is the one that the library launches on, if that is known."""
        self.device = c_int()
        invoke("cuDeviceGet", byref(self.device), index)
        self.context = create("cuDevicePrimaryCtxRetain", self.device)
        invoke("cuCtxSetCurrent", self.context)
        self.stream = c_void_p(stream) if stream else create("cuStreamCreate", STREAM_NON_BLOCKING)
        self.start = create("cuEventCreate", EVENT_DEFAULT)
        self.end = create("cuEventCreate", EVENT_DEFAULT)
        self.fork = create("cuEventCreate", EVENT_DISABLE_TIMING)
        self.join = create("cuEventCreate", EVENT_DISABLE_TIMING)

    @property
    def name(self) -> str:
        text = ctypes.create_string_buffer(NAME_BYTES)
        invoke("cuDeviceGetName", text, NAME_BYTES, self.device)
        return text.value.decode()

    @property
    def uuid(self) -> str:
        found = ctypes.create_string_buffer(UUID_BYTES)
        invoke("cuDeviceGetUuid_v2", found, self.device)
        return str(UUID(bytes=found.raw))

    @property
    def cache_bytes(self) -> int:
        size = c_int()
        invoke("cuDeviceGetAttribute", byref(size), ATTRIBUTE_L2_CACHE_SIZE, self.device)
        return size.value

    @property
    def can_join_streams(self) -> bool:
        """Whether the driver has events for a whole context, as it does from CUDA 12.5 on."""
        return hasattr(driver(), "cuCtxRecordEvent")

    @cached_property
    def module(self) -> c_void_p:
        return create("cuModuleLoadData", PTX)

    @cached_property
    def hold_kernel(self) -> c_void_p:
        return create("cuModuleGetFunction", self.module, b"hold")

    def synchronize(self) -> None:
        """Wait for every stream."""
        invoke("cuCtxSetCurrent", self.context)
        invoke("cuCtxSynchronize")

    def hold(self, seconds: float) -> None:
        """Keep the stream busy for that long."""
        nanoseconds = c_uint64(round(1e9 * seconds))
        parameters = (c_void_p * 1)(ctypes.addressof(nanoseconds))
        invoke("cuLaunchKernel", self.hold_kernel, *ONE_THREAD, 0, self.stream, parameters, None)

    def seconds(self, launch: Callable[[], object], hold_seconds: float, every_stream: bool) -> float:
        """Time what `launch` queues. The GPU is held meanwhile, so that the host's cost stays out of the time."""
        self.synchronize()
        if every_stream and not self.can_join_streams:
            return self.wall_seconds(launch)
        self.hold(hold_seconds)
        invoke("cuEventRecord", self.start, self.stream)
        if every_stream:
            invoke("cuEventRecord", self.fork, self.stream)
            invoke("cuCtxWaitEvent", self.context, self.fork)
        launch()
        invoke("cuCtxSetCurrent", self.context)
        if every_stream:
            invoke("cuCtxRecordEvent", self.context, self.join)
            invoke("cuStreamWaitEvent", self.stream, self.join, 0)
        invoke("cuEventRecord", self.end, self.stream)
        invoke("cuEventSynchronize", self.end)
        milliseconds = c_float()
        invoke("cuEventElapsedTime", byref(milliseconds), self.start, self.end)
        return milliseconds.value / 1e3

    def capture(self, launches: Iterable[Callable[[], object]]) -> Callable[[], None]:
        """Return the replay of a graph of what these functions queue on the stream."""
        graph = c_void_p()
        invoke("cuStreamBeginCapture_v2", self.stream, CAPTURE_MODE_RELAXED)
        try:
            for launch in launches:
                launch()
        finally:
            invoke("cuStreamEndCapture", self.stream, byref(graph))
        executable = create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        invoke("cuGraphDestroy", graph)
        invoke("cuGraphUpload", executable, self.stream)  # or the first replay's time would include the upload
        replay = partial(invoke, "cuGraphLaunch", executable, self.stream)
        weakref.finalize(replay, driver().cuGraphExecDestroy, executable)
        return replay

    def graph_launch_seconds(self) -> float:
        """The time of an empty kernel among many in a graph, which is the least that any launch takes."""
        nothing = create("cuModuleGetFunction", self.module, b"nothing")
        launch = partial(invoke, "cuLaunchKernel", nothing, *ONE_THREAD, 0, self.stream, None, None)
        replay = self.capture([launch] * LAUNCHES_IN_GRAPH)
        return min(self.seconds(replay, GRAPH_HOLD_SECONDS, False) for _ in range(GRAPH_SAMPLES)) / LAUNCHES_IN_GRAPH

    def wall_seconds(self, launch: Callable[[], object]) -> float:
        start = perf_counter()
        launch()
        self.synchronize()
        return perf_counter() - start
