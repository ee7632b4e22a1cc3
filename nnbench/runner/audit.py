"""Hands the problems of an audit to workers, and keeps track of the faults that need no more tries."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from itertools import cycle

from nnbench.findings import CORRECT, Finding, Subject
from nnbench.job import Job
from nnbench.runner.worker import Worker
from nnbench.settings import Settings

VARIANT_PROBLEMS = 24  # unless every pair is asked for, the variants run on this many for each driver and type


def subjects_task(drivers: list[str]) -> list[Subject]:
    from nnbench.harness.audit import subjects

    return [subject for driver in drivers for subject in subjects(driver)]


def audit_task(job: Job, settings: Settings, settled: frozenset[str], variants: bool) -> list[Finding]:
    from nnbench.harness.audit import audit_job

    return audit_job(job, settings, settled, variants)


def all_subjects(jobs: Sequence[Job], worker: Worker) -> list[Subject]:
    return worker.result(worker.submit(subjects_task, sorted({job.driver for job in jobs})), math.inf)


def source_type(job: Job) -> str:
    assert job.problem
    return next(iter(job.problem.inputs.values())).type


def work(job: Job) -> int:
    assert job.problem
    return job.problem.input_bytes + job.problem.output_bytes + job.problem.flops // 16


def audit_jobs(
    jobs: Sequence[Job], settings: Settings, workers: Sequence[Worker], every_pair: bool
) -> Iterator[tuple[Job, list[Finding]]]:
    """For each driver and type, the cheapest problem first."""
    groups = defaultdict[tuple[str, str], list[Job]](list)
    for job in sorted(jobs, key=work):
        groups[job.driver, source_type(job)].append(job)
    caught = defaultdict[tuple[str, str], set[str]](set)
    running, turns = deque[tuple[Job, Worker, Future[list[Finding]]]](), cycle(workers)

    def finish() -> tuple[Job, list[Finding]]:
        job, worker, future = running.popleft()
        findings = worker.result(future, math.inf)
        names = (found.subject.name for found in findings if found.failure and found.subject.kind != CORRECT)
        caught[job.driver, source_type(job)].update(() if every_pair else names)
        return job, findings

    for key, group in groups.items():
        stride = 1 if every_pair else math.ceil(len(group) / VARIANT_PROBLEMS)
        for number, (job, worker) in enumerate(zip(group, turns, strict=False)):
            future = worker.submit(audit_task, job, settings, frozenset(caught[key]), number % stride == 0)
            running.append((job, worker, future))
            if len(running) >= len(workers) * (8 if every_pair else 1):
                yield finish()
    while running:
        yield finish()
