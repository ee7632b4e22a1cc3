"""Digests of code and data, by which a record says what it is a verdict on."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from nnbench.paths import PACKAGE

DIGITS = 16
SOURCE_SUFFIXES = (".py", ".cl", ".c", ".h", ".yaml")
LARGE_FILE_BYTES = 1 << 20
SETTLED_SECONDS = 3  # more than any file system's tick, within which an edit could leave a file's times as they were


def text_digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:DIGITS]


def read_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:DIGITS]


@cache
def remembered_digest(path: Path, *version: int) -> str:
    return read_digest(path)


def file_digest(path: Path) -> str:
    """A file that cannot be read has the empty digest.

    A large one, such as a GPU's driver, is read again only if its ctime has changed, which no program can set.
    """
    try:
        status = path.stat()
        if status.st_size < LARGE_FILE_BYTES or time.time() - status.st_ctime < SETTLED_SECONDS:
            return read_digest(path)
        return remembered_digest(path, status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError:
        return ""


def combined_digest(digests: Mapping[str, str]) -> str:
    """The digest of several files, from the name and the digest of each."""
    return text_digest(*sorted(digests.items()))


def files_digest(folder: Path, names: Iterable[str]) -> str:
    """The digest of these files as they are now. A name may be an absolute path."""
    return combined_digest({name: file_digest(folder / name) for name in names})


@cache
def own_digest() -> str:
    """The digest of nnbench's source: its kernels, its peers' glue, its data and its bounds."""
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(PACKAGE)):
        for name in sorted(name for name in names if name.endswith(SOURCE_SUFFIXES)):
            digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()[:DIGITS]
