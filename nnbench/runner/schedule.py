"""Jobs go in, and records come out in the same order."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait

from nnbench.host import available_memory
from nnbench.outcome import Kind, Outcome, Stage
from nnbench.record import Record
from nnbench.runner.executors import PROCESS_BYTES, Executor, LocalExecutor
from nnbench.runner.pending import PendingJob
from nnbench.runner.worker import POLL_SECONDS

MOST_OPEN = 4096  # jobs that may wait for an earlier one
GIB = 2**30
NEIGHBOURS = "neighbours"  # the name of problems that have to meet in one process, and so in its caches


class Schedule:
    def __init__(self, executors: Sequence[Executor]) -> None:
        self.executors = executors
        self.is_local = isinstance(executors[0], LocalExecutor)
        self.memory = available_memory() - len(executors) * PROCESS_BYTES // 2
        self.open: deque[PendingJob] = deque()

    def executor_for(self, pending: PendingJob) -> Executor | None:
        """The one with the most room, unless the job has to wait for room or for memory."""
        problem = pending.job.problem
        candidates = self.executors[:1] if problem and problem.name == NEIGHBOURS else self.executors
        executor = max(candidates, key=lambda executor: executor.room(pending.settings))
        elsewhere = sum(other.needed_bytes for other in self.executors if other is not executor)
        fits = not elsewhere or elsewhere + pending.needed_bytes <= self.memory
        return executor if executor.room(pending.settings) > 0 and fits and len(self.open) < MOST_OPEN else None

    def finished(self, block: bool) -> Iterator[Record]:
        if block:
            wait([future for executor in self.executors for future in executor.awaited], POLL_SECONDS, FIRST_COMPLETED)
        for executor in self.executors:
            executor.poll()
        while self.open and not self.open[0].remaining:
            records = self.open.popleft().records
            yield from (records[number] for number in sorted(records))

    def settle_if_possible(self, pending: PendingJob) -> None:
        """Concludes a job that needs no worker."""
        if pending.job.settled:
            pending.settle()
        elif self.is_local and pending.needed_bytes > max(self.memory, PROCESS_BYTES):
            sizes = f"about {pending.needed_bytes / GIB:.3g} GiB needed, {self.memory / GIB:.2g} GiB available"
            pending.conclude_all(Outcome(Kind.MEMORY, Stage.IDLE, f"not enough memory: {sizes}"))

    def run(self, jobs: Iterable[PendingJob]) -> Iterator[Record]:
        """On an interrupt, the failures that are known still come out."""
        try:
            yield from self.in_order(jobs)
        except KeyboardInterrupt:
            for executor in self.executors:
                executor.abandon()
            for pending in self.open:
                yield from (record for _, record in sorted(pending.records.items()) if record.failed)
            raise

    def in_order(self, jobs: Iterable[PendingJob]) -> Iterator[Record]:
        for pending in jobs:
            self.settle_if_possible(pending)
            if pending.remaining:
                while not (executor := self.executor_for(pending)):
                    yield from self.finished(block=True)
                executor.add(pending)
            self.open.append(pending)
            yield from self.finished(block=False)
        while self.open:
            yield from self.finished(block=True)


def run_jobs(jobs: Iterable[PendingJob], executors: Sequence[Executor]) -> Iterator[Record]:
    return Schedule(executors).run(jobs)
