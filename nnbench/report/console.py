"""Results as they arrive, then the table and the summary. Rich loads only for a table or a progress bar."""

import shutil
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Self

from nnbench.errors import UsageError
from nnbench.record import FAILURES, Record
from nnbench.report.causes import Causes
from nnbench.report.tally import Tally
from nnbench.report.template import Template
from nnbench.report.text import printable, printable_lines, show_bound_used

if TYPE_CHECKING:
    from nnbench.report.progress import Bar

Purpose = Literal["run", "list", "fuzz", "report"]
MOST_CHECKS_SHOWN = 120  # the table of a longer check shows counts
MOST_DETAILS = 2  # of one group of failures, where not every result line is printed


def result_lines(record: Record, number: int, verbose: bool = False) -> list[str]:
    """benchdnn's result line, then the details of a failure."""
    reason = f" ({record.remark})" if record.remark else ""
    used = ""
    if verbose and record.bound_used is not None:
        used = f" (bound used: {show_bound_used(record.bound_used)})"
    line = f"{number}:{record.status}{reason}{used} ({record.elapsed_ms:.0f} ms) __REPRO: {record.repro}"
    return [printable(line), *(f"    {line}" for line in printable_lines(record.detail))]


class Console:
    def __init__(
        self,
        purpose: Purpose = "run",
        timed: bool = False,
        verbose: bool = False,
        baseline: str | None = None,
        template: Template | None = None,
    ) -> None:
        self.timed = timed
        self.verbose = verbose
        self.baseline = baseline
        self.template = template if timed else None
        self.live = sys.stdout.isatty() and purpose in ("run", "fuzz") and not self.template
        self.every_line = purpose in ("run", "list") and (verbose or not self.live)
        self.tabled = purpose in ("run", "report") and not self.template and (timed or self.live or purpose == "report")
        self.tally = Tally()
        self.causes = Causes()
        self.records: list[Record] = []
        self.bar: Bar | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """A run that could not start has no summary."""
        if self.bar:
            self.bar.close()
            self.bar = None
        if self.records:
            self.print(["", *self.table_lines()])
        if failure is not UsageError or self.tally.statuses:
            self.print([*self.causes.lines(), *([""] if self.causes.by_impl else [])])
            self.print(f"skipped {count}: {reason}" for reason, count in self.tally.skip_reasons())
            if self.template:
                self.print([self.template.total()])
            self.print([self.tally.summary()])

    def show_progress(self, total: int | None) -> None:
        if self.live:
            from nnbench.report import progress

            self.bar = progress.Bar(total, self.timed)

    def print(self, lines: Iterable[str], flush: bool = True) -> None:
        encoding = sys.stdout.encoding or "utf-8"
        text = "\n".join(lines).encode(encoding, "backslashreplace").decode(encoding)
        if self.bar:
            self.bar.print(text)
        elif text:
            print(text, flush=flush)

    def add(self, record: Record) -> None:
        number = self.tally.statuses.total()
        self.tally.add(record)
        self.causes.add(record)
        if self.template and record.status == "PASSED" and record.median_ms:
            self.print(self.template.lines(record, number))
        elif self.every_line or record.fails_run or record.status in ("MISTRUSTED", "LISTED"):
            lines = result_lines(record, number, self.verbose)
            self.print(lines if self.shows_detail(record) else lines[:1], flush=record.status != "LISTED")
        if self.tabled and record.status != "LISTED" and (self.timed or len(self.records) <= MOST_CHECKS_SHOWN):
            self.records.append(record)
        if self.bar:
            self.bar.advance(failures=sum(self.tally.statuses[status] for status in FAILURES))

    def shows_detail(self, record: Record) -> bool:
        if self.verbose or not record.failed_or_known:
            return True
        if record.status == "KNOWN":
            return False
        return self.every_line or bool(record.shrunk) or self.causes.group_of(record).count <= MOST_DETAILS

    def table_lines(self) -> Iterable[str]:
        from nnbench.report.columns import count_lines, table_lines
        from nnbench.report.table import Table

        width = max(40, shutil.get_terminal_size().columns)
        if self.timed or len(self.records) <= MOST_CHECKS_SHOWN:
            return table_lines(Table(self.records, self.baseline), width, self.verbose)
        return count_lines(self.tally, width)
