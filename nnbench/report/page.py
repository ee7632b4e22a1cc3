"""One HTML page that needs no other file."""

import math
from collections.abc import Iterable
from typing import IO

import jinja2

from nnbench.outcome import BEYOND_ANY_BOUND
from nnbench.record import Record
from nnbench.report.plots import plots
from nnbench.report.summary import Summary
from nnbench.report.table import FAILING_BASELINE, Table
from nnbench.report.tally import Tally
from nnbench.report.text import label, printable, printable_lines

BAR_MARGIN = 1.18  # room at the end of the longest bar for its figure


def write(records: Iterable[Record], stream: IO[str], summary: Summary) -> None:
    table = Table(list(records), summary.baseline)
    cells = (cell for section in table.sections for row in section.rows for cell in row.cells.values())
    octaves = [math.log2(cell.speedup) for cell in cells if cell.speedup]
    reach = max([1.0, *map(abs, octaves)]) * BAR_MARGIN
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nnbench.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"label": label, "lines": printable_lines}
    page = environment.get_template("page.html").generate(
        table=table,
        objections=summary.objections,
        causes=summary.causes,
        members=summary.causes.members(table.records),
        failing_baseline=FAILING_BASELINE,
        beyond_any_bound=BEYOND_ANY_BOUND,
        tally=Tally(table.records),
        plots=plots(table.records),
        has_bars=bool(octaves),
        bar_length=lambda speedup: round(50 * math.log2(speedup) / reach, 2),  # in percent, from the middle
    )
    stream.writelines(page)
