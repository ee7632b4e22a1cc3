"""The one check loop. A run, the audit and `tune` all judge an implementation by it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nnbench.harness.check import Check
from nnbench.harness.rounds import Round
from nnbench.harness.timing import Timing, measure
from nnbench.settings import Settings


class TimedData(NamedTuple):
    round: Round
    in_place: bool  # the implementations ran it last, so their buffers hold it


def check_rounds(
    checks: Sequence[Check],
    rounds: Iterable[Round],
    settings: Settings,
    after_run: Callable[[Check, Round], None] = lambda check, round: None,
) -> TimedData | None:
    """Gives each round to the checks that are still passing. In mode P, it returns the data to time them on."""
    timed = None
    with np.errstate(all="ignore"):
        for round in rounds:
            if settings.mode == "P":
                is_better = timed is None or round.fill == "random"
                timed = TimedData(round if is_better or not timed else timed.round, in_place=timed is None)
            for check in checks:
                if check.passing:
                    check.run(round)
                    after_run(check, round)
            del round  # so that two are not in memory at once
            if not any(check.passing for check in checks):
                break
    return timed


def time_checks(checks: Sequence[Check], data: TimedData, settings: Settings) -> list[Timing]:
    """Checks, times and checks again, and returns the timings of the implementations that are still right.

    A built-in implementation is timed even where it misses the bound. Otherwise the ratio to a slower peer would
    flatter our kernels.
    """

    def may_be_timed(check: Check, is_right: Callable[[Check], bool]) -> bool:
        if check.stopped or not check.calls:
            return False
        return (is_right(check) or check.implementation.built_in) and not check.stopped

    def is_right_before(check: Check) -> bool:
        return check.passing if data.in_place else check.run(data.round)

    def is_right_after(check: Check) -> bool:
        return check.is_right_after_timing(data.round)

    with np.errstate(all="ignore"):
        timings = measure([check for check in checks if may_be_timed(check, is_right_before)], settings)
        return [timing for timing in timings if may_be_timed(timing.check, is_right_after)]
