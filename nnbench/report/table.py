"""Records become a table: a section per driver, a row per problem and a cell per implementation."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from nnbench.outcome import Kind
from nnbench.record import Record
from nnbench.report.text import figure, label, printable, show_bound_used, show_ratio, show_time

Test = tuple[str, str, int]  # a problem, an implementation, and how often that pair came before
BEYOND_THE_LIMIT = 1.005  # a smaller share is shown as 100%
FAILING_BASELINE = "*: over a peer that fails that test."


def by_test(records: Iterable[Record]) -> dict[Test, Record]:
    """A run may hold a problem twice, and the second one pairs with the second one of another run."""
    seen: Counter[tuple[str, str]] = Counter()
    tests = {}
    for record in records:
        pair = record.problem, record.impl
        tests[*pair, seen[pair]] = record
        seen[pair] += 1
    return tests


def warnings_of(record: Record) -> tuple[str, ...]:
    if (record.limit_share or 0) > BEYOND_THE_LIMIT and not any("limit" in warning for warning in record.warnings):
        return (*record.warnings, f"beats the machine's limit: {record.limit_share:.0%} of it")
    return record.warnings


def may_be_baseline(record: Record) -> bool:
    """A peer that misses the bound is still the one to beat. Without it, a slower peer would flatter the ratios."""
    if not record.median_ms:
        return False
    return not record.failed_or_known or (record.role == "peer" and record.kind == Kind.MISMATCH)


@dataclass(frozen=True)
class Cell:
    record: Record
    work: int  # operations or bytes, as the section's unit says
    baseline: Record | None

    @property
    def rate(self) -> float | None:
        return self.work / self.record.median_ms / 1e6 if self.work and self.record.median_ms else None

    @property
    def speedup(self) -> float | None:
        """A wrong result has none."""
        if self.record.failed_or_known or not (self.baseline and self.baseline.median_ms and self.record.median_ms):
            return None
        return self.baseline.median_ms / self.record.median_ms

    @property
    def has_failing_baseline(self) -> bool:
        return bool(self.speedup and self.baseline and self.baseline.failed_or_known)

    @property
    def is_noisy(self) -> bool:
        """Whether either time of the speed-up is in doubt."""
        return bool(warnings_of(self.record) or (self.baseline and warnings_of(self.baseline)))

    @property
    def figures(self) -> dict[str, str]:
        """Those that the test has, as text."""
        record = self.record
        figures = {
            "time": record.median_ms and show_time(record.median_ms),
            "rate": self.rate and figure(self.rate),
            "limit": record.limit_share and f"{record.limit_share:.0%}",
            "ratio": self.speedup and show_ratio(self.speedup) + ("*" if self.has_failing_baseline else ""),
            "bound": record.bound_used is not None and show_bound_used(record.bound_used),
        }
        return {name: text for name, text in figures.items() if isinstance(text, str)}


@dataclass(frozen=True)
class Row:
    label: str
    cells: dict[str, Cell]  # by implementation


@dataclass(frozen=True)
class Section:
    driver: str
    unit: str
    rows: list[Row]

    def means(self, impl: str) -> dict[str, str]:
        """Geometric means over the tests that have the figure and did not fail, and how many have a speed-up."""
        cells = [cell for row in self.rows if (cell := row.cells.get(impl)) and not cell.record.failed_or_known]
        means = {}
        if shares := [cell.record.limit_share for cell in cells if cell.record.limit_share]:
            means["limit"] = f"{statistics.geometric_mean(shares):.0%}"
        if rates := [cell.rate for cell in cells if cell.rate]:
            means["rate"] = figure(statistics.geometric_mean(rates))
        if speedups := [cell.speedup for cell in cells if cell.speedup]:
            means["ratio"] = show_ratio(statistics.geometric_mean(speedups))
            if any(cell.has_failing_baseline for cell in cells):
                means["ratio"] += "*"
            if len(speedups) < len(self.rows):
                means["time"] = f"{len(speedups)}/{len(self.rows)}"
        return means


class Table:
    def __init__(self, records: Sequence[Record], baseline: str | None = None) -> None:
        self.records = records
        self.impls = list(dict.fromkeys(record.impl for record in records))
        self.timed = any(record.median_ms for record in records)
        peers = list(dict.fromkeys(record.impl for record in records if record.role == "peer"))
        # Each row's speed-ups are over the fastest of these.
        self.baselines: list[str] = []
        if baseline:
            self.baselines = [baseline]
        elif len(self.impls) > 1:
            self.baselines = peers or self.impls[:1]

    @property
    def baseline_text(self) -> str:
        names = ", ".join(map(printable, self.baselines))
        return f"the fastest of {names}" if len(self.baselines) > 1 else names

    @property
    def has_failing_baseline(self) -> bool:
        rows = (row for section in self.sections for row in section.rows)
        return any(cell.has_failing_baseline for row in rows for cell in row.cells.values())

    @cached_property
    def sections(self) -> list[Section]:
        drivers: dict[str, dict[tuple[str, int], list[Record]]] = {}
        for (problem, _, repeat), record in by_test(self.records).items():
            drivers.setdefault(record.driver, {}).setdefault((problem, repeat), []).append(record)
        return [self.section(driver, list(rows.values())) for driver, rows in drivers.items()]

    def section(self, driver: str, rows: list[list[Record]]) -> Section:
        in_flops = any(record.flops for row in rows for record in row)
        return Section(printable(driver), "GFLOP/s" if in_flops else "GB/s", [self.row(row, in_flops) for row in rows])

    def row(self, records: list[Record], in_flops: bool) -> Row:
        candidates = (record for record in records if record.impl in self.baselines and may_be_baseline(record))
        baseline = min(candidates, key=lambda record: record.median_ms or 0, default=None)
        cells = {r.impl: Cell(r, r.flops if in_flops else r.input_bytes + r.output_bytes, baseline) for r in records}
        return Row(label(records[0]), cells)

    def warnings(self) -> Iterator[str]:
        for record in self.records:
            for warning in warnings_of(record):
                yield printable(f"{record.impl}, {record.driver} {label(record)}: {warning}")

    def devices(self) -> list[str]:
        """What each implementation ran on."""
        used = {(r.impl, r.device, tuple(r.versions.items())): None for r in self.records if r.device}
        return [
            printable(f"{impl}: {device} ({', '.join(map(' '.join, versions))})".removesuffix(" ()"))
            for impl, device, versions in used
        ]
