"""One problem becomes the fields of a record for each implementation. The reference is computed once for them all."""

import platform
import statistics
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from nnbench import __version__
from nnbench.drivers.base import Problem
from nnbench.harness.dumps import Dumps
from nnbench.harness.implementation import open_implementation
from nnbench.harness.limits import limit_fields
from nnbench.harness.measure import Timing, measure
from nnbench.harness.mistrust import mistrust
from nnbench.harness.rounds import Round, rounds
from nnbench.harness.trial import FileTrial, Trial
from nnbench.settings import Impl, Settings

Enter = Callable[[int | None, str], None]  # which implementation, if any, enters which stage
Fields = dict[str, Any]  # of a record
NOISY = 0.05
VERSIONS = {"nnbench": __version__, "python": platform.python_version(), "numpy": np.__version__}


def start_trial(
    problem: Problem, load: str | None, impl: Impl, settings: Settings, enter: Callable[[str], None]
) -> Trial:
    if impl.source == "file":
        return FileTrial(problem, load, enter)
    enter("load")
    return Trial(problem, open_implementation(impl.location, settings.engine, impl.version), enter)


def timing_fields(timing: Timing, flops: int) -> Fields:
    samples, noise, trial = timing.samples, timing.noise, timing.trial
    return limit_fields(
        trial.problem, flops, trial.implementation.device, timing.settings.engine, statistics.median(samples)
    ) | {
        "median_ms": 1e3 * statistics.median(samples),
        "min_ms": 1e3 * min(samples),
        "mean_ms": 1e3 * statistics.fmean(samples),
        "max_ms": 1e3 * max(samples),
        "noise": noise,
        "samples": len(samples),
        "prepare_ms": 1e3 * sum(rig.prepare_seconds for rig in timing.trial.rigs.values()),
        "warnings": (f"noisy: the median is known only to {noise:.0%}",) * (noise > NOISY),
    }


def time_trials(trials: list[Trial], round: Round, settings: Settings, in_place: bool = False) -> list[Timing]:
    """Of those that are right on this data before, during and after the timing. `in_place`: they ran it last.

    A peer is timed even where it misses the bound, lest a ratio to a slower one should flatter our kernels.
    """

    def is_fit(trial: Trial, right: Callable[[], bool]) -> bool:
        runnable = bool(trial.rigs) and not trial.broken and trial.declined is None
        return runnable and (right() or trial.implementation.built_in) and not trial.broken

    def right_before(trial: Trial) -> bool:
        return trial.open if in_place else trial.check(round)

    def right_after(trial: Trial) -> bool:
        return trial.check_leftovers(round, " (after timing)") and trial.check(round, " (after timing)")

    timings = measure([trial for trial in trials if is_fit(trial, partial(right_before, trial))], settings)
    return [timing for timing in timings if is_fit(timing.trial, partial(right_after, timing.trial))]


def verdict(trial: Trial, doubt: str) -> Fields:
    device = trial.implementation.device
    fields: Fields = {
        "engine": device.kind,
        "device": device.name,
        "versions": VERSIONS | dict(device.versions),
    }
    if trial.declined is not None and not trial.failure:
        return fields | {"status": "SKIPPED", "reason": trial.declined}
    if trial.failure:
        fields |= {"status": "FAILED", "reason": trial.failure.reason, "detail": trial.failure.detail}
    else:
        fields |= {"status": "MISTRUSTED" if doubt else "PASSED", "reason": doubt or trial.remark}
    return fields | {"bound_used": None if trial.broken else trial.bound_used}


def run_problem(
    index: int, problem: Problem, load: str | None, settings: Settings, chosen: list[int], enter: Enter
) -> list[Fields]:
    """Run the implementations whose numbers in `settings.impls` are `chosen`."""
    start, impls = perf_counter(), [settings.impls[number] for number in chosen]
    trials = [start_trial(problem, load, settings.impls[n], settings, partial(enter, n)) for n in chosen]
    dumps = {
        trial: Dumps(settings.dump, index, problem, impl.name, settings.seed)
        for impl, trial in zip(impls, trials, strict=True)
        if settings.dump
    }
    count, doubt, timed, timings = 0, "", None, []
    with np.errstate(all="ignore"):
        enter(None, "reference")
        for round in rounds(problem, load, settings):  # enumerate would hold on to the round before
            count += 1
            if count == 1:
                doubt = mistrust(problem, round)
            elif doubt and not mistrust(problem, round):  # one telling round is enough
                doubt = ""
            if settings.mode == "P" and (timed is None or round.fill == "random"):
                timed = round
            for trial in trials:
                if trial.open:
                    trial.check(round)
                    if dumps:
                        dumps[trial].add(round.fill, round.inputs, trial.outputs, round.expected, bool(trial.failure))
            enter(None, "reference")
            del round  # so that two are not in memory at once
            if not any(trial.open for trial in trials):
                break
        if timed:
            timings = time_trials(trials, timed, settings, in_place=count == 1)
    enter(None, "limits" if timings else "reference")
    flops = problem.flops_on(timed.inputs) if timed else problem.flops
    figures = {timing.trial: timing_fields(timing, flops) for timing in timings}
    shared = (perf_counter() - start - sum(trial.seconds for trial in trials)) / len(trials)
    sizes = {"flops": flops, "input_bytes": problem.input_bytes, "output_bytes": problem.output_bytes}
    return [
        verdict(trial, doubt)
        | sizes
        | figures.get(trial, {})
        | (dumps[trial].fields() if dumps else {})
        | {"elapsed_ms": 1e3 * (trial.seconds + shared)}
        for trial in trials
    ]
