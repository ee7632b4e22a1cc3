"""Takes the samples of one turn. It runs beside the kernel, so that no message between processes falls into a turn."""

import gc
import math
import time
from collections.abc import Callable, Sequence

from nnbench.plugin import Call
from nnbench.plugins.interface import Samples, SingleTime, Turn
from nnbench.tensors.tensor import Tensors

MOST_CALLS = 256  # in one batch
CACHE_LINE = 64
MOST_IDLE_WAIT = 0.3  # seconds
SCHEDULER_TICK = 0.005  # other threads' time is counted at each tick
IDLE_LOAD = 0.2  # of one core


def wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, and would take a core from whoever is timed next."""
    deadline = time.perf_counter() + MOST_IDLE_WAIT
    while time.perf_counter() < deadline:
        start = time.perf_counter()
        used = time.process_time()
        time.sleep(SCHEDULER_TICK)
        if time.process_time() - used < IDLE_LOAD * (time.perf_counter() - start):
            return


def batch_seconds(call: Call, tensors: Tensors, batch: int, cold_cache: str) -> float:
    if cold_cache != "none":
        call.evict_caches()
    if cold_cache == "wei":  # only the weights stay out of the caches
        for tensor in tensors.values():
            if tensor.role != "fixed":
                tensor.raw[::CACHE_LINE].max()
    seconds = float(call.seconds(batch))
    if not 0 <= seconds < math.inf:
        raise ValueError(f"seconds() must return a time, not {seconds}")
    return seconds


def time_one(call: Call, tensors: Tensors) -> SingleTime:
    seconds = batch_seconds(call, tensors, 1, "none")
    first, second = (Call(call.download).seconds(1) for _ in range(2))
    return SingleTime(seconds, first - second)


def take_turn(calls: Sequence[tuple[Call, Tensors]], turn: Turn, heartbeat: Callable[[], None]) -> Samples:
    def sample(batch: int) -> float:
        heartbeat()
        return sum(batch_seconds(call, tensors, batch, turn.cold_cache) for call, tensors in calls) / batch

    gc.disable()
    try:
        batch = turn.batch if turn.warm_up_seconds is None else warm_up(sample, turn, turn.warm_up_seconds)
        start = time.perf_counter()
        seconds: list[float] = []
        while len(seconds) < turn.least_samples or time.perf_counter() - start < turn.seconds:
            seconds.append(sample(batch))
        return Samples(batch, seconds, time.perf_counter() - start)
    finally:
        gc.enable()


def warm_up(sample: Callable[[int], float], turn: Turn, seconds: float) -> int:
    """Wakes the threads and fills the caches. Returns how many calls make a sample."""
    deadline = time.perf_counter() + seconds
    batch = turn.batch
    while True:
        # A sample has a cost of its own, so a call takes less in a longer one.
        wanted = min(MOST_CALLS, math.ceil(turn.shortest_sample / max(sample(batch), 1e-9)))
        if wanted > batch:
            batch = wanted
        elif time.perf_counter() >= deadline:
            return batch
