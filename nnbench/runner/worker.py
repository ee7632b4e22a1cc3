"""One spawned worker process, replaced whenever a kernel crashes or hangs in it."""

import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import loky

from nnbench.runner import tasks
from nnbench.runner.stage import Stage, StageBoard

Result = TypeVar("Result")
POLL_SECONDS = 0.1
KERNEL_STAGES = ("run", "timing")
COMPILING_STAGES = ("load", "prepare", "first run")
# Idle BLAS threads would spin after each product of the reference, beside the kernels.
ENVIRONMENT = {"OPENBLAS_THREAD_TIMEOUT": "12"}


class WorkerLost(Exception):
    def __init__(self, reason: str, stage: Stage) -> None:
        super().__init__(reason)
        self.stage = stage


def allowance(stage: str, timeout: float) -> float:
    """A slow compiler or reference is not the kernel's fault."""
    if stage in KERNEL_STAGES:
        return timeout
    return max(5 * timeout, 60) if stage in COMPILING_STAGES else float("inf")


class Worker:
    def __init__(self) -> None:
        self.board_file = tempfile.NamedTemporaryFile(prefix="nnbench-")  # noqa: SIM115 (it lives as long as the worker)
        self.board = StageBoard(self.board_file.name)
        self.executor: Any = None

    def submit(self, task: Callable[..., Result], *arguments: Any) -> Future[Result]:
        if self.executor is None:
            self.board.post(-1, None, "start")
            self.executor = loky.ProcessPoolExecutor(
                1, initializer=tasks.start, initargs=(self.board_file.name,), env=ENVIRONMENT
            )
        try:
            return self.executor.submit(task, *arguments)  # type: ignore[no-any-return]
        except BrokenProcessPool as error:
            failed: Future[Result] = Future()
            failed.set_exception(error)
            return failed

    def result(self, future: Future[Result], timeout: float) -> Result:
        """Raises WorkerLost, after which every other task that was submitted is lost too."""
        while not future.done() and not wait([future], POLL_SECONDS).done:
            stage = self.board.read()
            if time.monotonic() - stage.since > (limit := allowance(stage.name, timeout)):
                self.stop()
                raise WorkerLost(f"timeout in {stage.name}: no answer within {limit:g} s", stage)
        try:
            return future.result()
        except BrokenProcessPool as error:
            stage, ending = self.board.read(), re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
            self.stop()
            raise WorkerLost(
                f"crash in {stage.name}: the worker ended{f' with {ending[1]}' if ending else ''}", stage
            ) from None

    def stop(self) -> None:
        if self.executor is not None:
            self.executor.shutdown(kill_workers=True)
            self.executor = None
