"""nnbench tune"""

from typing import Any

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import GRAMMAR_CONTEXT, check_options, flags_of, make_settings, timing_options
from nnbench.errors import UsageError
from nnbench.runner.lanes import LocalLane
from nnbench.runner.run import usable
from nnbench.runner.tuning import Outcome, tune
from nnbench.runner.worker import Worker
from nnbench.script.expand import parse_jobs
from nnbench.tuning import Change, Race

BUDGET_MS = 50.0


def spell(change: Change) -> str:
    return "{}.{}={}".format(*change)


def summary(outcome: Outcome) -> str:
    race = outcome.race
    if race.refusal:
        return f"{'FAILED' if race.wrong else 'SKIPPED'} ({race.refusal})"
    if not outcome.winner:
        return f"{1e3 * race.seconds:.3g} ms; none of {outcome.tried} candidates is faster"
    times = f"{1e3 * race.best_seconds:.3g} -> {1e3 * race.seconds:.3g} ms ({race.best_seconds / race.seconds:.2f}x)"
    return f"{times} with {' '.join(map(spell, outcome.winner))}, of {outcome.tried} candidates"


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
    jobs, outcomes = parse_jobs(tokens, flags_of(command)), []

    def tell(change: Change, race: Race) -> None:
        if race.wrong:
            warn(f"{spell(change)} fails the check, and is left out: {race.refusal}")
        elif verbose:
            click.echo(f"  {spell(change)}: {race.refusal or f'{race.best_seconds / race.seconds:.2f}x'}")

    with Worker() as worker:
        usable(LocalLane(worker), settings, warn)
        for job in jobs:
            click.echo(" ".join(job.words))
            refused = job.settled and Race(refusal=job.settled[1], wrong=job.settled[0] != "SKIPPED")
            outcomes.append(Outcome(refused) if refused else tune(job, settings, worker, tell))
            click.echo(f"  {summary(outcomes[-1])}")
    tables = [outcome.table for outcome in outcomes if outcome.table]
    click.echo(f"improved {len(tables)} of {len(jobs)} problems" + (f"; saved in {tables[0]}" if tables else ""))
    races = [outcome.race for outcome in outcomes]
    return int(any(race.wrong for race in races) or all(race.refusal for race in races))
