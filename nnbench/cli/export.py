"""nnbench export"""

import shlex
from pathlib import Path

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import GRAMMAR_CONTEXT, data_options, flags_of, make_settings
from nnbench.errors import UsageError, refusing_os_errors
from nnbench.job import Job
from nnbench.paths import user_path
from nnbench.report.text import counted
from nnbench.script.expand import parse_jobs

BATCH = "batch"


def exportable(jobs: list[Job]) -> dict[int, Job]:
    """By their places in the run."""
    chosen = {}
    for index, job in enumerate(jobs):
        if not job.settled:
            chosen[index] = job
            continue
        status, reason = job.settled
        if status not in ("PASSED", "SKIPPED"):
            raise UsageError(f"{shlex.join(job.repro)}: {reason}")
        warn(f"leaving out {shlex.join(job.repro)}: {reason}")
    if not chosen:
        raise UsageError("there is no problem to export; name a driver and its problems, or a --batch")
    return chosen


def make_empty_folder(folder: Path) -> None:
    """One that has files may hold a device's outputs, which must be neither replaced nor mixed with new inputs."""
    with refusing_os_errors("write to", folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise OSError("it is not empty; name a new folder")


@click.command(context_settings=GRAMMAR_CONTEXT, help=SUBCOMMANDS["export"] + " TOKENS are the problems.")
@click.argument("folder", type=user_path, metavar="DIR")
@data_options
@click.argument("tokens", nargs=-1, type=click.UNPROCESSED)
def command(folder: Path, tokens: tuple[str, ...], primitive: str, seed: int, fill: str) -> int:
    from nnbench.harness.export import export_problem

    if str(folder).startswith("-"):
        raise UsageError(f"{folder}: expected the folder first, as in nnbench export DIR --lrn")
    settings = make_settings("", "", fill, primitive, seed=seed)
    jobs = exportable(parse_jobs(tokens, flags_of(command)))
    make_empty_folder(folder)
    lines = []
    file_count = 0
    for index, job in jobs.items():
        assert job.problem
        try:
            name, runs = export_problem(
                folder, f"{index}-{job.driver}", job.problem.replace(), job.load, job.settings_for(settings)
            )
        except MemoryError:
            raise UsageError(f"{shlex.join(job.repro)}: not enough memory for its data") from None
        lines.append(f"--load={name}\n")
        file_count += runs
    with refusing_os_errors("write to", folder):  # it comes last, so an export that was cut short cannot be judged
        (folder / BATCH).write_text("".join(lines))
    written = f"{counted(file_count, '.npz file')} for {counted(len(jobs), 'problem')}"
    click.echo(f"wrote {written}. Add your kernel's outputs to each, then run:")
    primitive_words = [f"--primitive={primitive}"] if primitive else []
    click.echo(shlex.join(["nnbench", *primitive_words, "--impl=file", f"--batch={folder / BATCH}"]))
    return 0
