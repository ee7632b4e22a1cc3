"""Workers that time on one GPU compute their references side by side, and take turns on the device."""

import fcntl
from functools import cache
from pathlib import Path

SHARED_STAGES = ("load", "prepare", "first run", "run")
SOLE_STAGES = ("timing", "limits")


class Turns:
    """A lock of the system's, so that a worker that dies lets go."""

    def __init__(self, path: str) -> None:
        self.file, self.held = Path(path).open("rb"), fcntl.LOCK_UN  # noqa: SIM115 (it lives as long as the worker)

    def needed(self, stage: str) -> int:
        return fcntl.LOCK_EX if stage in SOLE_STAGES else fcntl.LOCK_SH if stage in SHARED_STAGES else fcntl.LOCK_UN

    def take(self, stage: str) -> None:
        fcntl.flock(self.file, needed := self.needed(stage))
        self.held = needed


turns_on = cache(Turns)
