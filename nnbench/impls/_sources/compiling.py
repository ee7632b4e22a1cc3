"""What every compiler of a source file needs."""

import codecs
import shlex
from collections.abc import Mapping
from pathlib import Path

from nnbench.errors import Unavailable


class BuildError(Exception):
    """The message is the compiler's log."""


def words_of(variables: Mapping[str, str], name: str) -> list[str]:
    try:
        return shlex.split(variables.get(name, ""))
    except ValueError as error:
        raise Unavailable(f"{name}: {error}") from None


def read_text(path: Path) -> str:
    """Editors on Windows begin a file with a byte-order mark, which compilers refuse, and some write UTF-16."""
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.read_text(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def line_directive(number: int, file_name: str) -> str:
    escaped = file_name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'#line {number} "{escaped}"\n'
