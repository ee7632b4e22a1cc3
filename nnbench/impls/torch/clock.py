"""Times work on the current CUDA stream by the device's clock."""

from collections.abc import Callable
from time import perf_counter

import torch

CYCLES_PER_SECOND = 2e9  # about the fastest clock of a GPU
MIN_DELAY_SECONDS = 1e-4
MAX_DELAY_SECONDS = 0.02  # the launch queue is finite, so a longer delay gains nothing
SAFETY_FACTOR = 1.5


class Clock:
    """Delays the stream by a spinning kernel while the host queues the launches, so their cost is not timed."""

    def __init__(self, launch: Callable[[], object]) -> None:
        self.launch = launch
        self.host_seconds = 1e-3  # what queueing one launch took last time

    def seconds(self, calls: int) -> float:
        start = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        end = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        delay = min(MAX_DELAY_SECONDS, MIN_DELAY_SECONDS + SAFETY_FACTOR * calls * self.host_seconds)
        torch.cuda._sleep(int(delay * CYCLES_PER_SECOND))  # type: ignore[no-untyped-call]
        start.record()
        began = perf_counter()
        for _ in range(calls):
            self.launch()
        self.host_seconds = (perf_counter() - began) / calls
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3
