"""The worker's part: it checks one setting of the knobs, and races it with another."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from nnbench.harness.check import Check
from nnbench.harness.implementations import open_own
from nnbench.harness.loop import TimedData, check_rounds, time_checks
from nnbench.harness.rounds import rounds
from nnbench.harness.worker import Progress
from nnbench.job import Job
from nnbench.outcome import Kind, Outcome, Stage
from nnbench.plugins.local import LocalImplementation
from nnbench.settings import Settings
from nnbench.tune.race import BEST, CANDIDATE, Race, Setting

NO_CHANGE = Outcome(Kind.UNSUPPORTED, Stage.PREPARE, "it changes nothing")


class Bench:
    """One problem's data and reference, and the checks of the two settings in the race."""

    def __init__(self, job: Job, settings: Settings, progress: Progress) -> None:
        assert job.problem
        self.problem = job.problem
        self.settings = settings
        self.progress = progress
        with np.errstate(all="ignore"):
            self.rounds = list(rounds(job.problem, job.load, settings))
        self.checks: dict[Setting, Check] = {}
        self.best: Setting = ()
        self.timed: TimedData | None = None

    def enter(self, setting: Setting, stage: Stage) -> None:
        self.progress.enter(stage, BEST if setting == self.best else CANDIDATE)

    def checked(self, setting: Setting) -> Check:
        """The check of a setting, after all the rounds."""
        enter = partial(self.enter, setting)
        if setting not in self.checks:
            enter(Stage.LOAD)
            opencl = open_own("opencl", self.settings.engine)
            device: Any = opencl.device
            tuned = LocalImplementation(opencl.module, device.trying(setting), built_in=True)
            self.checks[setting] = Check(self.problem, tuned, enter)
            self.timed = check_rounds([self.checks[setting]], self.rounds, self.settings)
        return self.checks[setting]

    def race(self, best: Setting, candidate: Setting) -> Race:
        self.checks = {setting: check for setting, check in self.checks.items() if setting in (best, candidate)}
        self.best = best
        old = self.checked(best)
        new = self.checked(candidate)
        if not (old.passing and new.passing):
            return Race(new.outcome, old.outcome)
        if new is not old and launches_of(new) == launches_of(old):
            return Race(NO_CHANGE)
        assert self.timed
        timings = time_checks([old] if new is old else [old, new], self.timed._replace(in_place=False), self.settings)
        if not (old.passing and new.passing):
            return Race(new.outcome, old.outcome)
        return Race(
            seconds=timings[-1].median,
            best_seconds=timings[0].median,
            noise=sum(timing.noise for timing in timings),
            alternatives=tuple(knobs_of(new).alternatives()),
        )

    def save(self, best: Setting) -> str:
        path = knobs_of(self.checked(best)).save_trial()
        self.checks.clear()
        return str(path)


def knobs_of(check: Check) -> Any:
    implementation: Any = check.implementation
    return implementation.device.knobs


def launches_of(check: Check) -> list[object]:
    calls: list[Any] = [guarded.call for guarded in check.calls.values()]
    return [prepared.call.fingerprint() for prepared in calls]


bench_for = lru_cache(maxsize=1)(Bench)
