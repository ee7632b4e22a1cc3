"""Primitives from outside: the files of --primitive, and the entry points in `nnbench.primitives`.

A file is read once, when a run starts. Its text is then pickled with each of its problems, so that every process and
machine that gets a problem judges it by the same formula.
"""

import copyreg
import dataclasses
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from nnbench.digests import file_digest, text_digest
from nnbench.drivers.base import Driver, Problem
from nnbench.drivers.options import Kind, flag_of
from nnbench.drivers.shaped import ShapedProblem, mistake_in, shaped_driver
from nnbench.errors import UsageError
from nnbench.settings import PrimitiveFile

if TYPE_CHECKING:
    from nnbench.drivers.primitive import Primitive


class Origin(NamedTuple):
    """What a record has to say of where its primitive came from."""

    words: tuple[str, ...] = ()  # the run options without which its driver would be unknown
    digest: str = ""  # of its source


class Addition(NamedTuple):
    primitive: "Primitive"
    driver: Driver
    origin: Origin
    file: PrimitiveFile | None = None  # None for an installed one


# The additions of the run that this thread plans, or of the problem that it has last received, by name.
in_use: ContextVar[dict[str, Addition]] = ContextVar("in_use")


def additions_in_use() -> dict[str, Addition]:
    return in_use.get({})


def drivers_in_use() -> dict[str, Driver]:
    return {name: added.driver for name, added in additions_in_use().items()}


def files_in_use() -> tuple[PrimitiveFile, ...]:
    return tuple(added.file for added in additions_in_use().values() if added.file)


def addition(name: str) -> Addition:
    return additions_in_use().get(name) or installed(name)


@cache
def entry_points() -> dict[str, Any]:
    from importlib import metadata

    return {entry.name.replace("-", "_"): entry for entry in metadata.entry_points(group="nnbench.primitives")}


def checked(load: Callable[[], Any], origin: str) -> tuple["Primitive", Driver]:
    """`load` gives a primitive, or a module that has one. `origin` names it in a message."""
    from nnbench.drivers.primitive import Primitive

    try:
        loaded = load()
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        line = f"line {frames[0].lineno}: " if frames else ""
        raise UsageError(f"{origin}: {line}{type(error).__name__}: {error}") from None
    primitive = getattr(loaded, "PRIMITIVE", loaded)
    if not isinstance(primitive, Primitive):
        raise UsageError(f"{origin}: expected PRIMITIVE = Primitive(problem=..., formula=...) at module level")
    problem_type = primitive.problem
    if "__dataclass_fields__" not in vars(problem_type):
        raise UsageError(f"{origin}: its problem's class needs @dataclass(frozen=True, kw_only=True)")
    if inspect.isabstract(problem_type):
        raise UsageError(f"{origin}: {problem_type.__name__} lacks {', '.join(problem_type.__abstractmethods__)}")
    if not re.fullmatch("[a-z][a-z0-9_]*", getattr(problem_type, "driver", "")):
        raise UsageError(f'{origin}: {problem_type.__name__} needs a name in lower case, as in driver = "layer_norm"')
    if primitive.grammar:
        return primitive, primitive.grammar
    if not issubclass(problem_type, ShapedProblem):
        raise UsageError(f"{origin}: {problem_type.__name__} is no ShapedProblem, so the primitive needs a grammar")
    check_fields(problem_type, origin)
    return primitive, shaped_driver(problem_type)


def check_fields(problem_type: type[ShapedProblem], origin: str) -> None:
    """The command line can give only the options and the shape."""
    for field in dataclasses.fields(problem_type):
        if field.metadata and not isinstance(field.metadata["kind"], Kind):
            raise UsageError(f"{origin}: {field.name} needs a kind such as choice(...), INTEGER, NUMBER or BOOLEAN")
        has_default = field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING
        if not has_default and field.name != "dims":
            raise UsageError(f"{origin}: {field.name} needs a value, as in option(default, kind, help)")
    if isinstance(problem_type.default_shapes, str):
        raise UsageError(f"{origin}: default_shapes has to be a tuple, as in ({problem_type.default_shapes!r},)")


@contextmanager
def blaming_the_formula(problem: Problem) -> Iterator[None]:
    """An error in a formula from outside is bad usage. It says nothing of a kernel, or of nnbench."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if problem.driver not in additions_in_use() and problem.driver not in entry_points():
            raise
        mistake = mistake_in(addition(problem.driver).primitive.formula, error)
        raise UsageError(f"{mistake}, in the formula for {problem}") from None


@cache
def installed(name: str) -> Addition:
    primitive, driver = checked(entry_points()[name].load, f"the installed primitive {name}")
    if driver.name != name:
        raise UsageError(f"the entry point {name} has to be named for its driver, {driver.name}")
    modules = {inspect.getmodule(part) for part in (primitive.problem, primitive.formula)}
    files = sorted(module.__file__ for module in modules if module and module.__file__)
    return Addition(primitive, driver, Origin(digest=text_digest(*(file_digest(Path(file)) for file in files))))


def run_as_module(file: PrimitiveFile) -> ModuleType:
    module = ModuleType(f"nnbench_primitive_{text_digest(file)}")
    module.__file__ = file.path
    sys.modules[module.__name__] = module
    exec(compile(file.text, file.path, "exec"), vars(module))
    return module


@cache
def from_file(file: PrimitiveFile) -> Addition:
    primitive, driver = checked(partial(run_as_module, file), file.word)

    def reduce(problem: Any) -> tuple[Any, ...]:
        return restore, (file, {field.name: getattr(problem, field.name) for field in dataclasses.fields(problem)})

    copyreg.pickle(primitive.problem, reduce)
    return Addition(primitive, driver, Origin((file.word,), text_digest(file.text)), file)


def restore(file: PrimitiveFile, fields: dict[str, Any]) -> Problem:
    """Unpickle a problem, and put its primitive to use."""
    added = from_file(file)
    in_use.set(additions_in_use() | {added.driver.name: added})
    return added.primitive.problem(**fields)


def use(files: Iterable[PrimitiveFile], taken: Container[str]) -> None:
    additions: dict[str, Addition] = {}
    for file in files:
        added = from_file(file)
        if added.driver.name in taken or added.driver.name in additions:
            raise UsageError(f"{file.word}: there is a driver {flag_of(added.driver.name)} already")
        additions[added.driver.name] = added
    in_use.set(additions)
