"""The main command: check, time or list problems."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from nnbench import __version__
from nnbench.cli import warn
from nnbench.cli.options import (
    GRAMMAR_CONTEXT,
    check_options,
    flags_of,
    jobs_option,
    launcher_option,
    list_option,
    report_options,
    single_option,
    timing_options,
    use_primitives,
)
from nnbench.paths import user_path
from nnbench.settings import Settings

if TYPE_CHECKING:
    from nnbench.runner.worker import Worker

DISPLAY_OPTIONS = ("template", "verbose", "wants_help")  # the others make the plan


def early_worker(stack: ExitStack) -> "Worker":
    """It starts while this process imports the parser and the reports, which takes about as long."""
    from nnbench.runner.worker import Worker

    worker = stack.enter_context(Worker())
    worker.start()
    return worker


def run(template: str | None, verbose: bool, options: dict[str, Any], worker: "Worker | None") -> int:
    from nnbench.cli.plan import make_plan
    from nnbench.cli.reporting import check_baseline, exit_code, make_template
    from nnbench.report.console import Console

    plan = make_plan(flags_of(command), **options)
    plan.kept_worker = worker
    check_baseline(plan.baseline, [impl.name for impl in plan.settings.impls])
    mode = plan.settings.mode
    console = Console("list" if mode == "L" else "run", mode == "P", verbose, plan.baseline, make_template(template))
    with console, ExitStack() as stack:
        records = plan.start(stack, warn)
        console.show_progress(plan.record_count)
        for record in records:
            console.add(record)
    return exit_code(plan.verdict)


@click.command(context_settings=GRAMMAR_CONTEXT, add_help_option=False)
@single_option(
    "--mode",
    default="C",
    type=click.Choice(["C", "P", "L", "CP", "F", "R", "I", "B"], case_sensitive=False),
    metavar="C|P|L|F|I|R|B",
    help="Check (default); check and time; list; time for 10 ms; only prepare; only run; or only repeat bit for bit.",
)
@check_options
@launcher_option
@report_options
@single_option("--dump", type=user_path, metavar="DIR", help="Saves each test's inputs, outputs and expected values.")
@click.option("--shrink", is_flag=True, help="Reduces each failure to a smallest problem that fails alike.")
@list_option("--fail-on", metavar="skipped,mistrusted", help="These statuses give exit code 1 too.")
@single_option("--min-ratio", type=float, metavar="X", help="A speed-up over the baseline below X gives exit code 1.")
@timing_options(Settings.max_ms_per_prb)
@single_option("--fix-times-per-prb", default=0, type=click.IntRange(0), metavar="N", help="Times exactly N calls.")
@jobs_option
@single_option("--shard", default="1/1", metavar="I/N", help="Runs every Nth problem, from the Ith on.")
@click.option("--resume", is_flag=True, help="Runs only the tests that the .jsonl report has no current record of.")
@single_option("--cluster", metavar="ADDRESS", help="Runs on the workers of this Dask scheduler.")
@single_option("--start", default=0, type=click.IntRange(0), metavar="N", help="Skips the first N problems.")
@click.version_option(__version__, message="nnbench %(version)s")
@click.option("--help", "wants_help", is_flag=True, help="This text, or after a driver, that driver's.")
def command(template: str | None, verbose: bool, wants_help: bool, **options: Any) -> int:
    if wants_help or not options["tokens"]:
        from nnbench.cli.help import help_text

        use_primitives(options["primitive"])
        click.echo(help_text(click.get_current_context(), options["tokens"]), err=not wants_help)
        return 0 if wants_help else 2
    has_one_worker = options["mode"] != "L" and not (options["jobs"] or options["cluster"])
    with ExitStack() as stack:
        return run(template, verbose, options, early_worker(stack) if has_one_worker else None)
