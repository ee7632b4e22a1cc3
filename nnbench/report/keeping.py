"""What protects a report: a lock against a second run, and a place where it waits until new results replace it."""

import fcntl
import filecmp
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from nnbench.errors import UsageError, refusing_os_errors


def real_file(path: Path) -> Path | None:
    """Where a link leads. A device or a pipe has no such place, and is written as it is."""
    if path.exists() and not path.is_file():
        return None
    return Path(os.path.realpath(path))


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """The lock is a file beside the report, which is itself moved and replaced. A killed run's lock is void."""
    lock = file.with_name(f".{file.name}.lock")
    refusal = UsageError(f"cannot write {file}: another run is writing it; give each run a report of its own")
    with refusing_os_errors("write", file):
        stream = lock.open("ab")
    with stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The holder may have removed the file between our opening and our locking it.
            if not os.path.samestat(os.fstat(stream.fileno()), lock.stat()):
                raise refusal
        except (BlockingIOError, FileNotFoundError):
            raise refusal from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def places_aside(file: Path) -> Iterator[Path]:
    """Their files get deleted, so no user should have chosen such a name."""
    yield file.with_name(f"{file.name}.nnbench-old")
    yield from (file.with_name(f"{file.name}.nnbench-old{number}") for number in count(2))


def kept_aside(file: Path) -> list[Path]:
    return list(takewhile(Path.exists, places_aside(file)))


def move_aside(file: Path) -> None:
    """What earlier runs left there stays, since any of it may be the only copy of some results."""
    if any(filecmp.cmp(file, kept, shallow=False) for kept in kept_aside(file)):
        file.unlink()
    else:
        file.rename(next(place for place in places_aside(file) if not place.exists()))
