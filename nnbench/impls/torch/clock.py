"""Times work on the current CUDA stream by the device's clock."""

from collections.abc import Callable
from time import perf_counter

import torch

CYCLES_PER_SECOND = 2e9  # about the fastest clock of a GPU
LONGEST_HOLD = 0.02  # seconds; the launch queue is finite, so a longer hold gains nothing


class Clock:
    """Holds the stream while the host queues the launches, so that their cost stays out of the time."""

    def __init__(self, launch: Callable[[], object]) -> None:
        self.launch = launch
        self.host_seconds = 1e-3  # what queueing one launch took last time

    def seconds(self, calls: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        hold = min(LONGEST_HOLD, 1e-4 + 1.5 * calls * self.host_seconds)
        torch.cuda._sleep(int(hold * CYCLES_PER_SECOND))  # type: ignore[no-untyped-call]
        start.record()
        began = perf_counter()
        for _ in range(calls):
            self.launch()
        self.host_seconds = (perf_counter() - began) / calls
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3
