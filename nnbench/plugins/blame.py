"""Turns whatever an implementation raises into an outcome."""

import traceback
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


def blamed(error: BaseException, stage: Stage) -> BaseException:
    if isinstance(error, Stop):  # our own glue knows the kind, but not the stage
        return Stop(error.outcome.kind, stage, error.outcome.message, error.outcome.detail)
    if isinstance(error, Unsupported):
        return Stop(Kind.UNSUPPORTED, stage, str(error))
    if isinstance(error, Unavailable):
        return Stop(Kind.UNAVAILABLE, stage, str(error))
    if isinstance(error, UsageError) and stage == Stage.LOAD:
        return UsageError(str(error))
    # Ctrl-C never reaches this process, so a KeyboardInterrupt is the plug-in's too.
    first_line = str(error).partition("\n")[0]
    ending = OutOfMemory if isinstance(error, MemoryError) else Stop
    return ending(Kind.EXCEPTION, stage, f"{type(error).__name__}: {first_line}", own_frames(error))


class blaming:
    """Wraps the implementation's code. It ends with Stop, or while loading with a UsageError, and in no other way.

    It wraps every call of a kernel, and a class is quicker than `contextmanager`.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if error is not None:
            raise blamed(error, self.stage) from None
