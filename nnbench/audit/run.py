"""The problems of an audit go through the executors of a run, with planted faults in place of implementations."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nnbench.audit.findings import CORRECT, Finding, Subject
from nnbench.harness.worker import Progress
from nnbench.job import Job
from nnbench.outcome import Kind, Outcome, Stage
from nnbench.record import Record
from nnbench.result import Result
from nnbench.runner.executors import Executor
from nnbench.runner.pending import PendingJob
from nnbench.runner.schedule import run_jobs
from nnbench.runner.worker import Worker
from nnbench.settings import Impl, Settings

VARIANT_PROBLEMS = 24  # unless every pair is asked for, the variants run on this many for each driver and type
FLOPS_PER_BYTE = 16  # that take the reference as long as one byte of its tensors
caught_here = defaultdict[tuple[str, ...], set[str]](set)  # in a worker: the faults that need no more tries


class Audited(NamedTuple):
    outcome: Outcome  # whether the problem could be audited
    findings: Sequence[Finding] = ()


def source_type(job: Job) -> str:
    assert job.problem
    return next(iter(job.problem.inputs.values())).type


def primitive_key(job: Job) -> tuple[str, str]:
    assert job.problem
    return job.driver, job.problem.family


def cost(job: Job) -> int:
    assert job.problem
    return job.problem.input_bytes + job.problem.output_bytes + job.problem.flops // FLOPS_PER_BYTE


def subjects_task(progress: Progress, examples: dict[tuple[str, str], Job]) -> list[Subject]:
    """Takes a job of each driver and family, since a primitive from a file comes with its problems."""
    from nnbench.audit.plants import subjects

    return list(dict.fromkeys(subject for key in sorted(examples) for subject in subjects(*key)))


def audit_task(progress: Progress, job: Job, settings: Settings, every_pair: bool, variants: bool) -> Audited:
    progress.begin(settings)
    from nnbench.audit.plants import audit_job

    caught = set() if every_pair else caught_here[*primitive_key(job), source_type(job)]
    try:
        findings = audit_job(job, settings, caught, variants)
    except MemoryError:
        return Audited(Outcome(Kind.MEMORY, Stage.REFERENCE, "not enough memory"))
    caught.update(found.subject.name for found in findings if found.failure and found.subject.kind != CORRECT)
    return Audited(Outcome(), findings)


@dataclass(eq=False)
class PendingAudit(PendingJob):
    """Its one record tells only whether the problem could be audited."""

    every_pair: bool = False
    variants: bool = True
    findings: Sequence[Finding] = ()

    def task(self) -> tuple[Any, ...]:
        return audit_task, self.job, self.settings, self.every_pair, self.variants

    def results_in(self, answer: Audited) -> list[Result]:
        self.findings = answer.findings
        return [Result(answer.outcome)]


def all_subjects(jobs: Sequence[Job]) -> list[Subject]:
    with Worker() as worker:
        return worker.result(worker.submit(subjects_task, {primitive_key(job): job for job in jobs}), math.inf)


def audit_jobs(
    jobs: Sequence[Job], settings: Settings, executors: Sequence[Executor], every_pair: bool
) -> Iterator[tuple[Job, Record, Sequence[Finding]]]:
    """For each driver and type, the cheapest problem goes first."""
    settings = replace(settings, impls=(Impl("audit", "audit"),))
    groups = defaultdict[tuple[str, ...], list[Job]](list)
    for job in sorted(jobs, key=cost):
        groups[*primitive_key(job), source_type(job)].append(job)
    audits: dict[int, PendingAudit] = {}
    for group in groups.values():
        stride = 1 if every_pair else math.ceil(len(group) / VARIANT_PROBLEMS)
        for number, job in enumerate(group):
            index = len(audits)
            variants = number % stride == 0
            audits[index] = PendingAudit(
                index, job, job.settings_for(settings), every_pair=every_pair, variants=variants
            )
    for record in run_jobs(list(audits.values()), executors):
        audit = audits.pop(record.index)
        yield audit.job, record, audit.findings
