"""Batch files become tokens, each of which knows where it stands."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nnbench.errors import UsageError, refusing_os_errors

MAX_FILE_BYTES = 256 << 20
WORD = re.compile(r"""#.*|(?:"[^"]*"|'[^']*'|[^\s"']+)++|["']""")
QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
# What word processors put in place of dashes and quotes.
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
PLAIN_QUOTES = str.maketrans(dict.fromkeys("\u201c\u201d\u201e", '"'))
PATH_OPTIONS = ("--batch", "--load", "--impl", "--report", "--dump", "--match", "--expect", "--perf-template")


class Token(NamedTuple):
    text: str
    file: Path | None = None
    line: int = 0

    def error(self, message: str) -> UsageError:
        shown = self.text if len(self.text) <= 200 else f"{self.text[:200]}..."
        place = f"{self.file}:{self.line}: " if self.file else ""
        return UsageError(f"{place}{shown if shown.isprintable() else ascii(shown)}: {message}")


def plain_dashes(text: str) -> str:
    """An option pasted from a document, as it was typed. A path, a pattern or a name keeps its characters."""
    if text.isascii() or text[0] not in "-" + DASHES:
        return text
    hyphens = str.maketrans(DASHES, "-" * len(DASHES))
    flag, equals, value = text.partition("=")
    flag = "--" + flag.translate(hyphens).lstrip("-")
    return flag + equals + (value if flag in PATH_OPTIONS else value.translate(hyphens))


def read_lines(path: Path) -> list[str]:
    try:
        with refusing_os_errors("read", path):
            if path.stat().st_size > MAX_FILE_BYTES:
                raise UsageError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for a batch file")
            return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (see byte {error.start}); save it as UTF-8") from None


def file_tokens(path: Path) -> Iterator[Token]:
    """Quotes keep spaces, # starts a comment, and a word that ends in a backslash goes on with the next."""
    pieces: list[str] = []
    first_line = 0
    for number, line in enumerate(read_lines(path), 1):
        for word in WORD.findall(line if line.isascii() or QUOTED.search(line) else line.translate(PLAIN_QUOTES)):
            if word in "\"'":
                raise Token(line.strip(), path, number).error("a quote is not closed")
            if word.startswith("#") or word == "\\":
                continue
            text = QUOTED.sub(lambda found: found[1] or found[2] or "", word)
            first_line = first_line if pieces else number
            pieces.append(text[:-1] if word.endswith("\\") else text)
            if not word.endswith("\\"):
                yield Token(plain_dashes("".join(pieces)), path, first_line)
                pieces.clear()
    if pieces:
        raise Token("".join(pieces), path, first_line).error("the file ends after a backslash")
