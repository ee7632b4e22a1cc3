"""Where nnbench's own files are, and the user's."""

import filecmp
import os
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from nnbench.errors import UsageError, refusing_os_errors

PACKAGE = Path(__file__).parent
# A wheel holds batches/ and inputs/ inside the package; a checkout, beside it.
SHIPPED = PACKAGE if (PACKAGE / "batches").is_dir() else PACKAGE.parent


def user_path(text: str) -> Path:
    """A shell leaves the ~ of --option=~/file as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises where there is no such user)


def check_writable(path: Path) -> None:
    """Raises UsageError. Nothing is touched."""
    with refusing_os_errors("write", path):
        if path.is_dir():
            raise OSError("it is a folder")
        if not path.parent.is_dir():
            raise OSError(f"there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise OSError("permission denied")


def is_among(path: Path, others: Iterable[Path]) -> bool:
    """Under any name or link."""
    return path.is_file() and any(other.exists() and path.samefile(other) for other in others)


def check_not_input(flag: str, path: Path, inputs: Iterable[Path]) -> None:
    if is_among(path, inputs):
        raise UsageError(f"{flag}={path}: that is one of the files to read; name a new one")


class Added(NamedTuple):
    path: Path
    is_new: bool  # if not, a file with the same content was there


def add_file(wanted: Path, write: Callable[[Path], object]) -> Added:
    """Have `write` make a file, and give it that name. If another file has the name, the new one gets a number."""
    draft = wanted.with_name(f".nnbench-{os.urandom(8).hex()}.tmp")
    with refusing_os_errors("write", wanted):
        try:
            write(draft)
            place = wanted
            numbers = count(2)
            while not claim_name(place):
                if filecmp.cmp(draft, place, shallow=False):
                    return Added(place, is_new=False)
                place = wanted.with_stem(f"{wanted.stem}-{next(numbers)}")
            return Added(draft.replace(place), is_new=True)
        finally:
            draft.unlink(missing_ok=True)


def claim_name(path: Path) -> bool:
    """Of several processes that try at once, one succeeds."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def cache_folder() -> Path:
    """The user's folder for compiled kernels and measured limits. Deleting it loses only time."""
    import platformdirs

    return Path(os.environ.get("NNBENCH_CACHE") or platformdirs.user_cache_dir("nnbench"))
