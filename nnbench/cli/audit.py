"""nnbench audit"""

import json
import sys
from contextlib import ExitStack
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any

import click

from nnbench.audit.run import all_subjects, audit_jobs, source_type
from nnbench.audit.table import AuditTable
from nnbench.cli import SUBCOMMANDS, run, warn
from nnbench.cli.options import GRAMMAR_CONTEXT, flags_of, make_settings
from nnbench.errors import UsageError
from nnbench.paths import check_not_input, user_path
from nnbench.report.files import replacing
from nnbench.runner.executors import local_executors
from nnbench.script.expand import read_script
from nnbench.script.fuzz import ELEMENTS, random_jobs
from nnbench.settings import Settings

HEEDED = ("primitive", "seed", "fill", "mode", "jobs", "allow")  # of the options of a run


@click.command(
    context_settings=GRAMMAR_CONTEXT,
    help=SUBCOMMANDS["audit"] + " TOKENS are those of a run. Its options are accepted, and those below count.",
)
@click.option("--every-pair", is_flag=True, help="Goes on after a fault was caught, and counts the pairs.")
@click.option("--pairs", type=user_path, metavar="FILE", help="Writes each pair that was tried as a JSON line.")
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
    pairs: Path | None,
    fuzz: int | None,
    **options: Any,
) -> int:
    mode = "P" if options["mode"] in ("P", "CP", "F") else "C"
    settings = make_settings(
        "", "", options["fill"], options["primitive"], allow=options["allow"], seed=options["seed"], mode=mode
    )
    if fuzz:
        jobs = list(islice(random_jobs(tokens, settings.seed, ELEMENTS), fuzz))
        every_pair = True
    else:
        script = read_script(tokens, flags_of(context.command))
        jobs = [job for job in script.jobs() if not job.settled]
        if pairs:
            check_not_input("--pairs", pairs, [*script.files, *settings.plug_in_files])
    if not jobs:
        raise UsageError("there is no problem to audit; try nnbench audit --batch=ci")
    table = AuditTable(all_subjects(jobs), every_pair)
    crashed = False
    with ExitStack() as stack:
        log = stack.enter_context(replacing(pairs)) if pairs else None
        results = audit_jobs(jobs, settings, local_executors(options["jobs"] or 1, Settings(), stack), every_pair)
        bar = click.progressbar(results, len(jobs), file=sys.stderr, hidden=not sys.stderr.isatty())
        for job, record, findings in stack.enter_context(bar):
            repro = job.repro_line(None, settings)
            type = source_type(job)
            if record.reason:
                warn(f"{repro} is left out: {record.reason}")
            crashed |= record.failed
            for finding in findings:
                table.add(repro, type, finding)
                if log:
                    verdict = {"failure": finding.failure, "bound_used": finding.bound_used}
                    print(json.dumps({**finding.subject._asdict(), "repro": repro, "type": type, **verdict}), file=log)
    click.echo("\n".join(table.lines()))
    return int(table.failed or crashed or not table.tried)


# A run's command line works as it stands.
for parameter in map(copy, run.command.params):
    if isinstance(parameter, click.Option):
        parameter.hidden = parameter.name not in HEEDED
    if "--help" not in parameter.opts:
        command.params.append(parameter)
