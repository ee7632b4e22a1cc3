"""What stands for a file that a compiler reads: in a cache's key, and in a record."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from nnbench.digests import file_digest

SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/bin/")
LOCAL_FOLDERS = ("/usr/local/", "/usr/src/")
ABSOLUTE_FOLDER = re.compile(r"(^|^-[A-Za-z]+|[=,:@'\"])/[^,:]*/(?=[^,:])")


def is_system_file(path: Path) -> bool:
    """Whether it comes with the operating system, as the compiler and libc do."""
    real = os.path.realpath(path)
    return real.startswith(SYSTEM_FOLDERS) and not real.startswith(LOCAL_FOLDERS)


def words_and_values(words: Iterable[str]) -> list[str]:
    """Whatever may be a path in a command: each word, and the FILE of --specs=FILE or -Wl,@FILE."""
    return list(dict.fromkeys(piece for word in words for piece in (word, *re.split("[=,@]", word)) if piece))


def change_stamps(paths: Iterable[Path]) -> list[tuple[int, ...]]:
    """They differ after any write. No program can set a file's ctime, as `cp -p` and tar set its mtime."""
    states = (path.stat() for path in paths if path.exists())
    return [(state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]


def identity_stamp(path: Path) -> object:
    """The same on every machine that has the file. A user's file is read, so the record lists it among its files."""
    if is_system_file(path):
        return path.stat().st_size, int(path.stat().st_mtime)
    return file_digest(path)


def without_folders(words: Iterable[str]) -> str:
    """A record shows the flags, but not where things lie on this machine."""
    return " ".join(ABSOLUTE_FOLDER.sub(r"\1.../", word) for word in words)
