"""A descriptor or a file, with the state of the grammar where it stood, becomes jobs."""

import math
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from nnbench.drivers import origin_of
from nnbench.drivers.base import Driver
from nnbench.drivers.options import Values
from nnbench.errors import Invalid, InvalidCase, Unsupported, UsageError
from nnbench.job import Job, Replay
from nnbench.record import Status
from nnbench.script.benchdnn import granted_by
from nnbench.script.tokens import Token

if TYPE_CHECKING:
    from nnbench.script.loading import LoadedFile

GRANTING = ("attr_fpmath", "attr_acc_mode")


class Choice(NamedTuple):
    """One member of an option's comma list. A bad one is kept, since --expect=invalid may yet come."""

    key: str
    word: str
    value: Any = None  # None leaves the option at its default
    refusal: UsageError | Unsupported | None = None


def values_of(chosen: Iterable[Choice]) -> Values:
    return {choice.key: choice.value for choice in chosen if choice.value is not None}


def hidden_options(chosen: Iterable[Choice], job: Job) -> tuple[str, ...]:
    words = [choice.word for choice in chosen if choice.word.startswith(("--attr-", "--prop=", "--ctx-"))]
    if not words:
        return ()
    shown = {word.partition("=")[0] for word in job.words}
    return tuple(word for word in words if word.partition("=")[0] not in shown and not word.endswith("="))


def with_grants(job: Job, chosen: Iterable[Choice]) -> Job:
    """Give a job the allowances of its attributes. These are no part of its problem, but its repro line needs them."""
    granting = [choice for choice in chosen if choice.key in GRANTING and choice.value]
    if not granting or not job.problem:
        return job
    modes = {**dict.fromkeys(GRANTING, "strict"), **values_of(granting)}
    types = {spec.type for spec in job.problem.replace().tensors.values()}
    granted = granted_by(modes["attr_fpmath"], modes["attr_acc_mode"], types)
    if not granted:
        return job
    words = [choice.word for choice in granting if choice.word not in job.repro]
    return replace(job, granted=granted, repro=(*job.repro[:-1], *words, job.repro[-1]))


class Request(NamedTuple):
    token: Token
    driver: Driver
    lists: list[list[Choice]]
    match: re.Pattern[str] | None
    expect: str | None  # under --expect=invalid, the text that the message must hold
    repeats: int
    file: "LoadedFile | None" = None
    replay: Replay | None = None

    @property
    def size(self) -> int:
        return self.repeats * math.prod(map(len, self.lists))

    def jobs(self) -> Iterator[tuple[Job, tuple[str, ...]]]:
        """Each with the options that a template may ask for, but that its problem does not show."""
        for chosen in product(*self.lists):
            try:
                job = with_grants(self.job(chosen), chosen)
            except (Invalid, Unsupported, UsageError, ValueError) as refusal:
                typed = self.typed(chosen)
                primitive = self.driver.primitive_for(values_of(chosen))
                job = Job(primitive, typed, typed, settled=self.verdict_on(refusal), origin=origin_of(primitive))
            if self.replay:
                job = replace(job, replay=self.replay)
            if self.expect is not None:
                repro = (job.repro[0], f"--expect=invalid:{self.expect}".removesuffix(":"), *job.repro[1:])
                accepted = "accepted: the problem is valid, but --expect=invalid was given"
                job = replace(job, repro=repro, settled=job.settled or ("FAILED", accepted))
            if not self.match or self.match.search(shlex.join(job.repro)):
                yield from [(job, hidden_options(chosen, job))] * self.repeats

    def job(self, chosen: tuple[Choice, ...]) -> Job:
        for choice in chosen:
            if choice.refusal:
                raise choice.refusal.with_traceback(None)
        values = values_of(choice for choice in chosen if choice.key not in GRANTING)
        if not self.file:
            return Job.of(self.driver.parse(values, self.token.text))
        job = Job.of(problem := self.file.problem(self.driver, values))
        self.file.validate(problem, rounding=bool(values.keys() & {"dt", "sdt", "cfg"}))
        # The canonical words lack the defaults and the descriptor, which are what may differ from the file's own.
        return replace(job, repro=self.typed(chosen), load=self.file.path)

    def typed(self, chosen: tuple[Choice, ...]) -> tuple[str, ...]:
        return f"--{self.driver.name}", *(choice.word for choice in chosen), self.token.text

    def verdict_on(self, refusal: Exception) -> tuple[Status, str]:
        message = str(refusal)
        if self.expect is not None and (not isinstance(refusal, Unsupported) or isinstance(refusal, InvalidCase)):
            if isinstance(refusal, UsageError):  # the text to find is in the message, not in its place
                message = message[message.index("--") :]
            if self.expect.lower() in message.lower():
                return "PASSED", f"rejected: {message}"
            return "FAILED", f"rejected for another cause than {self.expect!r}: {message}"
        if isinstance(refusal, Unsupported):
            return "SKIPPED", message
        if isinstance(refusal, Invalid):
            return "INVALID_ARGUMENTS", message
        raise refusal if isinstance(refusal, UsageError) else self.token.error(message)
