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
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import click
import cloudpickle

from nnbench.cli import long_forms
from nnbench.cli.options import flags_of, parse_impl
from nnbench.cli.plan import make_plan
from nnbench.cli.run import DISPLAY_OPTIONS, command
from nnbench.errors import UsageError
from nnbench.record import Record
from nnbench.report.console import result_lines
from nnbench.runner.plan import Plan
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
    """A package's module goes by name. The rest goes as it is now, since a test or a notebook may have changed it."""
    home = None if isinstance(source, ModuleType) and source.__package__ else inspect.getmodule(source)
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


def plan_of(arguments: Arguments, impl: Implementation | Sequence[Implementation]) -> Plan:
    try:
        words = shlex.split(arguments) if isinstance(arguments, str) else [os.fspath(word) for word in arguments]
        options = command.make_context("nnbench", list(long_forms(words))).params
    except (ValueError, click.ClickException) as error:
        raise UsageError(str(error)) from None
    plan = make_plan(flags_of(command), **{name: options[name] for name in options.keys() - DISPLAY_OPTIONS})
    sources = impl if isinstance(impl, Sequence) and not isinstance(impl, str) else [impl]
    if added := tuple(map(as_impl, sources)):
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
        return list(plan.start(stack, warnings.warn))


def run(arguments: Arguments, impl: Implementation | Sequence[Implementation] = ()) -> list[Record]:
    """Run what the command line `arguments` would, and return the records. Nothing is printed.

    `impl` adds to --impl: a name, a path, a plug-in module, or one function with a plug-in function's signature.
    Raises UsageError where the command would exit with code 2.
    """
    return records_of(plan_of(arguments, impl))


def check(arguments: Arguments, impl: Implementation | Sequence[Implementation] = ()) -> list[Record]:
    """As `run`, but raise an AssertionError that explains the failures where the command would exit with code 1."""
    __tracebackhide__ = True
    plan = plan_of(arguments, impl)
    records = records_of(plan)
    objections = plan.verdict.objections()
    if not objections:
        return records
    wrong = [record for record in records if record.fails_run]
    headlines = [f"{len(wrong)} of {len(records)} tests failed"] if wrong else []
    headlines += [objection.text for objection in objections if objection.kind != "failed"]
    shown = wrong or [record for record in records if record.status == "SKIPPED"]
    lines = (line for record in shown[:MOST_FAILURES_SHOWN] for line in result_lines(record, record.index))
    raise AssertionError("\n".join([*headlines, *lines]))
