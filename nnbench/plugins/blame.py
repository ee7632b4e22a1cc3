"""Turns whatever an implementation raises into an outcome."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnbench.errors import Unavailable, Unsupported, UsageError
from nnbench.outcome import Kind, OutOfMemory, Stage, Stop
from nnbench.paths import PACKAGE

CALLERS = tuple(PACKAGE / name for name in ("harness", "plugins", "drivers", "plugin.py", "impls/_arrays"))


def is_callers(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    return (
        frame.filename.startswith("<frozen") or path.name == "contextlib.py" or any(map(path.is_relative_to, CALLERS))
    )


def own_frames(error: BaseException) -> str:
    """The traceback, without the frames of nnbench that led to the implementation."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not is_callers(frame)]
    return "".join(report.format()).rstrip()


@contextmanager
def blaming(stage: Stage) -> Iterator[None]:
    """Wraps the implementation's code. It ends with Stop, or while loading with a UsageError, and in no other way."""
    try:
        yield
    except Stop as stop:  # our own glue knows the kind, but not the stage
        raise Stop(stop.outcome.kind, stage, stop.outcome.message, stop.outcome.detail) from None
    except Unsupported as reason:
        raise Stop(Kind.UNSUPPORTED, stage, str(reason)) from None
    except Unavailable as remedy:
        raise Stop(Kind.UNAVAILABLE, stage, str(remedy)) from None
    except BaseException as error:  # Ctrl-C never reaches this process, so a KeyboardInterrupt is the plug-in's too
        if isinstance(error, UsageError) and stage == Stage.LOAD:
            raise UsageError(str(error)) from None
        first_line = str(error).partition("\n")[0]
        ending = OutOfMemory if isinstance(error, MemoryError) else Stop
        raise ending(Kind.EXCEPTION, stage, f"{type(error).__name__}: {first_line}", own_frames(error)) from None
