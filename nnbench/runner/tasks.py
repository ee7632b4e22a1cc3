"""What runs inside a worker. The harness is imported there, and never by the runner."""

import ctypes
import os
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable, UsageError
from nnbench.limits import Limits
from nnbench.plugin import Device
from nnbench.runner.stage import StageBoard
from nnbench.runner.turns import turns_on
from nnbench.settings import Settings

board: StageBoard


def start(board_path: str) -> None:
    global board
    board = StageBoard(board_path)
    # A libdnnl may need the newer C++ runtime that lies beside it. Once NumPy has loaded the system's, it is too late.
    if dnnl := os.environ.get("NNBENCH_ONEDNN"):
        with suppress(OSError):
            ctypes.CDLL(str(Path(dnnl).parent / "libstdc++.so.6"))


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


def run(index: int, problem: Problem, load: str | None, settings: Settings, chosen: list[int]) -> list[dict[str, Any]]:
    """For each chosen implementation, the fields of its record. The runner has more time to make that."""
    board.post(index, None, "reference")
    from nnbench.harness.job import run_problem

    def enter(impl: int | None, stage: str) -> None:
        if settings.gpu_lock and (turns := turns_on(settings.gpu_lock)).held != turns.needed(stage):
            board.post(index, None, "waiting")
            turns.take(stage)
        board.post(index, impl, stage)

    try:
        return run_problem(index, problem, load, settings, chosen, enter)
    except UsageError:
        raise
    except MemoryError:
        fields = {"status": "SKIPPED", "reason": "not enough memory: the data or the reference could not be allocated"}
    except Exception as error:  # one problem's trouble must not cost the run
        reason = f"exception in {board.read().name}: {error!r}"
        fields = {"status": "FAILED", "reason": reason, "detail": traceback.format_exc().rstrip()}
    finally:
        enter(None, "idle")
    return [fields] * len(chosen)


def limits(device: Device, index: int, again: bool) -> Limits | None:
    from nnbench.harness.limits import limits_of

    return limits_of(device.kind, device.name, index, again)
