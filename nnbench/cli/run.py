"""The main command: check, time or list problems."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from nnbench import __version__
from nnbench.cli.help import help_text
from nnbench.cli.options import GRAMMAR_CONTEXT, check_options, flags_of, make_settings, parse_names, warn
from nnbench.errors import UsageError
from nnbench.job import Job
from nnbench.record import FAILURES, Record
from nnbench.report.console import Console
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings

FAST_BUDGET_MS = 10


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


def start_run(jobs: list[tuple[int, Job]], settings: Settings, stack: ExitStack) -> tuple[int, Iterator[Record]]:
    """How many records will come, and the records. What can stop a run from starting has happened on return."""
    if settings.mode == "L":
        return len(jobs), (job.record(index, None, settings, status="LISTED") for index, job in jobs)
    from nnbench.runner.run import run_jobs, usable
    from nnbench.runner.worker import Worker

    if settings.dump:
        try:
            Path(settings.dump).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"--dump={settings.dump}: {error.strerror}") from None
    worker = Worker()
    stack.callback(worker.stop)
    settings = usable(worker, settings, warn)
    return len(jobs) * len(settings.impls), run_jobs(jobs, settings, worker)


@click.command(context_settings=GRAMMAR_CONTEXT, add_help_option=False)
@click.option(
    "--mode",
    default="C",
    type=click.Choice(["C", "P", "L", "CP", "F"], False),
    metavar="C|P|L|F",
    help="Check (default); check, time and check again; list; or time for 10 ms.",
)
@check_options
@click.option("--dump", metavar="DIR", help="Saves each test's inputs, outputs and expected values as .npz.")
@click.option("--fail-on", default="", metavar="skipped,mistrusted", help="These statuses give exit code 1 too.")
@click.option(
    "--max-ms-per-prb",
    default=Settings.max_ms_per_prb,
    type=click.FloatRange(1, 60000, clamp=True),
    metavar="MS",
    help="The most time spent timing one test.",
    show_default=True,
)
@click.option("--fix-times-per-prb", default=0, type=click.IntRange(0), metavar="N", help="Times exactly N calls.")
@click.option(
    "--cold-cache", default="none", metavar="none|wei|all", help="What is out of the caches at each timed call."
)
@click.option("--start", default=0, type=click.IntRange(0), metavar="N", help="Skips the first N problems.")
@click.option(
    "--verbose",
    default=0,
    type=int,
    is_flag=False,
    flag_value=1,
    metavar="N",
    help="Also -v or -vN. Shows how much of its bound each test used.",
)
@click.version_option(__version__, message="nnbench %(version)s")
@click.option("--help", "wants_help", is_flag=True, help="This text, or after a driver, that driver's.")
@click.pass_context
def command(
    context: click.Context,
    /,
    tokens: tuple[str, ...],
    mode: str,
    fail_on: str,
    cold_cache: str,
    start: int,
    verbose: int,
    wants_help: bool,
    **options: Any,
) -> int:
    if wants_help or "-h" in tokens or not tokens:
        click.echo(help_text(context, tokens), err=not (wants_help or tokens))
        return 0 if wants_help or tokens else 2
    levels = {token: int(token[2:] or 1) for token in tokens if re.fullmatch("-v[0-9]{0,3}", token)}
    if mode == "F":
        options["max_ms_per_prb"] = FAST_BUDGET_MS
    settings = make_settings(
        mode=mode if mode in ("C", "L") else "P", cold_cache=parse_cold_cache(cold_cache), **options
    )
    gates = parse_names("--fail-on", fail_on, ("skipped", "mistrusted"))
    jobs = parse_jobs((token for token in tokens if token not in levels), flags_of(context.command))
    jobs[:start] = [replace(job, settled=("SKIPPED", "before --start")) for job in jobs[:start]]

    statuses: Counter[str] = Counter()
    with ExitStack() as stack:
        total, records = start_run(list(enumerate(jobs)), settings, stack)
        console = Console(total, timed=settings.mode == "P", verbose=max([verbose, *levels.values()]))
        stack.callback(console.close)
        for record in records:
            statuses[record.status] += 1
            console.add(record)
    return exit_code(statuses, gates)
