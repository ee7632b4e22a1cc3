"""Where a worker is, in memory that it shares with the runner, so that a crash or a hang can be placed."""

import mmap
import struct
import time
from typing import NamedTuple

FORMAT = struct.Struct("qqd16s")


class Stage(NamedTuple):
    job: int
    impl: int | None
    since: float
    name: str


class StageBoard:
    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:  # noqa: PTH123
            file.truncate(FORMAT.size)
            self.memory = mmap.mmap(file.fileno(), FORMAT.size)

    def post(self, job: int, impl: int | None, name: str) -> None:
        self.memory[:] = FORMAT.pack(job, -1 if impl is None else impl, time.monotonic(), name.encode())

    def read(self) -> Stage:
        job, impl, since, name = FORMAT.unpack(self.memory[:])
        return Stage(job, None if impl < 0 else impl, since, name.rstrip(b"\0").decode())
