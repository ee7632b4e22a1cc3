"""Tests a plug-in's time in other ways, since a kernel can look fast without being so.

Timed calls repeat on the same inputs, and only the last one's outputs are seen. So a kernel could replay its last
results, do its work only after an upload, leave the work to the download, or return any figure from `seconds`. Where
a cross-check shows one of these, its times take the place of the first ones. That fails no test, since a right kernel
may also be slower on data that it has not seen.
"""

from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from time import perf_counter, sleep

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.harness.rounds import Round, is_quick, make_round
from nnbench.harness.timing import LEAST_TURNS, Timing, single_turn
from nnbench.outcome import Stage
from nnbench.tensors.arrays import Arrays

# A suspicion has to hold in each of this many tries, so that a busy machine seldom raises one.
TRIES = 2 * LEAST_TURNS
SLOWER = 2  # times, which is no longer noise
# What a lone call may cost beyond one in a batch: waking threads or a device, and reading what is not cached.
WAKE_SECONDS = 200e-6
CPU_COLD_RATE = 5e9  # bytes per second
GPU_COLD_RATE = 100e9
CLOCK_SECONDS = 20e-6  # what two times of a lone call may differ by
PAUSE_SECONDS = 0.02
WALL_SECONDS = 0.01  # a batch that is this long can be timed from another process
GROWTH = 4  # of the batch, until it is that long
MOST_WALL_CALLS = 1 << 20

ON_NEW_INPUTS = "timed in single calls on new inputs, since repeated calls on the same ones took {:.2g} of the time"
BY_WALL_CLOCK = "timed by the wall clock, since its own clock showed {:.2g} of that time"


def shifted_inputs(problem: Problem, inputs: Arrays) -> Iterator[Arrays]:
    """The same values in ever other places, so that the work is the same and no earlier result fits."""
    changing = [name for name, spec in problem.inputs.items() if spec.role != "fixed"]
    for shift in count(1):
        yield inputs | {name: np.roll(inputs[name], shift) for name in changing}


class CrossTiming:
    def __init__(self, timing: Timing, round: Round) -> None:
        self.timing = timing
        self.check = timing.check
        self.problem = timing.check.problem
        self.round = round
        self.on_cpu = self.check.implementation.identity.device.kind == "cpu"
        self.moved_bytes = self.problem.input_bytes + self.problem.output_bytes

    def run(self) -> bool:
        """Returns whether the timed calls gave right results. Raises Stop."""
        if self.on_cpu:
            self.compare_with_wall_clock()
        return self.compare_with_single_calls()

    def time_one(self, inputs: Arrays) -> float:
        """The time of a lone call, with whatever work it has left to the download."""
        single = self.check.time_one(inputs)
        return single.seconds + max(0, single.unfinished - WAKE_SECONDS - self.moved_bytes / CPU_COLD_RATE)

    def compare_with_single_calls(self) -> bool:
        median = self.timing.median
        cold = WAKE_SECONDS + self.moved_bytes / (CPU_COLD_RATE if self.on_cpu else GPU_COLD_RATE)
        new: list[float] = []
        same: list[float] = []
        rested: list[float] = []
        for inputs in islice(shifted_inputs(self.problem, self.round.inputs), TRIES):
            new.append(self.time_one(inputs))
            is_judged = len(new) == 1 or is_quick(self.problem)
            if is_judged and not self.is_right(inputs):
                return False
            same.append(self.time_one(inputs))
            is_replayed = min(new) > SLOWER * max(median, min(same)) + CLOCK_SECONDS
            is_skipped = min(new) > SLOWER * (SLOWER * median + cold)
            if is_skipped:  # on a busy machine, to wake sleeping threads can take many milliseconds
                rested.append(self.time_after_a_pause())
                is_skipped = min(new) > SLOWER * min(rested)
            if not (is_replayed or is_skipped):
                return True
        self.timing.replace_samples(new, ON_NEW_INPUTS.format(median / min(new)))
        return True

    def time_after_a_pause(self) -> float:
        """The time of a lone call that follows no upload, once the threads have gone to sleep."""
        sleep(PAUSE_SECONDS)
        return self.wall_and_own(1)[1]

    def is_right(self, inputs: Arrays) -> bool:
        self.check.enter(Stage.REFERENCE)
        round = make_round(self.problem, "loaded", inputs, accuracy=self.check.accuracy)
        return self.check.judge(round._replace(fill=self.round.fill), Stage.RERUN, " (in a timed call)")

    def wall_and_own(self, calls: int) -> tuple[float, float]:
        """The seconds of a batch, by the checker's clock and by the implementation's."""
        turn = single_turn(calls)
        heartbeat = partial(self.check.enter, Stage.TIMING)
        heartbeat()
        start = perf_counter()
        samples = self.check.implementation.take_turn(self.check.prepared_calls, turn, heartbeat)
        return perf_counter() - start, calls * samples.seconds[0]

    def wall_seconds(self) -> float | None:
        """The time of a call by the checker's clock, unless the implementation's clock agrees with that.

        What a batch takes beyond a lone call is free of the cost of asking for it, even over a slow link.
        """
        lone_wall, lone_own = self.wall_and_own(1)
        wall = lone_wall
        own = lone_own
        calls = 1
        while wall > SLOWER * own and wall < max(WALL_SECONDS, GROWTH * lone_wall):
            if calls >= MOST_WALL_CALLS:  # a batch that takes no longer than a lone call is not run
                return lone_wall if own < GROWTH * lone_own else None
            calls *= GROWTH
            wall, own = self.wall_and_own(calls)
        return (wall - lone_wall) / (calls - 1) if wall - lone_wall > SLOWER * own else None

    def compare_with_wall_clock(self) -> None:
        walls: list[float] = []
        while len(walls) < TRIES:
            seconds = self.wall_seconds()
            if seconds is None:
                return
            walls.append(seconds)
        self.timing.replace_samples(walls, BY_WALL_CLOCK.format(self.timing.median / min(walls)))
