"""A job on its way through a run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nnbench.job import Job
from nnbench.record import Record, Status
from nnbench.runner import tasks
from nnbench.settings import Settings


@dataclass(eq=False)
class Ticket:
    index: int
    job: Job
    settings: Settings
    records: dict[int, Record] = field(default_factory=dict)  # those known so far, by the implementation's number

    @property
    def remaining(self) -> list[int]:
        return [number for number in range(len(self.settings.impls)) if number not in self.records]

    @cached_property
    def needed_bytes(self) -> int:
        """The data of two fills, each implementation's buffers with a copy to compare, and the reference."""
        return self.job.stored_bytes * (2 + 2 * len(self.settings.impls)) + 3 * self.job.reference_bytes // 2

    def task(self) -> tuple[Any, ...]:
        """What a worker runs: a function and its arguments. It returns the fields of each remaining record."""
        return tasks.run, self.index, self.job.problem, self.job.load, self.settings, self.remaining

    def conclude(self, number: int, **fields: Any) -> None:
        self.records[number] = self.job.record(self.index, self.settings.impls[number], self.settings, **fields)

    def settle(self, numbers: Iterable[int], status: Status, reason: str) -> None:
        for number in numbers:
            self.conclude(number, status=status, reason=reason)

    def accept(self, records: list[Record]) -> None:
        self.records.update(zip(self.remaining, records, strict=True))
