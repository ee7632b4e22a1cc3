"""What runs inside a worker. The harness is imported there, and never by the runner."""

import ctypes
import os
import signal
import sys
import traceback

from nnbench.errors import Unavailable, UsageError
from nnbench.job import Job
from nnbench.limits import Limits
from nnbench.plugin import Device
from nnbench.record import Record
from nnbench.runner.stage import StageBoard
from nnbench.runner.turns import turns_on
from nnbench.settings import Settings

PR_SET_PDEATHSIG = 1
board: StageBoard


def start(board_path: str) -> None:
    global board
    board = StageBoard(board_path)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the runner decides what Ctrl-C does
    if sys.platform == "linux":  # a hung kernel must not outlive a killed runner
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(2, 1)  # what a kernel prints stays out of the results
    sys.stdout = sys.stderr


def open_device(number: int, settings: Settings) -> Device | str:
    """An implementation's device, or why it cannot run."""
    board.post(-1, number, "load")
    from nnbench.harness.failure import exception_failure
    from nnbench.harness.implementation import open_implementation

    impl = settings.impls[number]
    try:
        device = open_implementation(impl.location, settings.engine, impl.version).device
    except Unavailable as remedy:
        return str(remedy)
    except (Exception, SystemExit) as error:
        failure = exception_failure(error, "load")
        return f"{failure.reason}\n{failure.detail}"
    finally:
        board.post(-1, None, "idle")
    return Device(device.name, device.kind, dict(device.versions))


def run(index: int, job: Job, settings: Settings, chosen: list[int]) -> list[Record]:
    board.post(index, None, "reference")
    from nnbench.harness.job import run_job

    def enter(impl: int | None, stage: str) -> None:
        if settings.gpu_lock and (turns := turns_on(settings.gpu_lock)).held != turns.needed(stage):
            board.post(index, None, "waiting")
            turns.take(stage)
        board.post(index, impl, stage)

    def outcome(status: str, reason: str, detail: str = "") -> list[Record]:
        impls = (settings.impls[number] for number in chosen)
        return [job.record(index, impl, settings, status=status, reason=reason, detail=detail) for impl in impls]

    try:
        return run_job(index, job, settings, chosen, enter)
    except UsageError:
        raise
    except MemoryError:
        return outcome("SKIPPED", "not enough memory: the data or the reference could not be allocated")
    except Exception as error:  # one problem's trouble must not cost the run
        return outcome("FAILED", f"exception in {board.read().name}: {error!r}", traceback.format_exc().rstrip())
    finally:
        enter(None, "idle")


def limits(device: Device, index: int, again: bool) -> Limits | None:
    from nnbench.harness.limits import limits_of

    return limits_of(device.kind, device.name, index, again)
