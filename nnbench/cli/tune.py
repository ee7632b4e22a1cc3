"""nnbench tune"""

from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import GRAMMAR_CONTEXT, check_options, flags_of, make_settings, timing_options
from nnbench.errors import UsageError
from nnbench.job import Job
from nnbench.outcome import Kind, Outcome
from nnbench.runner.testing import Testing
from nnbench.runner.worker import Worker
from nnbench.script.expand import parse_jobs
from nnbench.tune.race import Race, Setting
from nnbench.tune.search import Tuned, race_in, save_in, search

BUDGET_MS = 50.0


def spell(setting: Setting) -> str:
    return " ".join("{}.{}={}".format(*change) for change in setting)


def summary(tuned: Tuned) -> str:
    race = tuned.race
    if not race.outcome.passed:
        return f"{'FAILED' if race.outcome.failed else 'SKIPPED'} ({race.outcome.reason})"
    if not tuned.winner:
        return f"{1e3 * race.seconds:.3g} ms; none of {tuned.tried} candidates is faster"
    times = f"{1e3 * race.best_seconds:.3g} -> {1e3 * race.seconds:.3g} ms ({race.speedup:.2f}x)"
    return f"{times} with {spell(tuned.winner)}, of {tuned.tried} candidates"


def without_search(job: Job) -> Tuned | None:
    """For a problem on which the parser has the verdict."""
    if not job.settled:
        return None
    status, reason = job.settled
    return Tuned(Race(Outcome(Kind.UNSUPPORTED if status in ("SKIPPED", "PASSED") else Kind.INVALID, message=reason)))


@click.command(context_settings=GRAMMAR_CONTEXT, help=SUBCOMMANDS["tune"] + " TOKENS are problems, as in a run.")
@check_options
@click.option("--mode", hidden=True, expose_value=False)
@timing_options(BUDGET_MS)
@click.option("--verbose", is_flag=True, help="Shows every candidate.")
def command(tokens: tuple[str, ...], impl: str, verbose: bool, **options: Any) -> int:
    if impl and "opencl" not in impl.lower().split(","):
        raise UsageError(f"--impl={impl}: only opencl has knobs to tune")
    if not tokens:
        raise UsageError("tune needs problems, as in: nnbench tune --lrn mb32ic96ih55")
    settings = make_settings("opencl", mode="P", **options)
    jobs = parse_jobs(tokens, flags_of(command))
    results = []
    table = ""

    def tell(candidate: Setting, race: Race) -> None:
        if race.outcome.failed:
            warn(f"{spell(candidate)} fails the check, and is left out: {race.outcome.reason}")
        elif verbose:
            click.echo(f"  {spell(candidate)}: {race.outcome.reason or f'{race.speedup:.2f}x'}")

    with Worker() as worker, ExitStack() as stack:
        worker.environment["NNBENCH_TUNING_CREATE"] = "1"  # the table need not exist yet
        Testing(settings, stack, kept_worker=worker).open(warn)
        for job in jobs:
            click.echo(" ".join(job.words))
            own_settings = job.settings_for(settings)
            tuned = without_search(job) or search(partial(race_in, worker, job, own_settings), tell)
            if tuned.winner:
                table = save_in(worker, job, own_settings, tuned.winner)
            click.echo(f"  {summary(tuned)}")
            results.append(tuned)
    improved = sum(bool(tuned.winner) for tuned in results)
    click.echo(f"improved {improved} of {len(jobs)} problems" + (f"; saved in {table}" if table else ""))
    outcomes = [tuned.race.outcome for tuned in results]
    return int(any(outcome.failed for outcome in outcomes) or not any(outcome.passed for outcome in outcomes))
