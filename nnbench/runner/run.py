"""Jobs go in, and records come out in the same order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from nnbench.errors import UsageError
from nnbench.job import Job
from nnbench.plugin import Device
from nnbench.record import Record
from nnbench.runner import tasks
from nnbench.runner.worker import Worker, WorkerLost
from nnbench.settings import Settings

AHEAD = 4  # jobs queued in a worker, so that it never waits for the runner


def find_device(worker: Worker, settings: Settings, number: int) -> Device | str:
    """An implementation's device, or why it cannot run."""
    if settings.impls[number].source == "file":
        return Device("file")
    try:
        return worker.result(worker.submit(tasks.open_device, number, settings), settings.timeout)
    except WorkerLost as loss:
        return str(loss)


def usable(worker: Worker, settings: Settings, warn: Callable[[str], None]) -> Settings:
    """Without the default implementations that cannot run here. One that was asked for has to."""
    kept = []
    for number, impl in enumerate(settings.impls):
        if isinstance(found := find_device(worker, settings, number), Device):
            kept.append(impl)
        elif impl.asked_for:
            raise UsageError(f"cannot use {impl.name}: {found}")
        else:
            warn(f"going on without {impl.name}: {found}")
    if not kept:
        raise UsageError("no implementation can run on this machine")
    return replace(settings, impls=tuple(kept))


@dataclass
class Ticket:
    """A job on its way, with the records that are known so far, by the number of the implementation."""

    index: int
    job: Job
    settings: Settings
    records: dict[int, Record] = field(default_factory=dict)
    future: Future[list[Record]] | None = None

    @property
    def remaining(self) -> list[int]:
        return [number for number in range(len(self.settings.impls)) if number not in self.records]

    def settle(self, numbers: Iterable[int], status: str, reason: str) -> None:
        for number in numbers:
            impl = self.settings.impls[number]
            self.records[number] = self.job.record(self.index, impl, self.settings, status=status, reason=reason)

    def submit(self, worker: Worker) -> None:
        if self.remaining:
            self.future = worker.submit(tasks.run, self.index, self.job, self.settings, self.remaining)


def finish_first(worker: Worker, tickets: deque[Ticket]) -> list[Record]:
    first = tickets[0]
    while first.remaining and first.future:
        try:
            first.records.update(zip(first.remaining, worker.result(first.future, first.settings.timeout), strict=True))
        except WorkerLost as loss:
            culprit = next((ticket for ticket in tickets if ticket.index == loss.stage.job and ticket.remaining), first)
            blamed = [loss.stage.impl] if loss.stage.impl in culprit.remaining else culprit.remaining
            culprit.settle(blamed, "FAILED", str(loss))
            for ticket in tickets:
                ticket.submit(worker)
    return [record for _, record in sorted(tickets.popleft().records.items())]


def run_jobs(jobs: Iterable[tuple[int, Job]], settings: Settings, worker: Worker) -> Iterator[Record]:
    tickets: deque[Ticket] = deque()
    for index, job in jobs:
        tickets.append(ticket := Ticket(index, job, settings))
        if job.settled:
            ticket.settle(ticket.remaining, *job.settled)
        ticket.submit(worker)
        # While one job is timed, the runner should not be busy with the records of another.
        if len(tickets) >= (1 if settings.mode == "P" else AHEAD):
            yield from finish_first(worker, tickets)
    while tickets:
        yield from finish_first(worker, tickets)
