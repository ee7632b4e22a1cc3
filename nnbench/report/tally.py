"""Counts of results, which stay small however long the run."""

from collections import Counter
from collections.abc import Iterable

from nnbench.record import FAILURES, Record
from nnbench.report.text import printable

MOST_REASONS = 20


class Tally:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.statuses: Counter[str] = Counter()
        self.cells: Counter[tuple[str, str, str]] = Counter()  # by driver, implementation and status
        self.skips: Counter[str] = Counter()
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self.statuses[record.status] += 1
        self.cells[record.driver, record.impl, record.status] += 1
        if record.status == "SKIPPED":
            self.skips[record.reason] += 1

    def skip_reasons(self) -> list[tuple[str, int]]:
        reasons = [(printable(reason), count) for reason, count in self.skips.most_common(MOST_REASONS)]
        rest = self.skips.total() - sum(count for _, count in reasons)
        return [*reasons, ("other reasons", rest)] if rest else reasons

    def summary(self) -> str:
        """benchdnn's last line. A field of our own follows its fields, and only where it is needed."""
        count = self.statuses
        passed = count["PASSED"] + count["INITIALIZED"] + count["EXECUTED"]
        known = f" known:{count['KNOWN']}" if count["KNOWN"] else ""
        return (
            f"tests:{count.total()} passed:{passed} skipped:{count['SKIPPED']} "
            f"mistrusted:{count['MISTRUSTED']} unimplemented:{count['UNIMPLEMENTED']} "
            f"invalid_arguments:{count['INVALID_ARGUMENTS']} failed:{sum(count[status] for status in FAILURES)} "
            f"listed:{count['LISTED']}{known}"
        )
