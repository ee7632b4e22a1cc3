"""nnbench report, and the options that say how any run is reported."""

from pathlib import Path

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import report_options
from nnbench.drivers import all_drivers
from nnbench.errors import UsageError, suggestion
from nnbench.paths import is_among
from nnbench.record import Record
from nnbench.report.console import Console
from nnbench.report.files import Reports, check_report_paths
from nnbench.report.known import read_known
from nnbench.report.template import Template
from nnbench.report.verdict import Verdict, read_report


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


def tell_objections(verdict: Verdict) -> None:
    """The summary line tells of failed tests. Any other reason why a run is not green is told here."""
    for objection in verdict.objections():
        if objection.kind != "failed":
            warn(objection.text)


def exit_code(verdict: Verdict) -> int:
    tell_objections(verdict)
    return 1 if verdict.objections() else 0


def merged(runs: tuple[Path, ...], verdict: Verdict) -> list[Record]:
    """In the order of their run."""
    records = [record for run in runs for record in read_report(run, verdict)]
    for number, run in enumerate(runs):
        if is_among(run, runs[:number]):  # records of release 0.1.0 would not show it
            verdict.note_gap(f"{run} is given twice")
    return sorted(records, key=lambda record: record.index)


@click.command(help=SUBCOMMANDS["report"] + " Exits 1 for a cut run, or a shard that is missing or twice there.")
@click.argument("runs", nargs=-1, required=True, type=Path, metavar="RUN.jsonl...")
@report_options
def command(
    runs: tuple[Path, ...],
    report_paths: tuple[Path, ...],
    known_paths: tuple[Path, ...],
    baseline: str | None,
    template: str | None,
    verbose: bool,
) -> int:
    check_report_paths(report_paths)
    lines = make_template(template)
    known = read_known(known_paths, report_paths)
    inputs = [*runs, *(path for path in known_paths if not is_among(path, report_paths))]
    with Reports(report_paths, baseline, inputs=inputs, all_shards=True, warn=warn) as reports:
        verdict = reports.verdict
        records = merged(runs, verdict)
        if known_paths:
            records = list(map(known.judged, records))
        if records:
            check_baseline(baseline, list(dict.fromkeys(record.impl for record in records)))
        for record in records:
            reports.add(record)
    console = Console("report", any(record.median_ms for record in records), verbose, baseline, lines)
    with console:
        for record in records:
            console.add(record)
    for warning in verdict.warnings():
        warn(warning)
    tell_objections(verdict)
    return 0 if verdict.is_whole else 1
