"""nnbench report"""

from pathlib import Path

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import report_options
from nnbench.cli.reporting import check_baseline, make_template, tell_objections
from nnbench.paths import is_among
from nnbench.record import Record
from nnbench.report.console import Console
from nnbench.report.files import Reports, check_report_paths
from nnbench.report.known import read_known
from nnbench.report.verdict import Verdict, read_report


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
