"""One job becomes one record per implementation. The reference is computed once for them all."""

import hashlib
import math
import platform
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np
import psutil

from nnbench import __version__
from nnbench.drivers.base import Problem
from nnbench.errors import UsageError
from nnbench.harness.compare import Round, mistrust
from nnbench.harness.implementation import Implementation, open_implementation
from nnbench.harness.measure import Timing, measure
from nnbench.harness.rounds import rounds
from nnbench.harness.trial import FileTrial, Trial
from nnbench.job import Job
from nnbench.plugin import Device
from nnbench.record import Record
from nnbench.settings import Impl, Settings
from nnbench.tensors import files

Enter = Callable[[int | None, str], None]  # which implementation, if any, enters which stage
NOISY = 0.05
VERSIONS = {"nnbench": __version__, "python": platform.python_version(), "numpy": np.__version__}


def needed_bytes(problem: Problem, implementations: int) -> int:
    """Each implementation has buffers and a copy to compare with; the reference works in float64."""
    stored = sum(spec.stored_bytes for spec in problem.tensors.values())
    elements = sum(math.prod(spec.dims) for spec in problem.tensors.values())
    return stored * (1 + 2 * implementations) + 24 * elements


def lack_of_memory(problem: Problem, implementations: int) -> str:
    needed = needed_bytes(problem, implementations)
    if needed < 1 << 26 or needed <= (free := psutil.virtual_memory().available):
        return ""
    return f"not enough memory: about {needed / 2**30:.3g} GiB needed, {free / 2**30:.3g} GiB available"


def start_trial(job: Job, impl: Impl, settings: Settings, enter: Callable[[str], None]) -> Trial:
    assert job.problem
    if impl.source == "file":
        trial = FileTrial(job.problem, Implementation(ModuleType("file"), Device("file"), True), enter)
        trial.load = job.load
        return trial
    enter("load")
    return Trial(job.problem, open_implementation(impl.source, settings.engine), enter)


def dump(index: int, impl: Impl, trial: Trial, round: Round, folder: str) -> str:
    problem = trial.problem
    digest = hashlib.blake2b(f"{problem} {impl.name}".encode(), digest_size=4).hexdigest()
    path = Path(
        folder, f"{index}-{problem.driver}-{re.sub('[^A-Za-z0-9]+', '_', Path(impl.name).stem)[:40]}-{digest}.npz"
    )
    expected = {files.EXPECTED + name: result.value for name, result in round.expected.items()}
    try:
        files.write_arrays(path, {files.PROBLEM: np.array(str(problem)), **round.inputs, **trial.outputs, **expected})
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    return str(path)


def timing_fields(timing: Timing) -> dict[str, Any]:
    samples, noise = timing.samples, timing.noise
    return {
        "median_ms": 1e3 * statistics.median(samples),
        "min_ms": 1e3 * min(samples),
        "mean_ms": 1e3 * statistics.fmean(samples),
        "max_ms": 1e3 * max(samples),
        "noise": noise,
        "samples": len(samples),
        "prepare_ms": 1e3 * sum(rig.prepare_seconds for rig in timing.trial.rigs.values()),
        "warnings": (f"noisy: the median is known only to {noise:.0%}",) * (noise > NOISY),
    }


def time_trials(trials: list[Trial], round: Round, settings: Settings) -> dict[Trial, dict[str, Any]]:
    """The figures of those that are right on this data before, during and after the timing."""
    fit = [trial for trial in trials if trial.rigs and not trial.broken and trial.check(round)]
    timings, after = measure(fit, settings), " (after timing)"
    return {
        timing.trial: timing_fields(timing)
        for timing in timings
        if not timing.trial.broken and timing.trial.check_leftovers(round, after) and timing.trial.check(round, after)
    }


def verdict(trial: Trial, doubt: str) -> dict[str, Any]:
    device = trial.implementation.device
    fields: dict[str, Any] = {"device": device.name, "versions": VERSIONS | dict(device.versions)}
    if trial.declined is not None and not trial.failure:
        return fields | {"status": "SKIPPED", "reason": trial.declined}
    if trial.failure:
        fields |= {"status": "FAILED", "reason": trial.failure.reason, "detail": trial.failure.detail}
    else:
        fields |= {"status": "MISTRUSTED" if doubt else "PASSED", "reason": doubt}
    return fields | {"bound_used": None if trial.broken else trial.bound_used}


def run_job(index: int, job: Job, settings: Settings, chosen: list[int], enter: Enter) -> list[Record]:
    """Run the implementations whose numbers in `settings.impls` are `chosen`."""
    problem, start = job.problem, perf_counter()
    assert problem
    impls = [settings.impls[number] for number in chosen]
    if lack := lack_of_memory(problem, len(impls)):
        return [job.record(index, impl, settings, status="SKIPPED", reason=lack) for impl in impls]
    trials = [start_trial(job, impl, settings, partial(enter, n)) for n, impl in zip(chosen, impls, strict=True)]
    dumps: dict[Trial, str] = {}
    doubt, timed, timings = None, None, {}
    with np.errstate(all="ignore"):
        enter(None, "reference")
        for number, round in enumerate(rounds(problem, job.load, settings)):
            doubt = mistrust(problem, round) if doubt is None else doubt and mistrust(problem, round) and doubt
            if settings.mode == "P" and (timed is None or round.fill == "random"):
                timed = round
            for impl, trial in zip(impls, trials, strict=True):
                if trial.open:
                    trial.check(round)
                    if settings.dump and (number == 0 or trial.failure):
                        dumps[trial] = dump(index, impl, trial, round, settings.dump)
            enter(None, "reference")
            del round  # so that two are not in memory at once
            if not any(trial.open for trial in trials):
                break
        if timed:
            timings = time_trials([trial for trial in trials if trial.rounds_passed], timed, settings)
    enter(None, "reference")
    shared = (perf_counter() - start - sum(trial.seconds for trial in trials)) / len(trials)
    sizes = {
        "flops": problem.flops,
        "input_bytes": sum(spec.logical_bytes for spec in problem.inputs.values()),
        "output_bytes": sum(spec.logical_bytes for spec in problem.outputs.values()),
    }
    return [
        job.record(
            index,
            impl,
            settings,
            **verdict(trial, doubt or "") | sizes | timings.get(trial, {}),
            dump=dumps.get(trial),
            elapsed_ms=1e3 * (trial.seconds + shared),
        )
        for impl, trial in zip(impls, trials, strict=True)
    ]
