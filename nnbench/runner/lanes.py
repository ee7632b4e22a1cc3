"""Places where tickets are worked off in order."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from nnbench.plugin import Device
from nnbench.record import Record
from nnbench.runner import tasks
from nnbench.runner.opencl_cache import CacheDoctor
from nnbench.runner.ticket import Ticket
from nnbench.runner.worker import Worker, WorkerLost
from nnbench.settings import Settings, built_in_names

AHEAD = 4  # tickets queued in a worker, so that it never waits for the runner
SMALL_AHEAD, SMALL_BYTES = 32, 4 << 20  # more of those that take a few milliseconds at most


class Lane(Protocol):
    @property
    def awaited(self) -> Sequence[Future[Any]]:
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
        self.worker, self.doctor = worker, CacheDoctor()
        self.queued: deque[tuple[Ticket, Future[list[dict[str, Any]]]]] = deque()

    @property
    def awaited(self) -> list[Future[Any]]:
        return [self.queued[0][1]] if self.queued else []

    @property
    def needed_bytes(self) -> int:
        return max((ticket.needed_bytes for ticket, _ in self.queued), default=0)

    def room(self, settings: Settings) -> int:
        if settings.mode == "P":  # while one job is timed, the runner should not be busy with the records of another
            return 1 - len(self.queued)
        return (SMALL_AHEAD if self.needed_bytes < SMALL_BYTES else AHEAD) - len(self.queued)

    def add(self, ticket: Ticket) -> None:
        self.queued.append((ticket, self.worker.submit(*ticket.task())))

    def poll(self) -> None:
        while self.queued:
            first, future = self.queued[0]
            try:
                if not self.worker.has_ended(future, first.settings.timeout):
                    return
                outcomes = self.worker.result(future, first.settings.timeout)
            except WorkerLost as loss:
                culprit = next((ticket for ticket, _ in self.queued if ticket.index == loss.stage.job), first)
                blamed = [number for number in culprit.remaining if number == loss.stage.impl]
                culprit.settle(blamed or culprit.remaining, "FAILED", str(loss))
                self.doctor.excuses(culprit)
                self.start_afresh()
                continue
            for number, fields in zip(first.remaining, outcomes, strict=True):
                first.conclude(number, **fields)
            if self.doctor.excuses(first) or any(map(may_have_spoiled, first.records.values())):
                self.start_afresh()
            else:
                self.queued.popleft()

    def start_afresh(self) -> None:
        self.worker.stop()
        unfinished, self.queued = [ticket for ticket, _ in self.queued if ticket.remaining], deque()
        for ticket in unfinished:
            self.add(ticket)

    def warm_up(self, settings: Settings) -> None:
        """Have the worker start and load the built-in implementations, while the caller gets on with its work."""
        for number, impl in enumerate(settings.impls):
            if impl.source in built_in_names():
                self.worker.submit(tasks.open_device, number, settings)

    def find_device(self, settings: Settings, number: int) -> Device | str:
        if settings.impls[number].source == "file":
            return Device("file")
        try:
            return self.worker.result(self.worker.submit(tasks.open_device, number, settings), settings.timeout)
        except WorkerLost as loss:
            return str(loss)
