"""A job on its way through a run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nnbench.harness import tasks
from nnbench.job import Job
from nnbench.outcome import Kind, Outcome
from nnbench.record import Record
from nnbench.result import Identity, Result
from nnbench.runner.records import data_digest, record_of
from nnbench.settings import Settings

SHARED_TRIES = 2  # after so many interruptions, each implementation is tried alone
MOST_TRIES = 3


@dataclass(eq=False)
class PendingJob:
    """Implementations are known by their numbers in `settings.impls`."""

    index: int
    job: Job
    settings: Settings
    records: dict[int, Record] = field(default_factory=dict)  # those known so far
    identities: Mapping[str, Identity] = field(default_factory=dict)  # by name, for a test that ends without one
    interruptions: Counter[int] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.data_digest = data_digest(self.job, self.settings)

    @property
    def remaining(self) -> list[int]:
        return [number for number in range(len(self.settings.impls)) if number not in self.records]

    @property
    def chosen(self) -> list[int]:
        """The implementations that the next task tests."""
        remaining = self.remaining
        return remaining[:1] if remaining and self.interruptions[remaining[0]] >= SHARED_TRIES else remaining

    @cached_property
    def needed_bytes(self) -> int:
        """For the data of two fills, the reference, and each implementation's buffers with a copy to compare.

        An implementation in a process of its own has one more copy there.
        """
        copies = 2 + sum(2 if impl.role == "own" else 3 for impl in self.settings.impls)
        return self.job.stored_bytes * copies + 3 * self.job.reference_bytes // 2

    def task(self) -> tuple[Any, ...]:
        """What a worker runs: a function and its arguments."""
        return tasks.run, self.index, self.job.problem, self.job.load, self.settings, self.chosen

    def results_in(self, answer: Any) -> list[Result]:
        """Of the chosen implementations, from what the task returned."""
        results: list[Result] = answer
        return results

    def conclude(self, number: int, result: Result) -> None:
        impl = self.settings.impls[number]
        if not result.identity:
            result = result._replace(identity=self.identities.get(impl.name))
        self.records[number] = record_of(self.index, self.job, impl, self.settings, result, self.data_digest)

    def settle(self) -> None:
        """Gives each test the parser's verdict."""
        for number in self.remaining:
            self.records[number] = self.job.settled_record(self.index, self.settings.impls[number], self.settings)

    def conclude_all(self, outcome: Outcome) -> None:
        for number in self.remaining:
            self.conclude(number, Result(outcome))

    def interrupt(self, number: int, outcome: Outcome) -> None:
        """A process ended while no kernel ran. Nobody is blamed, and the test is run again, a few times at most."""
        self.interruptions[number] += 1
        if self.interruptions[number] < MOST_TRIES:
            return
        message = f"{outcome.message}, {MOST_TRIES} times"
        if outcome.kind == Kind.INTERRUPTED:
            self.conclude(
                number, Result(Outcome(Kind.MEMORY, outcome.stage, f"not enough memory, probably: {message}"))
            )
        else:
            self.conclude(number, Result(outcome._replace(message=message)))
