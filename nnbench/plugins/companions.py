"""The files that a plug-in's text names: the modules beside it that it imports, and the headers that it includes."""

import ast
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

INCLUDE = re.compile(rb'#\s*include\s*"([^"\0\n]+)"')
C_SUFFIXES = (".cl", ".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh")


def syntax_nodes(path: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):  # it is reported when the module is loaded
        return []


def imported_names(path: Path) -> set[str]:
    """The top-level modules that a file imports anywhere, in functions too."""
    names = set()
    for node in syntax_nodes(path):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def named_sources(path: Path, folder: Path) -> Iterator[Path]:
    """Where the source files that `path` names would lie. `folder` is the plug-in's."""
    if path.suffix.lower() == ".py":
        for name in sorted(imported_names(path)):
            yield folder / f"{name}.py"
            yield from sorted((folder / name).rglob("*.py"))
    elif path.suffix.lower() in C_SUFFIXES:
        for name in INCLUDE.findall(path.read_bytes()):
            yield path.parent / os.fsdecode(name)


def joined_literals(node: ast.AST) -> Path:
    """The relative path that ends an expression such as `here / "data" / "table.txt"`."""
    if isinstance(node, ast.BinOp) and isinstance(node.right, ast.Constant) and isinstance(node.right.value, str):
        return joined_literals(node.left) / node.right.value.lstrip("/")
    return Path()


def named_in_text(path: Path, folder: Path) -> Iterator[Path]:
    """As `named_sources`, and also what a string in the file would name if it were a relative path."""
    yield from named_sources(path, folder)
    for node in syntax_nodes(path) if path.suffix.lower() == ".py" else ():
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and text.isprintable() and not Path(text).is_absolute():
            yield path.parent / text
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            yield path.parent / joined_literals(node)


def with_companions(path: Path, named: Callable[[Path, Path], Iterator[Path]] = named_sources) -> list[Path]:
    """`path`, then the files that it names, and those that they name."""
    found: dict[Path, None] = {}
    waiting = [path]
    for candidate in waiting:
        file = Path(os.path.normpath(candidate))
        if file not in found and os.path.isfile(file) and os.access(file, os.R_OK):  # noqa: PTH113 (it never raises)
            found[file] = None
            waiting += named(file, path.parent)
    return list(found)
