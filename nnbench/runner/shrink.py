"""Reduces a failing problem to a smallest one that fails in the same way."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from nnbench.drivers import primitive_for
from nnbench.drivers.base import Problem
from nnbench.drivers.options import declared_options
from nnbench.errors import Invalid
from nnbench.job import Job
from nnbench.outcome import Kind, Stage
from nnbench.record import Record
from nnbench.runner.executors import Executor
from nnbench.runner.pending import PendingJob
from nnbench.runner.schedule import Schedule
from nnbench.settings import Settings

MOST_TRIES = 2000
MOST_HANGS = 8  # each costs a whole timeout


def candidates(problem: Problem) -> Iterator[Problem]:
    yield from primitive_for(problem).simpler(problem)
    for option in declared_options(type(problem)):
        yield problem.replace(**{option.key: option.default})


def symptoms(record: Record) -> tuple[object, ...]:
    """A bug must not shrink to a mismatch that an allowance explains."""
    return record.kind, record.stage, record.would_pass_with is None


def shrink(failed: Job, failure: Record, settings: Settings, executor: Executor) -> Record:
    """The record of the smallest problem that was found, or `failure` itself if there is none."""
    if failed.settled or failed.load or not failed.problem or failure.kind == Kind.LOST_LINK:
        return failure
    impl = next(impl for impl in settings.impls if impl.name == failure.impl)
    needs_timing = failure.stage in (Stage.TIMING, Stage.RERUN)
    mode = "C" if settings.mode == "P" and not needs_timing else settings.mode
    settings = replace(settings, impls=(impl,), dump=None, mode=mode)
    schedule = Schedule([executor])
    problem = failed.problem.replace(name="")
    tried = {problem}
    queue = candidates(problem)
    hangs = 0
    while (candidate := next(queue, None)) and len(tried) < MOST_TRIES and hangs < MOST_HANGS:
        if candidate in tried:
            continue
        tried.add(candidate)
        try:
            job = Job.of(candidate)
        except Invalid:
            continue
        (record,) = schedule.in_order([PendingJob(failure.index, job, settings)])
        if record.kind == Kind.TIMEOUT:
            hangs += 1
        if symptoms(record) == symptoms(failure):
            failure = record
            queue = candidates(candidate)
    return failure


def with_smallest(failure: Record, smallest: Record) -> Record:
    if smallest is failure:
        return failure
    lines = [failure.detail, f"shrunk to: nnbench {smallest.repro}", f"  {smallest.reason}"]
    return msgspec.structs.replace(failure, detail="\n".join(filter(None, lines)), shrunk=smallest.repro)
