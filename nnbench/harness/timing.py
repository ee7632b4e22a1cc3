"""Times several implementations of one problem in turns, until each median is known well."""

import math
import statistics
from collections.abc import Sequence
from functools import partial

from nnbench.harness.check import Check
from nnbench.outcome import Stage
from nnbench.plugins.interface import Turn
from nnbench.plugins.sampling import wait_for_idle_threads
from nnbench.result import Times
from nnbench.settings import Settings
from nnbench.tensors.layout import ceil_div

# A shorter kernel is timed in batches. On a CPU, to wake an OpenCL queue and wait for it costs a sample 25 us.
SHORTEST_CPU_SAMPLE = 500e-6
SHORTEST_GPU_SAMPLE = 100e-6
LEAST_TURNS = 6  # the fewest whose extremes hold the median with 95% confidence
PLANNED_TURNS = 24  # in the whole budget
LEAST_SAMPLES = 5
WARM_UP_SHARE = 0.25  # of a turn
LONG_CALL = 0.05  # seconds; such a call has its caches and threads back within a small part of itself
TIGHT = 0.01  # sampling stops at this noise
NOISY = 0.05
NORMAL_QUANTILE = 1.96  # for 95% confidence


def median_noise(values: list[float]) -> float:
    """Half the width of the median's 95% confidence interval, from order statistics, over the median."""
    ordered = sorted(values)
    count = len(values)
    outside = max(0, math.floor((count - NORMAL_QUANTILE * math.sqrt(count)) / 2 - 0.5))
    return (ordered[-1 - outside] - ordered[outside]) / 2 / (statistics.median(ordered) or math.inf)


def single_turn(calls: int) -> Turn:
    """A turn of one sample, with no warming up."""
    return Turn(calls, shortest_sample=0, warm_up_seconds=None, seconds=0, least_samples=1, cold_cache="none")


class Timing:
    """The samples of one implementation."""

    def __init__(self, check: Check, settings: Settings) -> None:
        self.check = check
        self.settings = settings
        self.batch = 1  # calls in one sample
        self.spent = 0.0  # seconds
        self.turns: list[list[float]] = []
        self.warnings: list[str] = []
        self.on_gpu = check.implementation.identity.device.kind == "gpu"

    @property
    def samples(self) -> list[float]:
        return [sample for turn in self.turns for sample in turn]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def noise(self) -> float:
        """Samples of one turn share the machine's state, so it is the turns that count as independent."""
        medians = [statistics.median(turn) for turn in self.turns]
        return median_noise(medians if len(medians) > 1 else self.samples)

    @property
    def done(self) -> bool:
        count = sum(map(len, self.turns))
        if self.check.stopped:
            return True
        if self.settings.fix_times_per_prb:
            return count >= self.settings.fix_times_per_prb
        if self.spent >= self.settings.max_ms_per_prb / 1e3:
            return count >= LEAST_SAMPLES
        return len(self.turns) >= LEAST_TURNS and self.noise <= TIGHT

    def next_turn(self, after_another: bool) -> Turn:
        seconds = self.settings.max_ms_per_prb / 1e3 / PLANNED_TURNS
        fixed = self.settings.fix_times_per_prb
        shortest = SHORTEST_GPU_SAMPLE if self.on_gpu else SHORTEST_CPU_SAMPLE
        may_batch = not self.turns and not fixed and self.settings.cold_cache == "none"
        is_long = bool(self.turns) and self.turns[-1][-1] >= LONG_CALL
        return Turn(
            batch=self.batch,
            shortest_sample=shortest if may_batch else 0,
            warm_up_seconds=WARM_UP_SHARE * seconds if after_another and not is_long else None,
            seconds=0 if fixed else seconds,
            least_samples=min(ceil_div(fixed, LEAST_TURNS), fixed - len(self.samples)) if fixed else 1,
            cold_cache=self.settings.cold_cache,
        )

    def rehearse(self) -> None:
        """Makes an untimed call, so that our GPU kernels build their graph before the timing locks the GPU."""
        check = self.check
        if self.on_gpu and check.implementation.built_in and not check.implementation.isolated:
            heartbeat = partial(check.enter, Stage.FIRST_RUN)
            with check.guarded():
                check.implementation.take_turn(check.prepared_calls, single_turn(calls=1), heartbeat)

    def take_turn(self, after_another: bool) -> None:
        check = self.check
        heartbeat = partial(check.enter, Stage.TIMING)
        with check.guarded():
            heartbeat()
            samples = check.implementation.take_turn(check.prepared_calls, self.next_turn(after_another), heartbeat)
            self.batch = samples.batch
            self.turns.append(samples.seconds)
            self.spent += samples.spent
        check.enter(Stage.BETWEEN_TURNS)

    def let_threads_idle(self) -> None:
        if not self.check.stopped:
            with self.check.guarded():
                self.check.implementation.wait_for_idle_threads()

    def replace_samples(self, samples: list[float], warning: str) -> None:
        self.turns = [[sample] for sample in samples]
        self.warnings.append(warning)

    def times(self) -> Times:
        samples = self.samples
        noise = self.noise
        doubt = f"noisy: the median is known only to {noise:.0%}; try an idle machine or a longer --max-ms-per-prb"
        noisy = [doubt] if noise > NOISY else []
        return Times(
            median_ms=1e3 * statistics.median(samples),
            min_ms=1e3 * min(samples),
            mean_ms=1e3 * statistics.fmean(samples),
            max_ms=1e3 * max(samples),
            noise=noise,
            samples=len(samples),
            prepare_ms=1e3 * sum(call.prepare_seconds for call in self.check.prepared_calls),
            warnings=(*self.warnings, *noisy),
        )


def measure(checks: Sequence[Check], settings: Settings) -> list[Timing]:
    timings = [Timing(check, settings) for check in checks]
    for timing in timings:
        timing.rehearse()
    # Spinning threads would slow a kernel on the CPU. They do not reach a GPU's clock.
    needs_idle_threads = not all(timing.on_gpu for timing in timings)
    if needs_idle_threads:
        checks[0].enter(Stage.BETWEEN_TURNS)
        wait_for_idle_threads()  # the reference's, and those of our own kernels
        for timing in timings:
            if timing.check.implementation.isolated:
                timing.let_threads_idle()
    previous: Timing | None = None
    while unfinished := [timing for timing in timings if not timing.done]:
        for timing in unfinished:
            if needs_idle_threads and previous and previous is not timing:
                previous.let_threads_idle()
            if not timing.check.stopped:
                timing.take_turn(after_another=previous is not timing)
            previous = timing
    return timings
