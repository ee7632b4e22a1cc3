"""What a command line asks to have run, and the records of running it."""

import re
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nnbench.errors import UsageError, complaining
from nnbench.job import Job
from nnbench.record import Record
from nnbench.settings import Settings

if TYPE_CHECKING:
    from nnbench.runner.lanes import Lane


def parse_shard(text: str) -> slice:
    found = re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard={text}: expected I/N, where I runs from 1 to N")
    return slice(int(found[1]) - 1, None, int(found[2]))


@dataclass
class Plan:
    jobs: list[Job]
    settings: Settings
    indices: range  # of the jobs of this shard
    workers: int = 1
    cluster: str | None = None
    shrink: bool = False
    earlier: Sequence[Record] = ()  # for --resume; they come again among the records, but are not run
    lanes: "list[Lane]" = field(default_factory=list)

    @property
    def record_count(self) -> int:
        return len(self.indices) * (1 if self.settings.mode == "L" else len(self.settings.impls))

    @cached_property
    def earlier_ids(self) -> frozenset[int]:
        return frozenset(map(id, self.earlier))

    def is_new(self, record: Record) -> bool:
        """By identity, since a problem that is listed twice may give equal records."""
        return id(record) not in self.earlier_ids

    def start(self, stack: ExitStack, warn: Callable[[str], None]) -> Iterator[Record]:
        """What can stop a run from starting has happened on return."""
        if self.settings.mode == "L":
            return (self.jobs[index].record(index, None, self.settings, status="LISTED") for index in self.indices)
        from nnbench.runner.run import local_lanes, usable

        if self.settings.dump:
            with complaining("write to", self.settings.dump):
                Path(self.settings.dump).mkdir(parents=True, exist_ok=True)
            self.settings = replace(self.settings, dump=str(Path(self.settings.dump).absolute()))
        if self.cluster:
            from nnbench.runner.cluster import ClusterLane

            self.lanes = [ClusterLane(self.cluster, self.settings, stack)]
        timed = self.settings.mode == "P"
        self.lanes = self.lanes or local_lanes(
            1 if timed and self.settings.engine.kind != "gpu" else self.workers, stack
        )
        self.settings = usable(self.lanes[0], self.settings, warn)
        if timed and not self.settings.only_gpus:  # the processor is a device that is timed
            del self.lanes[1:]
        if timed and len(self.lanes) > 1:
            lock = stack.enter_context(tempfile.NamedTemporaryFile(prefix="nnbench-"))  # noqa: SIM115
            self.settings = replace(self.settings, gpu_lock=lock.name)
        return self.records(stack)

    def records(self, stack: ExitStack) -> Iterator[Record]:
        from nnbench.runner.run import run_tickets
        from nnbench.runner.shrink import shrink, with_smallest
        from nnbench.runner.ticket import Ticket
        from nnbench.runner.worker import Worker

        done = defaultdict[str, deque[Record]](deque)
        for record in self.earlier:
            done[record.repro].append(record)

        def ticket(index: int) -> Ticket:
            job, impls = self.jobs[index], self.settings.impls if done else ()
            found = (done.get(job.repro_line(impl, self.settings)) for impl in impls)
            return Ticket(index, job, self.settings, {n: known.popleft() for n, known in enumerate(found) if known})

        shrinker = stack.enter_context(Worker()) if self.shrink else None
        for record in run_tickets(map(ticket, self.indices), self.lanes):
            if shrinker and record.status == "FAILED" and self.is_new(record):
                yield with_smallest(record, shrink(self.jobs[record.index], record, self.settings, shrinker))
            else:
                yield record
