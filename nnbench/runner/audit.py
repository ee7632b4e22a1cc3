"""Hands the problems of an audit to workers, and keeps track of the faults that need no more tries."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from nnbench.findings import CORRECT, Finding, Subject
from nnbench.job import Job
from nnbench.runner.worker import Worker
from nnbench.settings import Settings

VARIANT_PROBLEMS = 400  # unless every pair is asked for, the variants run on about this many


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
    """The cheapest problem first."""
    caught = defaultdict[tuple[str, str], set[str]](set)
    running = deque[tuple[Job, Worker, Future[list[Finding]]]]()
    stride = 1 if every_pair else math.ceil(len(jobs) / VARIANT_PROBLEMS)

    def finish() -> tuple[Job, list[Finding]]:
        job, worker, future = running.popleft()
        findings = worker.result(future, math.inf)
        names = (found.subject.name for found in findings if found.failure and found.subject.kind != CORRECT)
        caught[job.driver, source_type(job)].update(() if every_pair else names)
        return job, findings

    for number, job in enumerate(sorted(jobs, key=work)):
        worker, settled = workers[number % len(workers)], frozenset(caught[job.driver, source_type(job)])
        running.append((job, worker, worker.submit(audit_task, job, settings, settled, number % stride == 0)))
        if len(running) >= len(workers) * (8 if every_pair else 1):
            yield finish()
    while running:
        yield finish()
