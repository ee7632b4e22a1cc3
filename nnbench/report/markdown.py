"""Markdown: the table, for a pull request or a CI summary."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import IO

from nnbench.record import Record
from nnbench.report.causes import Causes
from nnbench.report.summary import Summary
from nnbench.report.table import FAILING_BASELINE, Cell, Section, Table
from nnbench.report.tally import Tally
from nnbench.report.text import printable, printable_lines


def escape(text: str) -> str:
    """Also what GitHub would turn into a link, a mention or a formula."""
    return re.sub(r"[\\`*_\[\]|~#$@!]|:(?=/)|(?<=www)\.", r"\\\g<0>", html.escape(printable(text), quote=False))


def show_figures(figures: dict[str, str], unit: str) -> list[str]:
    forms = {"time": "{}", "rate": f"{{}} {unit}", "limit": "{} of limit", "ratio": "**{}**"}
    return [form.format(escape(figures[name])) for name, form in forms.items() if name in figures]


def show_cell(cell: Cell | None, unit: str) -> str:
    return ", ".join([escape(cell.record.status), *show_figures(cell.figures, unit)]) if cell else ""


def section_lines(section: Section, impls: list[str]) -> Iterator[str]:
    rows = [["problem", *map(escape, impls)], ["---"] * (1 + len(impls))]
    rows += [[escape(row.label), *(show_cell(row.cells.get(i), section.unit) for i in impls)] for row in section.rows]
    if any(means := [", ".join(show_figures(section.means(impl), section.unit)) for impl in impls]):
        rows.append(["**geometric mean**", *means])
    yield f"\n## {escape(section.driver)}\n"
    yield from (f"| {' | '.join(row)} |" for row in rows)


def bullets(title: str, items: Iterable[str]) -> list[str]:
    lines = [f"- {escape(item)}" for item in items]
    return [f"\n## {title}\n", *lines] if lines else []


def failure_lines(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        yield f"\n{escape(f'{record.status} on {record.impl}: {record.remark}')}\n"
        details = [printable(f"nnbench {record.repro}"), *printable_lines(record.detail)]
        yield f"<pre>{html.escape(chr(10).join(details), quote=False)}</pre>"


def cause_lines(causes: Causes, records: Iterable[Record]) -> Iterator[str]:
    """Each group's own tests are folded away."""
    members = causes.members(records)
    if members:
        yield "\n## Failures"
    for impl in causes.by_impl:
        yield f"\n### {escape(causes.heading(impl))}"
        for group in causes.groups(impl):
            yield f"\n**{escape(group.title)}**\n"
            yield from (f"- {escape(name)}: {escape(text)}" for name, text in group.facts())
            yield "\n<details><summary>Each test</summary>"
            yield from failure_lines(members.get((impl, group.cause), []))
            yield "\n</details>"
        if causes.remedy(impl):
            yield f"\n{escape(causes.remedy(impl))}"
    if causes.common_remedy:
        yield f"\n{escape(causes.common_remedy)}"


def write(records: Iterable[Record], stream: IO[str], summary: Summary) -> None:
    table = Table(list(records), summary.baseline)
    tally = Tally(table.records)
    lines = ["# nnbench report\n", f"`{tally.summary()}`"]
    lines += bullets("The run FAILED", (objection.text for objection in summary.objections))
    if table.timed and table.baselines:
        lines.append(f"\nTimes are medians. The bold figure is the speed-up over {escape(table.baseline_text)}.")
    if table.has_failing_baseline:
        lines.append(escape(FAILING_BASELINE))
    lines += cause_lines(summary.causes, table.records)
    gated = [record for record in table.records if record.fails_run and not record.failed]
    if gated:
        lines += ["\n## Failed by --fail-on", *failure_lines(gated)]
    lines += bullets("Known failures that now pass", (f"nnbench {r.repro}" for r in table.records if r.is_fixed))
    lines += bullets("Allowances", summary.causes.in_force.lines())
    for section in table.sections:
        lines += section_lines(section, table.impls)
    lines += bullets("Skipped", (f"{count}: {reason}" for reason, count in tally.skip_reasons()))
    lines += bullets("Warnings", table.warnings()) + bullets("Devices", table.devices())
    stream.write("\n".join(lines) + "\n")
