"""The allowances that were in force in several records."""

from collections.abc import Iterator

from nnbench.allowances import merged
from nnbench.record import Record
from nnbench.report.text import printable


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
