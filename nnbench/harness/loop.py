"""The one check loop. A run, the audit and `tune` all judge an implementation by it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nnbench.harness.check import Check
from nnbench.harness.cross_timing import CrossTiming
from nnbench.harness.rounds import Round
from nnbench.harness.timing import Timing, measure
from nnbench.outcome import Stage
from nnbench.settings import Settings

RARE_FAULT_SHARE = 0.5  # of a plug-in's budget for timing, spent again on calls whose every result is looked at


class TimedData(NamedTuple):
    round: Round
    in_place: bool  # the implementations ran it last, so their buffers hold it


def check_rounds(
    checks: Sequence[Check],
    rounds: Iterable[Round],
    settings: Settings,
    after_run: Callable[[Check, Round], None] = lambda check, round: None,
) -> TimedData | None:
    """Gives each round to the checks that go on. In mode P, it returns the data to time them on.

    `after_run` is called up to a check's first failure.
    """
    timed = None
    with np.errstate(all="ignore"):
        for round in rounds:
            if settings.mode == "P":
                # The fill `random` is timed if there is one, and else the first.
                chosen = round if timed is None or round.fill == "random" else timed.round
                timed = TimedData(chosen, in_place=timed is None)
            for check in checks:
                if check.goes_on:
                    was_passing = check.passing
                    given = check.to_time(round) if settings.mode == "P" else round
                    check.run(given)
                    if was_passing:
                        after_run(check, given)
                    del given
            del round  # so that two are not in memory at once
            if not any(check.goes_on for check in checks):
                break
    return timed


def time_checks(checks: Sequence[Check], data: TimedData, settings: Settings) -> list[Timing]:
    """Checks, times and checks again, and returns the timings that mean something.

    An implementation that misses the bound is timed too, and its test stays failed. One whose results go wrong only
    once it is timed gets no time.
    """
    with np.errstate(all="ignore"):
        runnable = [check for check in checks if check.calls and not check.stopped]
        rounds = {check: check.to_time(data.round) for check in runnable}
        right = [check for check in runnable if (check.passing if data.in_place else check.run(rounds[check]))]
        timings = measure([check for check in runnable if not check.stopped], settings)
        return [timing for timing in timings if holds(timing, rounds[timing.check], timing.check in right)]


def holds(timing: Timing, round: Round, was_right: bool) -> bool:
    """Whether the timed calls were as right as the checked ones. It may correct the timing."""
    check = timing.check
    if check.stopped:
        return False
    is_right = check.is_right_after_timing(round)
    if check.stopped or not was_right or check.implementation.built_in:
        return not check.stopped
    with check.guarded(Stage.RERUN):
        seconds = RARE_FAULT_SHARE * timing.settings.max_ms_per_prb / 1e3
        is_right = is_right and check.repeat(round, Stage.RERUN, calls=2, seconds=seconds)
        return is_right and CrossTiming(timing, round).run()
    return False
