"""The result of one planted fault, or one correct variant, on one problem."""

from typing import NamedTuple

CORRECT = "correct"  # the kind of a variant
# The variants that there are only under allowances, each with the sign of its errors.
USING_ALLOWANCES = {"all that is allowed, erring high": 1, "all that is allowed, erring low": -1}


class Subject(NamedTuple):
    driver: str  # followed by the family, where that has faults of its own
    kind: str  # the class of fault, or CORRECT
    name: str


class Finding(NamedTuple):
    subject: Subject
    failure: str  # why the check failed it, or nothing
    bound_used: float
    is_allowed: bool = False  # an allowance names this fault, so it may pass

    @property
    def misjudged(self) -> bool:
        return not self.is_allowed and bool(self.failure) == (self.subject.kind == CORRECT)
