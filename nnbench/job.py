"""One problem of a run, as the parser hands it on."""

import platform
import shlex
from dataclasses import dataclass
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.record import Record, Status
from nnbench.settings import Impl, Settings


@dataclass(frozen=True, slots=True)
class Job:
    driver: str
    words: tuple[str, ...]  # the canonical problem, or what was typed where that makes none
    repro: tuple[str, ...]  # the words that run it again
    problem: Problem | None = None
    load: str | None = None
    settled: tuple[Status, str] | None = None  # the status and reason, where no implementation is needed
    stored_bytes: int = 0  # of all tensors
    reference_bytes: int = 0

    @classmethod
    def of(cls, problem: Problem) -> "Job":
        """Raises Invalid."""
        problem.validate()
        words, sizes = tuple(problem.words()), (spec.stored_bytes for spec in problem.tensors.values())
        # It keeps a copy without the cached tensors, since there may be a million jobs.
        return cls(problem.driver, words, words, problem.but(), None, None, sum(sizes), problem.reference_bytes)

    def repro_line(self, impl: Impl | None, settings: Settings) -> str:
        return shlex.join([*settings.words(), *([impl.word] if impl else []), *self.repro])

    def record(self, index: int, impl: Impl | None, settings: Settings, **fields: Any) -> Record:
        return Record(
            index=index,
            driver=self.driver,
            problem=shlex.join(self.words),
            name=self.problem.name if self.problem else "",
            repro=self.repro_line(impl, settings),
            impl=impl.name if impl else "",
            host=platform.node(),
            **fields,
        )
