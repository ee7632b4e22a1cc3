"""One problem of a run, as the parser hands it on."""

import hashlib
import platform
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from nnbench.allowances import Allowances
from nnbench.drivers import origin_of
from nnbench.drivers.base import Problem
from nnbench.drivers.external import Origin
from nnbench.outcome import Kind
from nnbench.paths import SHIPPED
from nnbench.plugin import Engine
from nnbench.record import Record, Status
from nnbench.settings import Impl, Settings

quoted = lru_cache(maxsize=4096)(shlex.quote)  # the jobs of a batch share most of their words


class Replay(NamedTuple):
    """The settings with which a saved failure was found. They hold for its job, whatever the run's are."""

    seed: int
    fills: tuple[str, ...]
    timeout: float | None = None  # only where the failure was a timeout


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
    replay: Replay | None = None
    before_start: bool = False  # it is settled only because of --start
    origin: Origin | None = None  # of a primitive from outside
    granted: Allowances = ()  # by attributes such as --attr-fpmath

    @classmethod
    def of(cls, problem: Problem) -> "Job":
        """Raises Invalid."""
        problem.validate()
        words = tuple(problem.words())
        return cls(
            driver=problem.driver,
            words=words,
            repro=words,
            problem=problem.replace(),  # a copy without the cached tensors, since there may be a million jobs
            stored_bytes=sum(spec.stored_bytes for spec in problem.tensors.values()),
            reference_bytes=problem.reference_bytes,
            origin=origin_of(problem.driver),
        )

    def skipped_by_start(self) -> "Job":
        return replace(self, settled=("SKIPPED", "before --start"), before_start=True)

    def settings_for(self, settings: Settings) -> Settings:
        """The run's settings as they hold for this job."""
        if self.granted:
            settings = replace(settings, granted=self.granted)
        if not self.replay:
            return settings
        timeout = self.replay.timeout or settings.timeout
        return replace(settings, seed=self.replay.seed, fills=self.replay.fills, timeout=timeout)

    def settled_record(self, index: int, impl: Impl, settings: Settings) -> Record:
        assert self.settled
        status, reason = self.settled
        kind = Kind.UNSUPPORTED if status == "SKIPPED" else Kind.INVALID
        if self.before_start:
            kind = Kind.BEFORE_START
        return self.record(index, impl, settings, status=status, reason=reason, kind=kind.value, settled=True)

    def repro_line(self, impl: Impl | None, settings: Settings) -> str:
        origin_words = self.origin.words if self.origin else ()
        impl_words = settings.impl_words(impl) if impl else []
        run_words = [*self.settings_for(settings).words(), *settings.allow_words(impl)]
        return " ".join(map(quoted, [*run_words, *origin_words, *impl_words, *self.repro]))

    def record(self, index: int, impl: Impl | None, settings: Settings, **fields: Any) -> Record:
        return Record(
            index=index,
            driver=self.driver,
            problem=" ".join(map(quoted, self.words)),
            name=self.problem.name if self.problem else "",
            repro=self.repro_line(impl, settings),
            impl=impl.name if impl else "",
            role=impl.role if impl else "",
            host=platform.node(),
            **fields,
        )


def run_digest(jobs: Iterable[Job], settings: Settings) -> str:
    """What the shards of one run have in common. Each may have its own card, and its own place of installation."""
    anywhere = replace(settings, engine=Engine(settings.engine.kind))
    words = [*anywhere.words(), *settings.allow_words(None)]
    digest = hashlib.blake2b(ascii([words, [impl.name for impl in settings.impls]]).encode(), digest_size=8)
    shipped = re.compile(f"--load={re.escape(str(SHIPPED))}/(?=inputs/|batches/)")
    for job in jobs:
        text = shipped.sub("--load=", " ".join(job.repro))
        digest.update(f"{text} {job.replay}\n".encode(errors="backslashreplace"))
    return digest.hexdigest()
