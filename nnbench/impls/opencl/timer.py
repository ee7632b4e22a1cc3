"""Times a list of launches: on a GPU by its own clock, and else by the wall clock."""

from collections.abc import Sequence
from functools import cached_property
from time import perf_counter

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.device import FOLDER, ClDevice
from nnbench.impls.opencl.launch import Launch, make_launch
from nnbench.impls.opencl.native import enqueuer

NANOSECOND = 1e-9
MOST_QUEUED = 256  # launches behind one delay; a driver's queue may be finite
ROUNDS_PER_LAUNCH = 8192  # of the delay, at first
SPARE_LAUNCHES = 4  # the delay is made as long as if there were this many more
MOST_DELAY_FACTOR = 8
MOST_ROUNDS = 2**31 - 1

# Some drivers' clocks stand still, run backwards, tick in other units, or give every event a nanosecond.
QUICKEST_ROUND = 1e-10  # seconds; each round of the delay waits for a multiplication, which no device does so fast
MOST_SHARE_OF_WALL = 1.05  # of the device's time in the wall clock's
LEAST_SHARE_OF_WALL = 0.05
WALL_SLACK = 5e-3  # seconds by which the device's time may fall short of that least share


class Timer:
    def __init__(self, device: ClDevice, launches: Sequence[Launch]) -> None:
        self.device = device
        self.queue = device.queue
        self.launches = launches
        self.enqueuers = [enqueuer(self.queue, launch.kernel, launch.items, launch.group) for launch in launches]
        self.uses_device_clock = device.kind == "gpu" and bool(launches)  # until its times turn out to be impossible
        self.delay_factor = 1  # it grows while the delay ends before the host has queued everything

    def seconds(self, calls: int) -> float:
        """Returns the time of that many runs of all the launches."""
        if not self.uses_device_clock:
            return self.wall_seconds(calls)
        calls_at_once = max(1, MOST_QUEUED // len(self.launches))
        return sum(self.device_seconds(min(calls_at_once, calls - done)) for done in range(0, calls, calls_at_once))

    def wall_seconds(self, calls: int) -> float:
        enqueuers = self.enqueuers * calls
        start = perf_counter()
        for enqueue in enqueuers:
            enqueue()
        self.queue.finish()
        return perf_counter() - start

    @cached_property
    def delay(self) -> Launch:
        kernel = cl.Kernel(self.device.program(FOLDER / "delay.cl", {}), "delay")
        result = cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE, np.dtype(np.uint32).itemsize)
        return make_launch(self.device, kernel, (1,), (1,), result, 0)

    def device_seconds(self, calls: int) -> float:
        """Returns the time from the first kernel's start to the last one's end.

        A kernel that only waits goes first, so that all are queued before any starts. A user event would not do:
        NVIDIA's driver hands the launches behind it to the GPU one by one, each taking some 15 microseconds.
        """
        enqueuers = self.enqueuers * calls
        rounds = min(self.delay_factor * ROUNDS_PER_LAUNCH * (SPARE_LAUNCHES + len(enqueuers)), MOST_ROUNDS)
        self.delay.kernel.set_arg(1, np.int32(rounds))

        start = perf_counter()
        delay = self.delay.enqueue(self.queue)
        first = self.launches[0].enqueue(self.queue)
        for enqueue in enqueuers[1:-1]:
            enqueue()
        last = self.launches[-1].enqueue(self.queue) if len(enqueuers) > 1 else first
        self.queue.flush()
        delay_was_short = delay.command_execution_status == cl.command_execution_status.COMPLETE
        self.queue.finish()
        wall = perf_counter() - start

        if delay_was_short and self.delay_factor < MOST_DELAY_FACTOR:
            self.delay_factor *= 2
            if calls > 1:  # a single call is not repeated, since it may have been meant to find the caches cold
                return self.device_seconds(calls)
        measured: float = NANOSECOND * (last.profile.end - first.profile.start)
        with_delay: float = NANOSECOND * (last.profile.end - delay.profile.start)
        if with_delay < rounds * QUICKEST_ROUND:
            self.uses_device_clock = False
            return self.wall_seconds(calls)
        clocks_agree = LEAST_SHARE_OF_WALL * wall - WALL_SLACK < with_delay <= MOST_SHARE_OF_WALL * wall
        return measured if measured > 0 and clocks_agree else wall
