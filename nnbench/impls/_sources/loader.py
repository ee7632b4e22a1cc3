"""Makes an implementation of a source file. A language gives only what builds and launches it."""

import os
import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from nnbench.drivers.base import Problem
from nnbench.impls._sources.compiling import BuildError, line_directive, read_text
from nnbench.impls._sources.description import COMMENT, Description, DescriptionError, read_descriptions
from nnbench.impls._sources.macros import header
from nnbench.outcome import Kind, Stage, Stop
from nnbench.plugin import Call
from nnbench.plugins.supports import read_supports
from nnbench.tensors.tensor import Tensors

SCALARS = Path(__file__).with_name("scalars.h")
MACROS_NAME = "<the problem's macros>"
OUR_FILES = (f"{SCALARS.name}:", f"{MACROS_NAME}:")
MACRO_USE = re.compile(r"(.*): note: in expansion of macro '(\w+)'")
ERROR_LINE = re.compile(r"\berror( #\S+)?:|undefined reference|multiple definition", re.IGNORECASE)


class SourceFile(NamedTuple):
    path: Path
    text: str


Prepare = Callable[[SourceFile, Description, Problem, Tensors, Any], Call]  # the last argument is the open device


def first_error(log: str) -> str:
    """GCC places an error within a macro at the definition. If that is ours, the user's own line is named instead."""
    lines = log.splitlines()
    start = next((number for number, line in enumerate(lines) if ERROR_LINE.search(line)), 0)
    if lines[start].startswith(OUR_FILES):
        for line in lines[start:]:
            use = MACRO_USE.match(line)
            if use and not line.startswith(OUR_FILES):
                error = lines[start].partition(": ")[2]
                return f"{use[1]}: {error}, in {use[2]}, which is nnbench's macro below the comment"
    return lines[start].strip()


def prepare_or_explain(prepare: Prepare, source: SourceFile, description: Description, *arguments: Any) -> Call:
    """A mistake in the file is told without a traceback."""
    try:
        return prepare(source, description, *arguments)
    except DescriptionError as error:
        raise Stop(Kind.EXCEPTION, Stage.PREPARE, f"{source.path.name}: {error}") from None
    except BuildError as error:
        log = str(error).strip() or "the compiler failed without a message"
        raise Stop(Kind.EXCEPTION, Stage.PREPARE, f"build error: {first_error(log)}", log) from None


def load_source(path: Path, device_keys: Collection[str], prepare: Prepare, **hooks: object) -> SimpleNamespace:
    """Returns what a plug-in module would be. `hooks` are its further attributes, such as `open_device`."""
    source = SourceFile(path, read_text(path))
    descriptions = read_descriptions(path.name, source.text, device_keys)
    functions = {}
    supports = {}
    for primitive, description in descriptions.items():
        function: Any = partial(prepare_or_explain, prepare, source, description)
        function.allow = description.allow
        functions[primitive] = function
        supports[primitive] = read_supports(primitive, description.supports, description.unnamed == "default")
    return SimpleNamespace(supports=supports, **hooks, **functions)


def translation_unit(source: SourceFile, problem: Problem) -> str:
    """The file in C, C++ or CUDA, with the problem's macros where its comment stands.

    So a library that is included above the comment may have a parameter named T or K.
    """
    found = COMMENT.search(source.text)
    assert found
    above = source.text[: found.start()]
    # A compiler opens the file by this name to quote its lines.
    name = str(source.path).removeprefix(f"{Path.cwd()}{os.sep}")
    parts = [
        line_directive(1, SCALARS.name),
        SCALARS.read_text(),
        line_directive(1, name),
        f"{above}\n",
        line_directive(1, MACROS_NAME),
        header(problem),
        line_directive(above.count("\n") + 1, name),
        f"{source.text[found.start() :]}\n\n",
    ]
    return "".join(parts)
