"""The result of one planted fault, or one correct variant, on one problem."""

from typing import NamedTuple

CORRECT = "correct"  # the kind of a variant


class Subject(NamedTuple):
    driver: str
    kind: str  # the class of fault, or CORRECT
    name: str


class Finding(NamedTuple):
    subject: Subject
    failure: str  # why the check failed it, or nothing
    bound_used: float

    @property
    def misjudged(self) -> bool:
        return bool(self.failure) == (self.subject.kind == CORRECT)
