"""Workers that time on one GPU compute their references side by side, and take turns on the device."""

import fcntl
from functools import cache
from pathlib import Path

from nnbench.outcome import Stage

MODES = {
    **dict.fromkeys([Stage.LOAD, Stage.PREPARE, Stage.FIRST_RUN, Stage.RUN, Stage.RERUN, Stage.RELEASE], fcntl.LOCK_SH),
    **dict.fromkeys([Stage.TIMING, Stage.BETWEEN_TURNS, Stage.LIMITS], fcntl.LOCK_EX),
}


class GpuLock:
    """It is a lock of the system's, so that a worker that dies lets go."""

    def __init__(self, path: str) -> None:
        self.file = Path(path).open("rb")  # noqa: SIM115 (it lives as long as the worker)
        self.mode = fcntl.LOCK_UN

    def suits(self, stage: Stage) -> bool:
        return self.mode == MODES.get(stage, fcntl.LOCK_UN)

    def take_for(self, stage: Stage) -> None:
        self.mode = MODES.get(stage, fcntl.LOCK_UN)
        fcntl.flock(self.file, self.mode)


gpu_lock_at = cache(GpuLock)
