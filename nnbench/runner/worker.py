"""One spawned worker process, replaced whenever a kernel crashes or hangs in it."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from typing import Any, Self, TypeVar

import platformdirs

from nnbench.machine import thread_count
from nnbench.runner.process import Process, ProcessEnded
from nnbench.runner.stage import Stage, StageBoard
from nnbench.runner.tasks import start

Result = TypeVar("Result")
POLL_SECONDS = 0.1
LEAST_CACHE_BYTES = 32 << 20
KERNEL_STAGES = ("run", "timing")
COMPILING_STAGES = ("load", "prepare", "first run")
ENVIRONMENT = {
    "OPENBLAS_THREAD_TIMEOUT": "12",  # or its threads spin beside the kernels after each product of the reference
    # Or glibc hands each of NumPy's temporaries back to the system, and page faults double the time of a check.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "OMP_PROC_BIND": "false",  # or a peer's OpenMP ties the main thread, and so all later threads, to one core
    "PYTHONFAULTHANDLER": "",
}


class WorkerLost(Exception):
    def __init__(self, reason: str, stage: Stage) -> None:
        super().__init__(reason)
        self.stage = stage


def allowance(stage: str, timeout: float) -> float:
    """A slow compiler or reference is not the kernel's fault."""
    if stage in KERNEL_STAGES:
        return timeout
    return max(5 * timeout, 60) if stage in COMPILING_STAGES else float("inf")


@cache
def stand_in_cache() -> tempfile.TemporaryDirectory[str] | None:
    """Where the user's cache folder is full or cannot be written, since PoCL and pyopencl do not run without one."""
    with suppress(OSError):
        folder = platformdirs.user_cache_dir(ensure_exists=True)
        tempfile.TemporaryFile(dir=folder).close()
        if shutil.disk_usage(folder).free >= LEAST_CACHE_BYTES:
            return None
    return tempfile.TemporaryDirectory(prefix="nnbench-")


class Worker:
    def __init__(self, sharing: int = 1) -> None:
        """`sharing`: how many workers share the cores."""
        self.environment = ENVIRONMENT | {"OPENBLAS_NUM_THREADS": str(max(1, thread_count() // sharing))}
        if folder := stand_in_cache():
            self.environment["XDG_CACHE_HOME"] = folder.name
        self.board_file = tempfile.NamedTemporaryFile(prefix="nnbench-")  # noqa: SIM115 (it lives as long as the worker)
        self.board = StageBoard(self.board_file.name)
        self.process: Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def submit(self, task: Callable[..., Result], *arguments: Any) -> Future[Result]:
        if self.process is None:
            self.board.post(-1, None, "start")
            self.process = Process(os.environ | self.environment)
            self.process.submit(start, self.board_file.name)
        return self.process.submit(task, *arguments)

    def has_ended(self, future: Future[Any], timeout: float) -> bool:
        """Raises WorkerLost if the worker has been in one stage for too long."""
        if future.done():
            return True
        stage = self.board.read()
        if time.monotonic() - stage.since > (limit := allowance(stage.name, timeout)):
            self.stop()
            raise WorkerLost(f"timeout in {stage.name}: no answer within {limit:g} s", stage)
        return False

    def result(self, future: Future[Result], timeout: float) -> Result:
        """Raises WorkerLost, after which every other task that was submitted is lost too."""
        while not self.has_ended(future, timeout):
            wait([future], POLL_SECONDS)
        try:
            return future.result()
        except ProcessEnded as ending:
            stage = self.board.read()
            self.stop()
            raise WorkerLost(f"crash in {stage.name}: the worker ended with {ending}", stage) from None

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process = None
