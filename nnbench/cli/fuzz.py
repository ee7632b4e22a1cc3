"""nnbench fuzz"""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import (
    GRAMMAR_CONTEXT,
    check_options,
    jobs_option,
    launcher_option,
    make_settings,
    single_option,
)
from nnbench.cli.reporting import exit_code
from nnbench.job import Job
from nnbench.outcome import Kind
from nnbench.paths import check_not_input, check_writable, user_path
from nnbench.record import Record
from nnbench.report.console import Console
from nnbench.report.text import counted
from nnbench.report.verdict import Verdict
from nnbench.runner.pending import PendingJob
from nnbench.runner.shrink import with_smallest
from nnbench.runner.testing import Testing
from nnbench.script.fuzz import ELEMENTS, random_jobs
from nnbench.script.refusals import Answer, Guide
from nnbench.script.replay import replay_lines, save_failure

SECONDS = 60
# A batch is drawn once all before it have ended, so the problems do not depend on which worker is quicker.
SMALLEST_BATCH = 4
LARGEST_BATCH = 512
BATCH_GROWTH = 8  # a batch is this share of the problems so far: the early ones teach the most


def tested(testing: Testing, jobs: Iterator[Job], guide: Guide, deadline: float) -> Iterator[tuple[Job, Record]]:
    """The guide learns of each batch's refusals before the next is drawn."""

    def pending(batch: dict[int, Job], first: int) -> Iterator[PendingJob]:
        size = min(max(SMALLEST_BATCH, first // BATCH_GROWTH), LARGEST_BATCH)
        for index, job in enumerate(islice(jobs, size), first):
            if index and time.monotonic() > deadline:
                return
            batch[index] = job
            yield testing.pending(index, job)

    done = 0
    while True:
        batch: dict[int, Job] = {}
        answers = []
        for record in testing.run(pending(batch, done)):
            job = batch[record.index]
            assert job.problem
            answers.append(Answer(record.impl, job.problem, record.kind == Kind.UNSUPPORTED))
            yield job, record
        if not batch:
            return
        guide.learn(answers)
        done += len(batch)


@click.command(context_settings=GRAMMAR_CONTEXT, help=SUBCOMMANDS["fuzz"] + " TOKENS are drivers, and options to hold.")
@check_options
@launcher_option
@jobs_option
@single_option(
    "--seconds", type=click.FloatRange(0), metavar="N", help=f"How long to draw; {SECONDS} unless --count is given."
)
@single_option("--count", type=click.IntRange(1), metavar="N", help="How many problems to draw.")
@single_option(
    "--elements", default=ELEMENTS, type=click.IntRange(1), metavar="N", help=f"About the largest tensor ({ELEMENTS})."
)
@single_option(
    "--output", default=Path("fuzz-failures"), type=user_path, metavar="FILE", help="Where failures go (fuzz-failures)."
)
@single_option(
    "--shrink", "to_shrink", default=10, type=click.IntRange(0), metavar="N", help="Shrinks N failures (10)."
)
def command(
    tokens: tuple[str, ...],
    seconds: float | None,
    count: int | None,
    elements: int,
    output: Path,
    to_shrink: int,
    jobs: int | None,
    **options: Any,
) -> int:
    settings = make_settings(**options)
    check_writable(output)
    check_not_input("--output", output, settings.plug_in_files)
    next(random_jobs(tokens, settings.seed, elements))  # bad options are refused before anything starts
    saved: set[str] = set()
    verdict = Verdict()

    with Console("fuzz") as console, ExitStack() as stack:
        testing = Testing(settings, stack, jobs or 1)
        testing.open(warn)
        settings = testing.settings
        offers = [identity.supports for identity in testing.identities.values() if identity.supports is not None]
        guide = Guide([impl.name for impl in settings.impls], settings.seed)
        stream = islice(random_jobs(tokens, settings.seed, elements, offers, guide), count)
        console.show_progress(count and count * len(settings.impls))
        if seconds is None:
            seconds = math.inf if count else SECONDS
        deadline = time.monotonic() + seconds
        for job, record in tested(testing, stream, guide, deadline):
            smallest = record
            try:
                if record.failed and console.tally.statuses["FAILED"] < to_shrink:
                    smallest = testing.smallest(job, record)
            finally:  # an interrupt must not lose the failure
                if record.failed and replay_lines(smallest, settings) not in saved:
                    saved.add(replay_lines(smallest, settings))
                    save_failure(output, smallest, settings)
                verdict.add(record)
                console.add(with_smallest(record, smallest))
    if saved:
        warn(f"added {counted(len(saved), 'distinct failing problem')} to {output}")
    return exit_code(verdict)
