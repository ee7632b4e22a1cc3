"""Where a worker is, in memory that it shares with the runner, so that a crash or a hang can be placed."""

import mmap
import struct
import time
from typing import NamedTuple

from nnbench.outcome import Stage

FORMAT = struct.Struct("qqd")
NOBODY = -1
STAGES = tuple(Stage)
STAGE_NUMBERS = {stage: number for number, stage in enumerate(STAGES)}


class Position(NamedTuple):
    stage: Stage
    impl: int | None  # the implementation whose code runs in the worker itself, if any does
    since: float


class Board:
    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:  # noqa: PTH123
            file.truncate(FORMAT.size)
            self.memory = mmap.mmap(file.fileno(), FORMAT.size)

    def post(self, stage: Stage, impl: int | None = None) -> None:
        self.memory[:] = FORMAT.pack(STAGE_NUMBERS[stage], NOBODY if impl is None else impl, time.monotonic())

    def read(self) -> Position:
        stage, impl, since = FORMAT.unpack(self.memory[:])
        return Position(STAGES[stage], None if impl == NOBODY else impl, since)
