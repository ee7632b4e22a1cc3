"""nnbench report, and the options that say how any run is reported."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from nnbench.cli import SUBCOMMANDS
from nnbench.cli.options import warn
from nnbench.drivers import all_drivers
from nnbench.errors import UsageError, suggestion
from nnbench.record import Record
from nnbench.report.console import Console
from nnbench.report.files import check_report_paths, open_reports, read_records
from nnbench.report.template import Defaults


def report_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `report_paths`, `baseline` and `template`."""
    formats = "Repeatable. By suffix: .jsonl, .csv, .xml (JUnit), .md or .html."
    decorators = [
        click.option("--report", "report_paths", multiple=True, type=Path, metavar="FILE", help=formats),
        click.option("--baseline", metavar="IMPL", help="Speed-ups are over this one. Default: the fastest peer."),
        click.option("--perf-template", "template", metavar="def|csv|TEXT", help="benchdnn's lines, for the table."),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def check_baseline(baseline: str | None, impls: list[str]) -> None:
    if baseline and baseline not in impls:
        raise UsageError(f"--baseline={baseline}: expected one of {', '.join(impls)}{suggestion(baseline, impls)}")


def option_defaults() -> Defaults:
    """For --perf-template, since a record names only the options that were changed."""
    return {
        name: {option.flag[2:]: option.kind.show(option.default) for option in driver.options if option.default}
        for name, driver in all_drivers().items()
    }


@click.command(help=SUBCOMMANDS["report"])
@click.argument("runs", nargs=-1, required=True, type=Path, metavar="RUN.jsonl...")
@report_options
@click.option("-v", "--verbose", is_flag=True, help="Shows how much of its bound each test used, and every warning.")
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
    timed = any(record.median_ms for record in records)
    console = Console(
        0, timed, verbose, baseline=baseline, template=template, defaults=option_defaults(), finished=True
    )
    with closing(open_reports(report_paths, baseline=baseline)) as reports:
        for record in records:
            reports.add(record)
    with closing(console):
        for record in records:
            console.add(record)
    return 0
