"""Places where tickets are worked off in order."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from nnbench.plugin import Device
from nnbench.record import Record
from nnbench.runner import tasks
from nnbench.runner.ticket import Ticket
from nnbench.runner.worker import Worker, WorkerLost
from nnbench.settings import Settings

AHEAD = 4  # tickets queued in a worker, so that it never waits for the runner


class Lane(Protocol):
    @property
    def awaited(self) -> Sequence[Future[list[Record]]]:
        """The futures whose end is worth a `poll`."""

    @property
    def needed_bytes(self) -> int:
        """The most of this machine's memory that one of its tickets needs."""

    def room(self, settings: Settings) -> int:
        """For how many more tickets."""

    def add(self, ticket: Ticket) -> None: ...

    def poll(self) -> None:
        """Give the tickets the records that have arrived."""

    def find_device(self, settings: Settings, number: int) -> Device | str:
        """An implementation's device, or why it cannot run."""


def may_have_spoiled(record: Record) -> bool:
    """After a faulting kernel, a device's context refuses all further work."""
    on_gpu = record.engine == "gpu" and record.reason.startswith("exception")
    return on_gpu or record.reason.startswith(("exception in run", "exception in first run", "exception in timing"))


class LocalLane:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.tickets: deque[Ticket] = deque()

    @property
    def awaited(self) -> list[Future[list[Record]]]:
        return [self.tickets[0].future] if self.tickets and self.tickets[0].future else []

    @property
    def needed_bytes(self) -> int:
        return max((ticket.needed_bytes for ticket in self.tickets), default=0)

    def room(self, settings: Settings) -> int:
        # While one job is timed, the runner should not be busy with the records of another.
        return (1 if settings.mode == "P" else AHEAD) - len(self.tickets)

    def add(self, ticket: Ticket) -> None:
        ticket.future = self.worker.submit(tasks.run, ticket.index, ticket.job, ticket.settings, ticket.remaining)
        self.tickets.append(ticket)

    def poll(self) -> None:
        while self.tickets and (first := self.tickets[0]).future:
            try:
                if not self.worker.has_ended(first.future, first.settings.timeout):
                    return
                first.accept(self.worker.result(first.future, first.settings.timeout))
                self.tickets.popleft()
                if any(map(may_have_spoiled, first.records.values())):
                    self.start_afresh()
            except WorkerLost as loss:
                culprit = next((ticket for ticket in self.tickets if ticket.index == loss.stage.job), first)
                blamed = [number for number in culprit.remaining if number == loss.stage.impl]
                culprit.settle(blamed or culprit.remaining, "FAILED", str(loss))
                self.start_afresh()

    def start_afresh(self) -> None:
        self.worker.stop()
        unfinished, self.tickets = [ticket for ticket in self.tickets if ticket.remaining], deque()
        for ticket in unfinished:
            self.add(ticket)

    def find_device(self, settings: Settings, number: int) -> Device | str:
        if settings.impls[number].source == "file":
            return Device("file")
        try:
            return self.worker.result(self.worker.submit(tasks.open_device, number, settings), settings.timeout)
        except WorkerLost as loss:
            return str(loss)
