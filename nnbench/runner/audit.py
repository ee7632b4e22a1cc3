"""The problems of an audit go through the lanes of a run, with planted faults in place of implementations."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnbench.findings import CORRECT, Finding, Subject
from nnbench.job import Job
from nnbench.record import Record
from nnbench.runner import tasks
from nnbench.runner.lanes import Lane
from nnbench.runner.run import run_tickets
from nnbench.runner.ticket import Ticket
from nnbench.runner.worker import Worker
from nnbench.settings import Impl, Settings

VARIANT_PROBLEMS = 24  # unless every pair is asked for, the variants run on this many for each driver and type
caught_here = defaultdict[tuple[str, str], set[str]](set)  # in a worker: the faults that need no more tries


def source_type(job: Job) -> str:
    assert job.problem
    return next(iter(job.problem.inputs.values())).type


def work(job: Job) -> int:
    assert job.problem
    return job.problem.input_bytes + job.problem.output_bytes + job.problem.flops // 16


def subjects_task(drivers: list[str]) -> list[Subject]:
    from nnbench.harness.audit import subjects

    return [subject for driver in drivers for subject in subjects(driver)]


def audit_task(index: int, job: Job, settings: Settings, every_pair: bool, variants: bool) -> list[dict[str, Any]]:
    tasks.board.post(index, None, "audit")
    from nnbench.harness.audit import audit_job

    caught = set() if every_pair else caught_here[job.driver, source_type(job)]
    try:
        findings = audit_job(job, settings, caught, variants)
    except MemoryError:
        return [{"status": "SKIPPED", "reason": "not enough memory"}]
    caught.update(found.subject.name for found in findings if found.failure and found.subject.kind != CORRECT)
    return [{"status": "PASSED", "findings": findings}]


@dataclass(eq=False)
class AuditTicket(Ticket):
    """Its one record tells only whether the problem could be audited."""

    every_pair: bool = False
    variants: bool = True
    findings: Sequence[Finding] = ()

    def task(self) -> tuple[Any, ...]:
        return audit_task, self.index, self.job, self.settings, self.every_pair, self.variants

    def conclude(self, number: int, findings: Sequence[Finding] = (), **fields: Any) -> None:
        self.findings = findings
        super().conclude(number, **fields)


def all_subjects(jobs: Sequence[Job]) -> list[Subject]:
    with Worker() as worker:
        return worker.result(worker.submit(subjects_task, sorted({job.driver for job in jobs})), math.inf)


def audit_jobs(
    jobs: Sequence[Job], settings: Settings, lanes: Sequence[Lane], every_pair: bool
) -> Iterator[tuple[Job, Record, Sequence[Finding]]]:
    """For each driver and type, the cheapest problem first."""
    settings, groups = replace(settings, impls=(Impl("audit", "audit"),)), defaultdict[tuple[str, str], list[Job]](list)
    for job in sorted(jobs, key=work):
        groups[job.driver, source_type(job)].append(job)
    tickets: dict[int, AuditTicket] = {}
    for group in groups.values():
        stride = 1 if every_pair else math.ceil(len(group) / VARIANT_PROBLEMS)
        for number, job in enumerate(group):
            tickets[len(tickets)] = AuditTicket(len(tickets), job, settings, {}, every_pair, number % stride == 0)
    for record in run_tickets(list(tickets.values()), lanes):
        ticket = tickets.pop(record.index)
        yield ticket.job, record, ticket.findings
