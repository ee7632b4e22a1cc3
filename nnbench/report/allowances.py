"""The allowances of several records, as one --allow."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from nnbench.record import Record
from nnbench.report.text import printable


def name_and_amount(allowance: str) -> tuple[str, float]:
    """One that has no number, such as products:tf32, is a name as a whole."""
    name, _, amount = allowance.partition(":")
    with suppress(ValueError):
        return name, float(amount)
    return allowance, 0.0


def names_of(allowances: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({name_and_amount(allowance)[0] for allowance in allowances}))


def merged(allowances: Iterable[str]) -> tuple[str, ...]:
    """Each once, with the greatest of its numbers."""
    ascending = sorted(allowances, key=name_and_amount)
    return tuple({name_and_amount(allowance)[0]: allowance for allowance in ascending}.values())


def allow_option(allowances: Iterable[str]) -> str:
    return f"--allow={'+'.join(merged(allowances))}"


class InForce:
    """What each implementation was allowed. A problem's own attributes may grant more than the run does."""

    def __init__(self) -> None:
        self.everywhere: dict[str, set[str]] = {}  # by implementation
        self.anywhere: dict[str, set[str]] = {}

    def add(self, record: Record) -> None:
        if record.is_result:
            self.everywhere.setdefault(record.impl, set(record.allow)).intersection_update(record.allow)
            self.anywhere.setdefault(record.impl, set()).update(record.allow)

    def lines(self) -> Iterator[str]:
        for impl, everywhere in self.everywhere.items():
            clauses = ["+".join(merged(everywhere))] if everywhere else []
            further = self.anywhere[impl] - everywhere
            if further:
                clauses.append(f"{'+'.join(merged(further))} on some problems")
            if clauses:
                yield printable(f"{impl} was allowed {', and '.join(clauses)}")
