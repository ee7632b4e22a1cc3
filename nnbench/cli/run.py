"""The main command: check, time or list problems."""

import re
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from nnbench import __version__
from nnbench.cli.options import GRAMMAR_CONTEXT, check_options, flags_of, jobs_option, make_settings, parse_names, warn
from nnbench.cli.plan import Plan, parse_shard
from nnbench.cli.report import check_baseline, option_defaults, report_options
from nnbench.errors import UsageError
from nnbench.record import FAILURES
from nnbench.report.console import Console
from nnbench.report.files import check_report_paths, is_jsonl, open_reports, read_records
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings

FAST_BUDGET_MS = 10
VERBOSITY = re.compile("-v[0-9]{0,3}")
DISPLAY_OPTIONS = ("baseline", "template", "verbose", "fail_on", "wants_help")


def parse_cold_cache(text: str) -> str:
    found = re.fullmatch(r"(none|wei|all)?(\+tlb(:[0-9.]+[mg])?)?", text.lower())
    if not found:
        raise UsageError(f"--cold-cache={text}: expected none, wei or all")
    return found[1] or "none"


def exit_code(statuses: Counter[str], fail_on: tuple[str, ...]) -> int:
    if any(statuses[status] for status in (*FAILURES, *map(str.upper, fail_on))):
        return 1
    if statuses.total() == statuses["SKIPPED"]:
        warn("nothing was checked")
        return 1
    return 0


def make_plan(
    tokens: tuple[str, ...],
    mode: str,
    cold_cache: str,
    start: int,
    shard: str,
    jobs: int,
    cluster: str | None,
    shrink: bool,
    resume: bool,
    report_paths: tuple[Path, ...],
    **options: Any,
) -> Plan:
    if mode == "F":
        options["max_ms_per_prb"] = FAST_BUDGET_MS
    mode = mode if mode in ("C", "L") else "P"
    settings, part = make_settings(mode=mode, cold_cache=parse_cold_cache(cold_cache), **options), parse_shard(shard)
    check_report_paths(report_paths)
    logs = list(filter(is_jsonl, report_paths))
    if resume and not logs:
        raise UsageError("--resume needs the --report=FILE.jsonl of the run to go on with")
    found = parse_jobs((token for token in tokens if not VERBOSITY.fullmatch(token)), flags_of(command))
    found[:start] = [replace(job, settled=("SKIPPED", "before --start")) for job in found[:start]]
    earlier = next((read_records(log) for log in logs if resume and log.is_file()), [])
    return Plan(found, settings, range(len(found))[part], jobs, cluster, shrink, earlier)


@click.command(context_settings=GRAMMAR_CONTEXT, add_help_option=False)
@click.option(
    "--mode",
    default="C",
    type=click.Choice(["C", "P", "L", "CP", "F"], case_sensitive=False),
    metavar="C|P|L|F",
    help="Check (default); check, time and check again; list; or time for 10 ms.",
)
@check_options
@report_options
@click.option("--dump", metavar="DIR", help="Saves each test's inputs, outputs and expected values as .npz.")
@click.option("--shrink", is_flag=True, help="Reduces each failure to a smallest problem that fails alike.")
@click.option("--fail-on", default="", metavar="skipped,mistrusted", help="These statuses give exit code 1 too.")
@click.option(
    "--max-ms-per-prb",
    default=Settings.max_ms_per_prb,
    type=click.FloatRange(1, 60000, clamp=True),
    metavar="MS",
    help=f"The most time spent timing one test ({Settings.max_ms_per_prb:g}).",
)
@click.option("--fix-times-per-prb", default=0, type=click.IntRange(0), metavar="N", help="Times exactly N calls.")
@click.option("--cold-cache", default="none", metavar="none|wei|all", help="What is uncached at each timed call.")
@jobs_option
@click.option("--shard", default="1/1", metavar="I/N", help="Runs every Nth problem, from the Ith on.")
@click.option("--resume", is_flag=True, help="Runs only the tests that the .jsonl report lacks.")
@click.option("--cluster", metavar="ADDRESS", help="Runs on the workers of this Dask scheduler.")
@click.option("--start", default=0, type=click.IntRange(0), metavar="N", help="Skips the first N problems.")
@click.option("--verbose", default=0, metavar="N", help="Also -v or -vN. Shows how much of its bound each test used.")
@click.version_option(__version__, message="nnbench %(version)s")
@click.option("--help", "wants_help", is_flag=True, help="This text, or after a driver, that driver's.")
def command(
    baseline: str | None, template: str | None, verbose: int, fail_on: str, wants_help: bool, **options: Any
) -> int:
    tokens = options["tokens"]
    if wants_help or "-h" in tokens or not tokens:
        from nnbench.cli.help import help_text

        click.echo(help_text(click.get_current_context(), tokens), err=not (wants_help or tokens))
        return 0 if wants_help or tokens else 2
    verbose = max([verbose, *(int(token[2:] or 1) for token in tokens if VERBOSITY.fullmatch(token))])
    gates, plan = parse_names("--fail-on", fail_on, ("skipped", "mistrusted")), make_plan(**options)
    check_baseline(baseline, [impl.name for impl in plan.settings.impls])
    with ExitStack() as stack:
        records = plan.start(stack, warn)
        console = Console(
            plan.record_count,
            plan.settings.mode == "P",
            verbose,
            baseline=baseline,
            template=template,
            defaults=option_defaults() if template else None,
            listing=plan.settings.mode == "L",
        )
        stack.callback(console.close)
        reports = stack.enter_context(closing(open_reports(options["report_paths"], options["resume"], baseline)))
        for record in records:
            if plan.is_new(record):
                reports.add(record)
            console.add(record)
    return exit_code(console.tally.statuses, gates)
