"""The worker's part of `nnbench tune`: checks one setting of the OpenCL kernels' knobs, and races it with another."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from nnbench.harness.implementation import open_implementation
from nnbench.harness.job import time_trials
from nnbench.harness.rounds import Round, rounds
from nnbench.harness.trial import Trial
from nnbench.job import Job
from nnbench.settings import Settings
from nnbench.tuning import Race, Setting


class Bench:
    """One problem's data and reference, and the best trial so far."""

    def __init__(self, job: Job, settings: Settings, enter: Callable[[str], None]) -> None:
        assert job.problem
        self.problem, self.settings, self.enter = job.problem, settings, enter
        enter("reference")
        with np.errstate(all="ignore"):
            self.rounds: list[Round] = list(rounds(job.problem, job.load, settings))
        self.trials: dict[Setting, Trial] = {}

    def trial(self, setting: Setting) -> Trial:
        """Checked on all the data."""
        if setting not in self.trials:
            opencl = open_implementation("opencl", self.settings.engine)
            device: Any = opencl.device
            trial = Trial(self.problem, replace(opencl, device=device.trying(setting)), self.enter)
            all(map(trial.check, self.rounds))
            self.trials[setting] = trial
        return self.trials[setting]

    def race(self, best: Setting, candidate: Setting) -> Race:
        self.trials = {setting: trial for setting, trial in self.trials.items() if setting in (best, candidate)}
        with np.errstate(all="ignore"):
            old, new = self.trial(best), self.trial(candidate)
            fresh = candidate == best or (new.open and work_of(new) != work_of(old))
            racers = list(dict.fromkeys((old, new))) if old.open and new.open and fresh else []
            timings = time_trials(racers, self.rounds[0], self.settings)
        for trial in new, old:
            if trial.failure:
                return Race(refusal=trial.failure.reason, wrong=not trial.broken)
            if trial.declined is not None:
                return Race(refusal=trial.declined)
        if not timings:
            return Race(refusal="it changes nothing")
        first, last = (statistics.median(timings[end].samples) for end in (0, -1))
        return Race(first, last, sum(timing.noise for timing in timings), tuple(knobs_of(new).alternatives()))

    def save(self, best: Setting) -> str:
        with np.errstate(all="ignore"):
            path = knobs_of(self.trial(best)).save_trial()
        self.trials.clear()
        return str(path)


def knobs_of(trial: Trial) -> Any:
    return vars(trial.implementation.device)["knobs"]


def work_of(trial: Trial) -> list[object]:
    calls: list[Any] = [rig.call for rig in trial.rigs.values()]
    return [call.fingerprint() for call in calls]


@lru_cache(maxsize=1)
def bench_for(job: Job, settings: Settings, enter: Callable[[str], None]) -> Bench:
    return Bench(job, settings, enter)
