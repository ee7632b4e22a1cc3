"""One worker process, which works off tasks in order. It is replaced whenever it crashes or a kernel hangs in it."""

import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import Any, Self, TypeVar

import platformdirs

from nnbench.child import Child, describe_exit, was_killed
from nnbench.harness.board import Board
from nnbench.harness.worker import EarlyFailure
from nnbench.host import thread_count
from nnbench.outcome import Kind, Outcome, Stage, deadline_seconds
from nnbench.result import Result
from nnbench.runner.relay import relay_of

Value = TypeVar("Value")
POLL_SECONDS = 0.1
SUSPENSION_SECONDS = 10 * POLL_SECONDS
BACKLOG = 8  # tasks
NAP_SECONDS = 0.004
LEAST_CACHE_BYTES = 32 << 20
ENVIRONMENT = {
    "OPENBLAS_THREAD_TIMEOUT": "12",  # or its threads spin beside the kernels after each product of the reference
    # Or glibc hands each of NumPy's temporaries back to the system, and page faults double the time of a check.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "OMP_PROC_BIND": "false",  # or a peer's OpenMP ties the main thread, and so all later threads, to one core
    "PYTHONFAULTHANDLER": "",
}


class WorkerLost(Exception):
    """Every task that had no answer yet is lost with it."""

    def __init__(self, outcome: Outcome, culprit: int | None, failures: dict[int, Result]) -> None:
        """`culprit` is the implementation that was running in it, if any. `failures` are what its task had found."""
        super().__init__(outcome.reason)
        self.outcome = outcome
        self.culprit = culprit
        self.failures = failures


class ProcessEnded(Exception):
    pass


class Connection:
    """The runner's end of a worker. Sending and receiving may block while a kernel hangs, so each has a thread."""

    def __init__(self, environment: dict[str, str], board_path: str) -> None:
        self.child = Child("nnbench.harness.worker", environment, relay_of(os.getpid()).descriptor, leads_session=True)
        self.channel = self.child.channel
        self.channel.send(board_path)
        self.sender = ThreadPoolExecutor(1)
        self.receiver = ThreadPoolExecutor(1)
        self.sent = 0
        self.received = 0
        self.failures: dict[int, Result] = {}  # of the task that has no answer yet

    def submit(self, task: Callable[..., Value], arguments: tuple[Any, ...]) -> Future[Value]:
        self.sender.submit(self.channel.send_pickled, pickle.dumps((task, arguments)))
        self.sent += 1
        return self.receiver.submit(self.receive)

    def receive(self) -> Any:
        # Waking this thread costs the worker a third of a small task, so answers are left to pile up meanwhile.
        if self.sent - self.received > BACKLOG and not self.channel.has_arrival():
            time.sleep(NAP_SECONDS)
        self.received += 1
        try:
            message = self.channel.receive()
            while isinstance(message, EarlyFailure):
                self.failures[message.impl] = message.result
                message = self.channel.receive()
        except (EOFError, OSError):
            raise ProcessEnded from None
        self.failures = {}
        if message.error:
            raise message.error
        return message.value

    def close(self) -> int:
        """Returns the worker's exit code."""
        code = self.child.kill()
        self.sender.shutdown(cancel_futures=True)
        self.receiver.shutdown(cancel_futures=True)
        self.channel.socket.close()
        return code


@cache
def stand_in_cache() -> tempfile.TemporaryDirectory[str] | None:
    """A folder for when the user's cache folder is full or cannot be written. Some compilers do not run without one."""
    with suppress(OSError):
        folder = platformdirs.user_cache_dir(ensure_exists=True)
        tempfile.TemporaryFile(dir=folder).close()
        if shutil.disk_usage(folder).free >= LEAST_CACHE_BYTES:
            return None
    return tempfile.TemporaryDirectory(prefix="nnbench-")


class Worker:
    """Its process starts with the first task, at the latest."""

    def __init__(self, sharing: int = 1) -> None:
        """`sharing` is the number of workers that share the cores."""
        self.environment = ENVIRONMENT | {"OPENBLAS_NUM_THREADS": str(max(1, thread_count() // sharing))}
        folder = stand_in_cache()
        if folder:
            self.environment["XDG_CACHE_HOME"] = folder.name
        self.board_file = tempfile.NamedTemporaryFile(prefix="nnbench-")  # noqa: SIM115 (it lives as long as the worker)
        self.board = Board(self.board_file.name)
        self.connection: Connection | None = None
        self.last_look = 0.0  # at the board
        self.watched_since = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Connection:
        if self.connection is None:
            self.board.post(Stage.IDLE)
            self.connection = Connection(os.environ | self.environment, self.board_file.name)
        return self.connection

    def submit(self, task: Callable[..., Value], *arguments: Any) -> Future[Value]:
        """The worker calls `task(progress, *arguments)`."""
        return self.start().submit(task, arguments)

    def has_ended(self, future: Future[Any], timeout: float) -> bool:
        """Raises WorkerLost if an implementation has been in one stage for too long. The checker has no deadline."""
        if future.done():
            return True
        stage, impl, since = self.board.read()
        limit = deadline_seconds(stage, timeout)
        now = time.monotonic()
        if now - self.last_look > SUSPENSION_SECONDS:  # the worker was probably suspended too
            self.watched_since = now
        self.last_look = now
        if impl is not None and now - max(since, self.watched_since) > limit:
            _, failures = self.end()
            raise WorkerLost(Outcome(Kind.TIMEOUT, stage, f"no answer within {limit:g} s"), impl, failures)
        return False

    def result(self, future: Future[Value], timeout: float) -> Value:
        """Waits for a task. Raises WorkerLost."""
        while not self.has_ended(future, timeout):
            wait([future], POLL_SECONDS)
        try:
            return future.result()
        except ProcessEnded:
            stage, impl, _ = self.board.read()
            code, failures = self.end()
        unexplained = Kind.INTERRUPTED if was_killed(code) else Kind.INTERNAL_ERROR
        kind = unexplained if impl is None else Kind.CRASH
        raise WorkerLost(Outcome(kind, stage, f"the worker ended with {describe_exit(code)}"), impl, failures)

    @property
    def early_failures(self) -> dict[int, Result]:
        """Those that the task without an answer has found so far."""
        return dict(self.connection.failures) if self.connection else {}

    def end(self) -> tuple[int, dict[int, Result]]:
        """Returns the exit code, and the failures that the unfinished task had found."""
        connection = self.connection
        assert connection
        self.connection = None
        return connection.close(), connection.failures

    def stop(self) -> None:
        if self.connection:
            self.end()
