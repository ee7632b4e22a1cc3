"""An executor works off pending jobs: here in one worker, and in `cluster` on other machines."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Protocol

from nnbench.harness import tasks
from nnbench.harness.isolated import repair_caches
from nnbench.host import available_memory
from nnbench.outcome import Kind, Outcome
from nnbench.result import Identity, Result
from nnbench.runner.pending import MOST_TRIES, PendingJob
from nnbench.runner.worker import Worker, WorkerLost
from nnbench.settings import Impl, Settings

AHEAD = 4  # jobs queued in a worker, so that it never waits for the runner
SMALL_AHEAD = 32  # of those that take a few milliseconds at most
SMALL_BYTES = 4 << 20
PROCESS_BYTES = 400 << 20  # a worker or an implementation's process, with its compilers loaded


class Executor(Protocol):
    @property
    def awaited(self) -> Sequence[Future[Any]]:
        """The futures whose end is worth a `poll`."""

    @property
    def needed_bytes(self) -> int:
        """The most of this machine's memory that one of its jobs needs."""

    def room(self, settings: Settings) -> int:
        """For how many more jobs it has room."""

    def add(self, pending: PendingJob) -> None: ...

    def poll(self) -> None:
        """Gives the pending jobs the records that have arrived."""

    def abandon(self) -> None:
        """The run is interrupted. The pending jobs get the failures that have been found."""

    def identify(self, settings: Settings, number: int) -> Identity | Outcome:
        """Opens an implementation. An outcome tells why it cannot run."""


class LocalExecutor:
    """It serves one run. Its worker may be left from an earlier one."""

    def __init__(self, worker: Worker, repaired: set[Impl] | None = None) -> None:
        """The executors of one run share `repaired`: the implementations whose caches were found damaged."""
        self.worker = worker
        self.repaired = set() if repaired is None else repaired
        self.examined: set[Impl] = set()
        self.queued: deque[tuple[PendingJob, Future[Any]]] = deque()

    @property
    def awaited(self) -> list[Future[Any]]:
        return [self.queued[0][1]] if self.queued else []

    @property
    def needed_bytes(self) -> int:
        return max((pending.needed_bytes for pending, _ in self.queued), default=0)

    def room(self, settings: Settings) -> int:
        if settings.mode == "P":  # while one job is timed, the runner should not be busy with the records of another
            return 1 - len(self.queued)
        return (SMALL_AHEAD if self.needed_bytes < SMALL_BYTES else AHEAD) - len(self.queued)

    def add(self, pending: PendingJob) -> None:
        self.queued.append((pending, self.worker.submit(*pending.task())))

    def poll(self) -> None:
        while self.queued:
            pending, future = self.queued[0]
            try:
                if not self.worker.has_ended(future, pending.settings.timeout):
                    return
                results = pending.results_in(self.worker.result(future, pending.settings.timeout))
            except WorkerLost as loss:
                self.accept(salvaged(loss, pending), pending)
                self.start_afresh()
                continue
            if not self.accept(dict(zip(pending.chosen, results, strict=True)), pending):
                self.start_afresh()
                continue
            self.queued.popleft()
            if pending.remaining:
                self.add(pending)

    def accept(self, results: dict[int, Result], pending: PendingJob) -> bool:
        """Returns whether the worker is fit to go on."""
        is_fit = not any(result.spoiled_worker for result in results.values())
        for number, result in results.items():
            impl = pending.settings.impls[number]
            identity = result.identity or pending.identities.get(impl.name)
            has_caches = identity is not None and identity.repairs_caches
            if result.outcome.kind == Kind.INTERRUPTED:
                pending.interrupt(number, result.outcome)
            elif result.outcome.failed and has_caches and self.had_damaged_caches(impl, pending.settings):
                is_fit = False  # the test is run again, in a process that has loaded nothing damaged
            else:
                pending.conclude(number, result)
        return is_fit

    def had_damaged_caches(self, impl: Impl, settings: Settings) -> bool:
        """Reading all of a cache takes too long for each start, so it is done at an implementation's first failure."""
        if impl in self.examined:
            return False
        self.examined.add(impl)
        if repair_caches(impl, settings.timeout):
            self.repaired.add(impl)
        return impl in self.repaired

    def abandon(self) -> None:
        failures = self.worker.early_failures
        unanswered = [pending for pending, future in self.queued if not future.done()]
        for number, result in failures.items() if unanswered else ():
            unanswered[0].conclude(number, result)

    def start_afresh(self) -> None:
        self.worker.stop()
        unfinished = [pending for pending, _ in self.queued if pending.remaining]
        self.queued.clear()
        for pending in unfinished:
            self.add(pending)

    def warm_up(self, settings: Settings) -> None:
        """Has the worker start and load the implementations, while the caller gets on with its work."""
        self.worker.submit(tasks.warm_up, settings)
        for number, impl in enumerate(settings.impls):
            if impl.role == "own":
                self.worker.submit(tasks.identify, settings, number)

    def identify(self, settings: Settings, number: int) -> Identity | Outcome:
        for _ in range(MOST_TRIES):
            try:
                found = self.worker.result(self.worker.submit(tasks.identify, settings, number), settings.timeout)
            except WorkerLost as loss:
                found = loss.outcome
                if loss.culprit != number:
                    continue
            if isinstance(found, Identity):
                break
            if found.kind != Kind.CRASH or not self.had_damaged_caches(settings.impls[number], settings):
                break
        return found


def salvaged(loss: WorkerLost, pending: PendingJob) -> dict[int, Result]:
    """A failure that was seen stands. Of the other tests, only one whose code was running is blamed."""
    if loss.culprit in pending.chosen:
        return {loss.culprit: Result(loss.outcome)} | loss.failures
    for number in set(pending.chosen) - loss.failures.keys():
        pending.interrupt(number, loss.outcome)
    return loss.failures


def worker_bytes(settings: Settings) -> int:
    """The memory of a worker and of its implementations' processes, without any tensors."""
    return PROCESS_BYTES * (1 + sum(impl.role != "own" for impl in settings.impls))


def local_executors(count: int, settings: Settings, stack: ExitStack) -> list[LocalExecutor]:
    """As many as the memory allows. A worker starts when it gets its first task."""
    count = max(1, min(count, available_memory() // 2 // worker_bytes(settings)))
    repaired: set[Impl] = set()
    return [LocalExecutor(stack.enter_context(Worker(sharing=count)), repaired) for _ in range(count)]
