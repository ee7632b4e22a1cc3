"""nnbench from Python."""

import hashlib
import os
import shlex
import sys
import tempfile
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from nnbench.cli import long_forms
from nnbench.cli.options import flags_of, knowing, parse_impl
from nnbench.cli.plan import make_plan
from nnbench.cli.run import DISPLAY_OPTIONS, command
from nnbench.drivers.external import files_in_use
from nnbench.errors import UsageError
from nnbench.job import Job
from nnbench.plugins.pickling import pickled
from nnbench.record import Record
from nnbench.report.causes import Causes
from nnbench.report.console import result_lines
from nnbench.runner.plan import Plan
from nnbench.runner.worker import Worker
from nnbench.script.expand import Script
from nnbench.settings import Impl


@dataclass(frozen=True)
class Case:
    """One problem of a command line, with that line's run options."""

    options: Mapping[str, Any] = field(repr=False)
    job: Job = field(repr=False)
    __name__: str  # pytest takes a parameter's id from this

    def __str__(self) -> str:
        return shlex.join(self.job.repro)


class OneJob(Script):
    """A script that has been read already, so that a test does not pay for its whole batch."""

    def __init__(self, job: Job) -> None:
        super().__init__(run_flags=())
        self.job = job

    def jobs(self) -> list[Job]:
        return [self.job]


Arguments = str | Sequence[str | os.PathLike[str]] | Case
Implementation = str | os.PathLike[str] | ModuleType | Callable[..., Any]
MOST_FAILURES_SHOWN = 10
_local = threading.local()


def surroundings() -> tuple[object, ...]:
    """What a worker takes over from this process when it starts."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return os.getpid(), Path.cwd(), Path.cwd().stat().st_ino, variables, tuple(sys.path)


class KeptWorker:
    """It ends with the thread that holds it."""

    def __init__(self) -> None:
        self.surroundings = surroundings()
        self.worker = Worker()
        weakref.finalize(self, stop_in, os.getpid(), self.worker)


def stop_in(process: int, worker: Worker) -> None:
    """A forked process leaves its parent's worker alone."""
    if os.getpid() == process:
        worker.stop()


def own_worker() -> Worker:
    """One for each thread. It is kept from call to call, as long as a new one would be the same."""
    kept: KeptWorker | None = getattr(_local, "kept", None)
    if kept is None or kept.surroundings != surroundings():
        kept = _local.kept = KeptWorker()
    return kept.worker


@cache
def pickle_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="nnbench-")


def as_impl(source: Implementation) -> Impl:
    if isinstance(source, str | os.PathLike):
        return parse_impl(os.fspath(source))
    name = getattr(source, "__name__", type(source).__name__)
    lone_module = isinstance(source, ModuleType) and name != "__main__" and not source.__package__
    if lone_module and (file := getattr(source, "__file__", None)):
        return parse_impl(f"{name}={file}")
    content = pickled(source)
    path = Path(pickle_folder().name, f"{hashlib.sha256(content).hexdigest()}.pickle")
    path.write_bytes(content)
    return Impl(name, name, path=str(path))


def with_distinct_names(impls: list[Impl]) -> tuple[Impl, ...]:
    """Two functions may both be called concat, and a record has only the name to tell whose it is."""
    seen: Counter[str] = Counter()
    distinct = []
    for impl in impls:
        seen[impl.name] += 1
        distinct.append(impl._replace(name=f"{impl.name}#{seen[impl.name]}") if seen[impl.name] > 1 else impl)
    return tuple(distinct)


def options_of(arguments: Arguments) -> Mapping[str, Any]:
    if isinstance(arguments, Case):
        return arguments.options
    try:
        words = shlex.split(arguments) if isinstance(arguments, str) else [os.fspath(word) for word in arguments]
        return command.make_context("nnbench", list(long_forms(words))).params
    except (ValueError, click.ClickException) as error:
        raise UsageError(str(error)) from None


def plan_of(arguments: Arguments, impl: Implementation | Sequence[Implementation]) -> Plan:
    options = options_of(arguments)
    plan = make_plan(flags_of(command), **{name: options[name] for name in options.keys() - DISPLAY_OPTIONS})
    if isinstance(arguments, Case):
        plan.read_script = partial(OneJob, arguments.job)
    sources = impl if isinstance(impl, Sequence) and not isinstance(impl, str) else [impl]
    if added := tuple(knowing(files_in_use(), plan.settings.allow, as_impl(source)) for source in sources):
        named = plan.settings.impls if options["impl"] else ()
        plan.settings = replace(plan.settings, impls=with_distinct_names([*named, *added]))
    return plan


def records_of(plan: Plan) -> list[Record]:
    with ExitStack() as stack:
        if plan.workers in (None, 1):
            worker = own_worker()
            plan.workers = 1
            plan.kept_worker = worker
            stack.push(lambda failure, *_: worker.stop() if failure and failure is not UsageError else None)
        records = list(plan.start(stack, warnings.warn))
    fixed = Causes(record for record in records if record.is_fixed).fixed_lines()
    if fixed:
        warnings.warn("\n".join(fixed), stacklevel=3)
    return records


def problems(arguments: Arguments) -> list[Case]:
    """Return each problem of a command line as arguments for `run` or `check`. Nothing is run.

    As a parameter of a pytest test, each has its name as the id, or else its options and descriptor.
    """
    plan = plan_of(arguments, ())
    if plan.report_paths:
        raise UsageError("each problem would write over the --report of the one before; use the test runner's report")
    jobs = plan.read_script().jobs()
    chosen = [jobs[index] for index in range(len(jobs))[plan.shard] if index >= plan.skipped]
    if not chosen:
        raise UsageError("the arguments give no problem")
    options = {**options_of(arguments), "shard": "1/1", "start": 0}
    return [Case(options, job, (job.problem and job.problem.name) or " ".join(job.words)) for job in chosen]


def run(arguments: Arguments, impl: Implementation | Sequence[Implementation] = ()) -> list[Record]:
    """Run what the command line `arguments` would, and return the records. Nothing is printed.

    `impl` adds to --impl: a name, a path, a plug-in module, or one function with a plug-in function's signature.
    Raises UsageError where the command would exit with code 2.
    """
    return records_of(plan_of(arguments, impl))


def check(arguments: Arguments, impl: Implementation | Sequence[Implementation] = ()) -> list[Record]:
    """As `run`, but raise an AssertionError that explains the failures where the command would exit with code 1.

    One of `problems` that is only declined skips the test, since it is one of many.
    """
    __tracebackhide__ = True
    plan = plan_of(arguments, impl)
    records = records_of(plan)
    objections = plan.verdict.objections()
    if not objections:
        return records
    if isinstance(arguments, Case) and all(objection.kind == "unchecked" for objection in objections):
        from unittest import SkipTest  # pytest knows it too

        raise SkipTest("; ".join(record.reason for record in records if record.status == "SKIPPED"))
    wrong = [record for record in records if record.fails_run]
    headlines = [f"{len(wrong)} of {len(records)} tests failed"] if wrong else []
    headlines += [objection.text for objection in objections if objection.kind != "failed"]
    shown = wrong or [record for record in records if record.status == "SKIPPED"]
    lines = (line for record in shown[:MOST_FAILURES_SHOWN] for line in result_lines(record, record.index))
    causes = list(Causes(records).lines())
    raise AssertionError("\n".join([*headlines, *causes, *([""] if causes else []), *lines]))
