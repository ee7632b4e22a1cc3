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

    @classmethod
    def of(cls, problem: Problem) -> "Job":
        """Raises Invalid."""
        problem.validate()
        _ = problem.tensors  # a tag may not fit the rank
        words = tuple(problem.words())
        return cls(problem.driver, words, words, problem.but())  # a copy: a million jobs should not keep their tensors

    def record(self, index: int, impl: Impl | None, settings: Settings, **fields: Any) -> Record:
        run_words = [*settings.words(), *([impl.word] if impl else [])]
        return Record(
            index=index,
            driver=self.driver,
            problem=shlex.join(self.words),
            name=self.problem.name if self.problem else "",
            repro=shlex.join([*run_words, *self.repro]),
            impl=impl.name if impl else "",
            host=platform.node(),
            **fields,
        )
