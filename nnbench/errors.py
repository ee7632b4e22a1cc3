"""The ways in which nnbench says no."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UsageError(Exception):
    """Bad usage or a bad file: one line, and exit code 2."""


class Invalid(Exception):
    """A well-formed problem that has no meaning, such as sources whose shapes disagree."""


class Unsupported(Exception):
    """A valid problem that an implementation, or nnbench itself, declines: the test is SKIPPED."""


class InvalidCase(Unsupported):
    """A problem in benchdnn's spelling that has no meaning. benchdnn skips such a one, and so does nnbench."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"invalid case: {cause}")


class Unavailable(Exception):
    """An implementation that cannot run on this machine. The message gives the remedy."""


@contextmanager
def refusing_os_errors(action: str, path: object) -> Iterator[None]:
    """Turn an OSError into bad usage, as in "cannot write r.jsonl: No space left on device"."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot {action} {path}: {error.strerror or error}") from None


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A clause that names the nearest spelling, or nothing."""
    import difflib

    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(typed.lower(), spellings, n=1)
    return f" (did you mean {spellings[nearest[0]]}?)" if nearest else ""
