"""Times several implementations of one problem in alternating rounds, until each median is known well."""

import gc
import math
import statistics
import time
from dataclasses import dataclass, field

from nnbench.harness.trial import Trial
from nnbench.settings import Settings
from nnbench.tensors.layout import ceil_div

# Seconds; shorter kernels are timed in batches. On a CPU, to wake an OpenCL queue and wait for it costs a sample 25 us.
SHORTEST_SAMPLE, SHORTEST_GPU_SAMPLE = 500e-6, 100e-6
MOST_CALLS = 256  # in one batch
LEAST_ROUNDS = 6  # the fewest whose extremes hold the median with 95% confidence
PLANNED_ROUNDS = 24  # in the whole budget
TIGHT = 0.01  # sampling stops at this noise
LEAST_SAMPLES = 5


def median_noise(values: list[float]) -> float:
    """Half the width of the median's 95% confidence interval, from order statistics, over the median."""
    ordered, count = sorted(values), len(values)
    outside = max(0, math.floor((count - 1.96 * math.sqrt(count)) / 2 - 0.5))
    return (ordered[-1 - outside] - ordered[outside]) / 2 / (statistics.median(ordered) or math.inf)


def wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, and would take a core from whoever is timed next."""
    deadline = time.perf_counter() + 0.3
    while (start := time.perf_counter()) < deadline:
        used = time.process_time()
        time.sleep(0.005)  # other threads' time is counted at each tick of the scheduler
        if time.process_time() - used < 0.2 * (time.perf_counter() - start):
            return


@dataclass
class Timing:
    trial: Trial
    settings: Settings
    calls: int = 1  # in one sample
    spent: float = 0.0
    rounds: list[list[float]] = field(default_factory=list)

    @property
    def samples(self) -> list[float]:
        return [sample for round in self.rounds for sample in round]

    @property
    def noise(self) -> float:
        """Samples of one round share the machine's mood, so it is the rounds that count as independent."""
        by_round = [statistics.median(round) for round in self.rounds]
        return median_noise(by_round if len(by_round) > 1 else self.samples)

    @property
    def done(self) -> bool:
        count = sum(map(len, self.rounds))
        if self.trial.broken or self.trial.declined is not None:
            return True
        if self.settings.fix_times_per_prb:
            return count >= self.settings.fix_times_per_prb
        if self.spent >= self.settings.max_ms_per_prb / 1e3:
            return count >= LEAST_SAMPLES
        return len(self.rounds) >= LEAST_ROUNDS and self.noise <= TIGHT

    def sample(self, calls: int) -> float:
        self.trial.enter("timing")
        seconds = 0.0
        for rig in self.trial.rigs.values():
            assert rig.call
            if self.settings.cold_cache != "none":
                rig.call.evict_caches()
                for tensor in rig.tensors.values():
                    if self.settings.cold_cache == "wei" and tensor.role != "fixed":
                        tensor.raw[::64].max()
            seconds += rig.call.seconds(calls)
        return seconds / calls

    def warm_up(self, seconds: float) -> None:
        """Wakes the threads, fills the caches, and finds how many calls make a sample."""
        deadline = time.perf_counter() + seconds
        settled = self.rounds or self.settings.fix_times_per_prb or self.settings.cold_cache != "none"
        shortest = SHORTEST_GPU_SAMPLE if self.trial.implementation.device.kind == "gpu" else SHORTEST_SAMPLE
        while True:
            # A sample has a cost of its own, so a call takes less in a longer one.
            wanted = min(MOST_CALLS, math.ceil(shortest / max(self.sample(self.calls), 1e-9)))
            if wanted > self.calls and not settled:
                self.calls = wanted
            elif time.perf_counter() >= deadline:
                return

    def take_round(self, after_another: bool) -> None:
        length, fixed = self.settings.max_ms_per_prb / 1e3 / PLANNED_ROUNDS, self.settings.fix_times_per_prb
        if after_another:
            wait_for_idle_threads()
            # A long call has its caches and threads back within a small part of itself.
            if not self.rounds or self.rounds[-1][-1] < 0.05:
                self.warm_up(length / 4)
        start, round = time.perf_counter(), [self.sample(self.calls)]
        wanted = min(ceil_div(fixed, LEAST_ROUNDS), fixed - len(self.samples))
        while len(round) < wanted if fixed else time.perf_counter() - start < length:
            round.append(self.sample(self.calls))
        self.rounds.append(round)
        self.spent += time.perf_counter() - start


def measure(trials: list[Trial], settings: Settings) -> list[Timing]:
    timings, previous = [Timing(trial, settings) for trial in trials], None
    gc.disable()
    try:
        while unfinished := [timing for timing in timings if not timing.done]:
            for timing in unfinished:
                with timing.trial.guarded():
                    timing.take_round(after_another=timing is not previous)
                previous = timing
    finally:
        gc.enable()
    return timings
