"""nnbench report, and the options that say how any run is reported."""

from contextlib import closing
from pathlib import Path

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import stacked
from nnbench.drivers import all_drivers
from nnbench.errors import UsageError, suggestion
from nnbench.paths import user_path
from nnbench.record import Record
from nnbench.report.console import Console
from nnbench.report.files import Reports, check_report_paths
from nnbench.report.jsonl import read_records
from nnbench.report.template import Template

FORMATS_HELP = "Repeatable. By suffix: .jsonl, .csv, .xml (JUnit), .md or .html."
report_options = stacked(
    click.option("--report", "report_paths", multiple=True, type=user_path, metavar="FILE", help=FORMATS_HELP),
    click.option("--baseline", metavar="IMPL", help="Speed-ups are over this one. Default: the fastest peer."),
    click.option("--perf-template", "template", metavar="def|csv|TEXT", help="benchdnn's lines, for the table."),
    click.option("--verbose", is_flag=True, help="Also -v or -vN. Shows the share of its bound that each test used."),
)


def check_baseline(baseline: str | None, impls: list[str]) -> None:
    if baseline and baseline not in impls:
        raise UsageError(f"--baseline={baseline}: expected one of {', '.join(impls)}{suggestion(baseline, impls)}")


def make_template(text: str | None) -> Template | None:
    """It is given the options' defaults, since a record names only those that were changed."""
    if not text:
        return None
    defaults = {
        name: {option.flag[2:]: option.kind.show(option.default) for option in driver.options if option.default}
        for name, driver in all_drivers().items()
    }
    return Template(text, defaults)


@click.command(help=SUBCOMMANDS["report"])
@click.argument("runs", nargs=-1, required=True, type=Path, metavar="RUN.jsonl...")
@report_options
def command(
    runs: tuple[Path, ...], report_paths: tuple[Path, ...], baseline: str | None, template: str | None, verbose: bool
) -> int:
    check_report_paths(report_paths)
    records: list[Record] = []
    for run in runs:
        if not (found := read_records(run)):
            warn(f"{run} holds no records")
        records += found
    records.sort(key=lambda record: record.index)
    for path in report_paths:
        if path.exists() and any(map(path.samefile, runs)):
            raise UsageError(f"--report={path}: that is one of the files to read; name a new one")
    check_baseline(baseline, list(dict.fromkeys(record.impl for record in records)))
    console = Console("report", any(record.median_ms for record in records), verbose, baseline, make_template(template))
    with closing(Reports(report_paths, baseline)) as reports:
        for record in records:
            reports.add(record)
    with console:
        for record in records:
            console.add(record)
    return 0
