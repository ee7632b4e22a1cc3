"""nnbench audit"""

import json
import sys
from contextlib import ExitStack
from copy import copy
from itertools import islice
from typing import IO, Any

import click

from nnbench.cli import SUBCOMMANDS, run
from nnbench.cli.options import GRAMMAR_CONTEXT, flags_of, make_settings
from nnbench.errors import UsageError
from nnbench.report.audit import AuditTable
from nnbench.runner.audit import all_subjects, audit_jobs, source_type
from nnbench.runner.worker import Worker
from nnbench.script.expand import parse_jobs
from nnbench.script.fuzz import ELEMENTS, random_jobs

SHARED = ("impl", "engine", "seed", "fill", "timeout")  # those that make settings
HEEDED = ("seed", "fill", "mode", "jobs")


@click.command(
    context_settings=GRAMMAR_CONTEXT,
    help=SUBCOMMANDS["audit"] + " TOKENS are those of a run. Its options are accepted, and those below count.",
)
@click.option("--every-pair", is_flag=True, help="Goes on after a fault was caught, and counts the pairs.")
@click.option("--pairs", type=click.File("w"), metavar="FILE", help="Writes each pair that was tried as a JSON line.")
@click.option(
    "--fuzz",
    type=click.IntRange(1),
    metavar="N",
    help="Audits N random problems, with every pair. TOKENS are then those of fuzz.",
)
@click.pass_context
def command(
    context: click.Context,
    /,
    tokens: tuple[str, ...],
    every_pair: bool,
    pairs: IO[str] | None,
    fuzz: int | None,
    **options: Any,
) -> int:
    settings = make_settings(
        **{key: options[key] for key in SHARED}, mode="C" if options["mode"] in ("C", "L") else "P"
    )
    if fuzz:
        jobs, every_pair = list(islice(random_jobs(tokens, settings.seed, ELEMENTS), fuzz)), True
    else:
        jobs = [job for job in parse_jobs(tokens, flags_of(context.command)) if not job.settled]
    if not jobs:
        raise UsageError("there is no problem to audit; try nnbench audit --batch=ci")
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(options["jobs"])) for _ in range(options["jobs"])]
        table = AuditTable(all_subjects(jobs, workers[0]), every_pair)
        results = audit_jobs(jobs, settings, workers, every_pair)
        bar = click.progressbar(results, len(jobs), file=sys.stderr, hidden=not sys.stderr.isatty())
        for job, findings in stack.enter_context(bar):
            repro, type = job.repro_line(None, settings), source_type(job)
            for finding in findings:
                table.add(repro, type, finding)
                if pairs:
                    fields = {
                        "repro": repro,
                        "type": type,
                        "failure": finding.failure,
                        "bound_used": finding.bound_used,
                    }
                    print(json.dumps(finding.subject._asdict() | fields), file=pairs)
    click.echo("\n".join(table.lines()))
    return int(table.failed)


# A run's command line works as it stands.
for parameter in map(copy, run.command.params):
    if isinstance(parameter, click.Option):
        parameter.hidden = parameter.name not in HEEDED
    if "--help" not in parameter.opts:
        command.params.append(parameter)
