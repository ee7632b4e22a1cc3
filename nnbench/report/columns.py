"""A table as plain text. Where the implementations do not fit side by side, each cell folds into more lines."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from nnbench.record import Record
from nnbench.report.table import FAILING_BASELINE, Cell, Section, Table, warnings_of
from nnbench.report.tally import Tally
from nnbench.report.text import printable

Shape = tuple[tuple[str, ...], ...]  # the figures in each line of a cell
TIMED_SHAPES: tuple[Shape, ...] = (
    (("status", "time", "rate", "limit", "ratio", "bound"),),
    (("status", "time", "ratio"), ("bound", "rate", "limit")),
    (("status", "bound"), ("time", "ratio"), ("rate", "limit")),
)
CHECKED_SHAPES: tuple[Shape, ...] = ((("status", "bound"),),)
MARKS = {
    "PASSED": "ok",
    "SKIPPED": "skip",
    "MISTRUSTED": "weak",
    "LISTED": "list",
    "KNOWN": "known",
    "INITIALIZED": "init",
    "EXECUTED": "ran",
}
NARROWEST_LABELS = 18
ROOMY_LABELS = 50  # cells stay on one line if that leaves the labels this much
WIDEST_NAME = 12  # of an implementation, where its figures are narrower
MOST_WARNINGS = 8
MEAN_LABEL = "geometric mean"
HEAD_ENTRIES = 2  # the implementations' names and the figures' headings
WRAPPER = Console(width=80)  # only Text.wrap sees it

Entry = tuple[str, dict[str, dict[str, str]]]  # a label, and each implementation's figures


def wrap(text: str, width: int) -> list[str]:
    return [line.plain.rstrip() for line in Text(text).wrap(WRAPPER, width)]


def mark(record: Record, timed: bool) -> str:
    if not timed:
        return record.status
    return MARKS.get(record.status, "FAIL") + ("?" if warnings_of(record) else "")


def entries_of(table: Table, section: Section, bounds: bool) -> list[Entry]:
    """The headings, the rows and the means."""

    def figures(cell: Cell) -> dict[str, str]:
        shown = {name: text for name, text in cell.figures.items() if bounds or name != "bound"}
        return shown | {"status": mark(cell.record, table.timed)}

    rows = [(row.label, {impl: figures(cell) for impl, cell in row.cells.items()}) for row in section.rows]
    headings = {"time": "time", "rate": section.unit, "limit": "limit", "ratio": "ratio", "bound": "bound"}
    heading = {
        impl: {name: text for name, text in headings.items() if any(name in cells.get(impl, ()) for _, cells in rows)}
        for impl in table.impls
    }
    means = {impl: section.means(impl) for impl in table.impls}
    entries = [("", heading), *rows]
    if len(rows) > 1 and any(means.values()):
        entries.append((MEAN_LABEL, means))
    return entries


def column(impl: str, entries: list[Entry], shape: Shape) -> list[list[str]]:
    """One implementation's lines, all of one width: its name, then those of each entry."""

    def cell_of(figures: dict[str, str]) -> list[list[str]]:
        return [[figures.get(name, "") for name in line] for line in shape]

    def joined(line: list[str]) -> str:
        return " ".join(text.rjust(width) for text, width in zip(line, widths, strict=True) if width)

    cells = [cell_of(figures.get(impl, {})) for _, figures in entries]
    all_lines = [line for cell in cells for line in cell]
    widths = [max(map(len, texts)) for texts in zip(*all_lines, strict=True)]
    lines = [list(map(joined, cell)) for cell in cells]
    name = printable(impl)
    width = max(len(lines[0][0]), min(len(name), WIDEST_NAME))
    name = name if len(name) <= width else f"..{name[2 - width :]}"  # a path's end says the most
    return [[line.rjust(width) for line in cell] for cell in [[name], *lines]]


def draw(title: str, entries: list[Entry], columns: list[list[list[str]]], width: int, gap: str) -> Iterator[str]:
    """Labels stand beside the figures if there is room, else above them."""
    labels = [title, *(label for label, _ in entries)]
    figures_width = sum(len(gap + lines[0][0]) for lines in columns)
    room = min(width - figures_width, max(map(cell_len, labels)))
    beside = room >= min(NARROWEST_LABELS, max(map(cell_len, labels)))
    for number, (label, *cells) in enumerate(zip(labels, *columns, strict=True)):
        figures = [line for texts in zip(*cells, strict=True) if (line := gap + gap.join(texts)).strip()]
        if number == HEAD_ENTRIES or (number > HEAD_ENTRIES and label == MEAN_LABEL):
            yield "-" * (room + figures_width)
        if not beside and label:
            yield from wrap(label, width)
        for left, right in zip_longest(wrap(label, room) if beside and label else [], figures, fillvalue=""):
            yield (set_cell_size(left, room) + right).rstrip()


def side_by_side(
    title: str, entries: list[Entry], impls: Sequence[str], shapes: Sequence[Shape], width: int
) -> Iterator[str]:
    longest = max(cell_len(label) for label, _ in entries)
    for shape in shapes:
        columns = [column(impl, entries, shape) for impl in impls]
        room = width - sum(2 + len(lines[0][0]) for lines in columns)
        if room >= min(longest, NARROWEST_LABELS if len(shape) > 1 else ROOMY_LABELS):
            break
    if room + len(impls) >= 0 or len(impls) == 1:
        yield from draw(title, entries, columns, width, "  " if room >= 0 else " ")
        yield ""
    else:
        for half in impls[: len(impls) // 2], impls[len(impls) // 2 :]:
            yield from side_by_side(title, entries, half, shapes, width)


def legend(table: Table, bounds: bool) -> Iterator[str]:
    records = table.records
    if table.timed:
        yield "time: the median."
        if any(record.limit_share for record in records):
            yield "limit: the share of the machine's limit."
        if table.baselines:
            yield f"ratio: the speed-up over {table.baseline_text}."
        if any("time" in section.means(impl) for section in table.sections for impl in table.impls):
            yield "N/M: that mean covers N of M problems."
        if any(record.status == "MISTRUSTED" for record in records):
            yield "weak: MISTRUSTED."
        if any(record.status == "KNOWN" for record in records):
            yield "known: a failure that --known accepts."
        if any(record.failed_or_known and record.median_ms for record in records):
            yield "A failure with a time: a wrong kernel, with no ratio and left out of the means."
        if table.has_failing_baseline:
            yield FAILING_BASELINE
        if any(map(warnings_of, records)):
            yield "?: see the warning below."
    if bounds:
        yield "bound: the worst error over its bound."


def table_lines(table: Table, width: int, verbose: bool = False) -> Iterator[str]:
    bounds = verbose or not table.timed
    shapes = TIMED_SHAPES if table.timed else CHECKED_SHAPES
    for section in table.sections:
        ran = {impl for row in section.rows for impl, cell in row.cells.items() if cell.record.status != "SKIPPED"}
        impls = [impl for impl in table.impls if impl in ran or not ran]
        yield from side_by_side(section.driver, entries_of(table, section, bounds), impls, shapes, width)
    yield from wrap(" ".join(legend(table, bounds)), width)
    warnings = list(table.warnings())
    for warning in warnings if verbose else warnings[:MOST_WARNINGS]:
        yield from wrap(f"warning: {warning}", width)
    if not verbose and len(warnings) > MOST_WARNINGS:
        yield f"{len(warnings) - MOST_WARNINGS} more warnings; -v shows them all"


def count_lines(tally: Tally, width: int) -> Iterator[str]:
    """For a check of too many problems to show each: how many of each status, by driver."""
    rows: dict[str, dict[str, dict[str, str]]] = {}
    for (driver, impl, status), count in tally.cells.items():
        rows.setdefault(printable(f"{driver} {status.lower()}"), {})[impl] = {"status": str(count)}
    impls = list(dict.fromkeys(impl for _, impl, _ in tally.cells))
    return side_by_side("tests", [("", {}), *sorted(rows.items())], impls, CHECKED_SHAPES, width)
