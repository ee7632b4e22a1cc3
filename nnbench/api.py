"""nnbench from Python."""

import atexit
import hashlib
import inspect
import os
import shlex
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import click
import cloudpickle

from nnbench.cli import run as cli
from nnbench.cli.options import parse_impl, parse_names
from nnbench.errors import UsageError
from nnbench.record import Record
from nnbench.report.console import result_lines
from nnbench.report.files import open_reports
from nnbench.runner.lanes import LocalLane
from nnbench.runner.worker import Worker
from nnbench.settings import Impl

Arguments = str | Sequence[str | os.PathLike[str]]
Implementation = str | os.PathLike[str] | ModuleType | Callable[..., Any]
MOST_FAILURES_SHOWN = 10
_local = threading.local()


def own_worker() -> Worker:
    """One for each thread, kept from call to call."""
    if getattr(_local, "process", None) != os.getpid():
        _local.process, _local.worker = os.getpid(), Worker()
        atexit.register(_local.worker.stop)
    return _local.worker  # type: ignore[no-any-return]


@cache
def pickle_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="nnbench-")


def pickled(source: ModuleType | Callable[..., Any]) -> bytes:
    """As it is now, since a test or a notebook may have changed what an import would give."""
    home = source if isinstance(source, ModuleType) else inspect.getmodule(source)
    with ExitStack() as stack:
        if home and home.__name__ in sys.modules and home.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(home)
            stack.callback(cloudpickle.unregister_pickle_by_value, home)
        try:
            return cloudpickle.dumps((sys.path, cloudpickle.dumps(source)))  # type: ignore[no-any-return]
        except Exception as error:
            remedy = "create such objects inside the function, or pass the module or file that holds it"
            raise UsageError(f"{source!r} cannot be sent to the worker process ({error}); {remedy}") from None


def as_impl(source: Implementation) -> Impl:
    if (
        isinstance(source, ModuleType)
        and getattr(source, "__file__", None)
        and source.__name__ != "__main__"
        and not source.__package__
    ):
        return parse_impl(f"{source.__name__}={source.__file__}")
    if isinstance(source, str | os.PathLike):
        return parse_impl(os.fspath(source))
    in_package = isinstance(source, ModuleType) and source.__package__
    content = cloudpickle.dumps((sys.path, cloudpickle.dumps(source))) if in_package else pickled(source)
    path = Path(pickle_folder().name, f"{hashlib.sha256(content).hexdigest()}.pickle")
    path.write_bytes(content)
    name = getattr(source, "__name__", type(source).__name__)
    return Impl(name, name, path=str(path))


def parse(arguments: Arguments) -> dict[str, Any]:
    try:
        words = shlex.split(arguments) if isinstance(arguments, str) else [os.fspath(word) for word in arguments]
        return cli.command.make_context("nnbench", words).params
    except (ValueError, click.ClickException) as error:
        raise UsageError(str(error)) from None


def run(arguments: Arguments, impl: Implementation | Sequence[Implementation] = ()) -> list[Record]:
    """Run what the command line `arguments` would, and return the records. Nothing is printed.

    `impl` adds to --impl: a name, a path, a plug-in module, or one function with a plug-in function's signature.
    Raises UsageError where the command would exit with code 2.
    """
    options = parse(arguments)
    plan = cli.make_plan(**{name: value for name, value in options.items() if name not in cli.DISPLAY_OPTIONS})
    sources = impl if isinstance(impl, Sequence) and not isinstance(impl, str) else [impl]
    if added := tuple(map(as_impl, sources)):
        plan.settings = replace(plan.settings, impls=plan.settings.impls * bool(options["impl"]) + added)
    records = []
    with ExitStack() as stack:
        if plan.workers == 1:
            plan.lanes = [LocalLane(worker := own_worker())]
            stack.push(lambda failure, *_: worker.stop() if failure and failure is not UsageError else None)
        stream = plan.start(stack, lambda message: warnings.warn(message, stacklevel=5))
        reports = stack.enter_context(closing(open_reports(options["report_paths"], options["resume"])))
        for record in stream:
            records.append(record)
            if plan.is_new(record):
                reports.add(record)
    return records


def check(arguments: Arguments, impl: Implementation | Sequence[Implementation] = ()) -> list[Record]:
    """As `run`, but raise an AssertionError that explains the failures where the command would exit with code 1."""
    __tracebackhide__ = True
    records = run(arguments, impl)
    gates = parse_names("--fail-on", parse(arguments)["fail_on"], ("skipped", "mistrusted"))
    wrong = [record for record in records if record.failed or record.status.lower() in gates]
    headline = f"{len(wrong)} of {len(records)} tests failed"
    if not wrong and all(record.status == "SKIPPED" for record in records):
        wrong, headline = records, "nothing was checked"
    elif not wrong:
        return records
    lines = (line for record in wrong[:MOST_FAILURES_SHOWN] for line in result_lines(record, record.index, 0))
    raise AssertionError("\n".join([headline, *lines]))
