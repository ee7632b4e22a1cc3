"""Why a test failed."""

import traceback
from pathlib import Path

from nnbench.paths import PACKAGE


class Failure(Exception):
    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail


def exception_failure(error: BaseException, stage: str) -> Failure:
    """With the frames of the implementation, and without those of the harness that called it."""
    report = traceback.TracebackException.from_exception(error)
    callers = (PACKAGE / "harness", PACKAGE / "runner", PACKAGE / "drivers", PACKAGE / "plugin.py")
    report.stack[:] = [
        frame
        for frame in report.stack
        if not frame.filename.startswith("<frozen") and not any(map(Path(frame.filename).is_relative_to, callers))
    ]
    first_line = str(error).partition("\n")[0]
    return Failure(f"exception in {stage}: {type(error).__name__}: {first_line}", "".join(report.format()).rstrip())
