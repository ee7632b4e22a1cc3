"""What runs inside a worker. The harness is imported there, and never by the runner."""

import ctypes
import faulthandler
import os
import signal
import sys
from functools import partial

from nnbench.errors import Unavailable
from nnbench.job import Job
from nnbench.plugin import Device
from nnbench.record import Record
from nnbench.runner.stage import StageBoard
from nnbench.settings import Settings

PR_SET_PDEATHSIG = 1
board: StageBoard


def start(board_path: str) -> None:
    global board
    board = StageBoard(board_path)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the runner decides what Ctrl-C does
    faulthandler.disable()
    if sys.platform == "linux":  # a hung kernel must not outlive a killed runner
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(2, 1)  # what a kernel prints stays out of the results
    sys.stdout = sys.stderr


def open_device(number: int, settings: Settings) -> Device | str:
    """An implementation's device, or why it cannot run."""
    board.post(-1, number, "load")
    from nnbench.harness.failure import exception_failure
    from nnbench.harness.implementation import open_implementation

    try:
        device = open_implementation(settings.impls[number].source, settings.engine).device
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

    return run_job(index, job, settings, chosen, partial(board.post, index))
