"""--min-ratio: holds each implementation that is neither a peer nor the baseline to the ratios of the run's table."""

from collections import defaultdict
from collections.abc import Iterator

from nnbench.record import Record
from nnbench.report.table import Table
from nnbench.report.text import label, show_ratio


class RatioGate:
    def __init__(self) -> None:
        self.records: defaultdict[tuple[float, str], list[Record]] = defaultdict(list)  # by least ratio and baseline

    def add(self, record: Record) -> None:
        if record.min_ratio:
            self.records[record.min_ratio, record.baseline].append(record)

    def complaints(self) -> Iterator[str]:
        for (least, baseline), records in self.records.items():
            table = Table(records, baseline)
            gated = [record.impl for record in records if record.role != "peer" and record.impl not in table.baselines]
            if not gated:
                yield "--min-ratio has no implementation to hold against the baseline"
            for impl in dict.fromkeys(gated):
                yield from complaints_of(impl, table, least)


def complaints_of(impl: str, table: Table, least: float) -> Iterator[str]:
    cells = [row.cells[impl] for section in table.sections for row in section.rows if impl in row.cells]
    ratios = [(cell.speedup, cell.record) for cell in cells if cell.speedup]
    slow = [(ratio, record) for ratio, record in ratios if ratio < least]
    if not ratios:
        yield f"{impl} has no ratio to {table.baseline_text or 'a baseline'}, so --min-ratio has nothing to judge"
    elif slow:
        worst, record = min(slow, key=lambda pair: pair[0])
        yield (
            f"{impl} is below --min-ratio={least:g} on {len(slow)} of {len(ratios)} problems, "
            f"down to {show_ratio(worst)} of {table.baseline_text} on {record.driver} {label(record)}"
        )
