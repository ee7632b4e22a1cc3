"""The main loop of a worker process. `runner.worker` is the other end."""

import gc
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from nnbench.child import Channel, connect_to_parent
from nnbench.harness.board import Board
from nnbench.harness.gpu_lock import gpu_lock_at
from nnbench.outcome import CHECKER_STAGES, Stage
from nnbench.result import Result
from nnbench.settings import Settings


class Answer(NamedTuple):
    value: Any = None
    error: Exception | None = None


class EarlyFailure(NamedTuple):
    """It is sent ahead of the job's answer, so that it is not lost if the worker dies before that."""

    impl: int
    result: Result


class Progress:
    """Keeps the runner informed about one task."""

    def __init__(self, channel: Channel, board: Board) -> None:
        self.channel = channel
        self.board = board
        self.gpu_lock = ""

    def begin(self, settings: Settings) -> None:
        self.gpu_lock = settings.gpu_lock
        self.enter(Stage.REFERENCE)

    def enter(self, stage: Stage, impl: int | None = None) -> None:
        """`impl` is given if it lives in this process, so that the runner keeps its deadlines and blames it."""
        if self.gpu_lock and not gpu_lock_at(self.gpu_lock).suits(stage):
            self.board.post(Stage.WAITING)
            gpu_lock_at(self.gpu_lock).take_for(stage)
        self.board.post(stage, None if stage in CHECKER_STAGES else impl)

    def tell_failure(self, impl: int, result: Result) -> None:
        self.channel.send(EarlyFailure(impl, result))


def serve(descriptor: int) -> None:
    """The first message is the board's path. Each later one is a task: a function of a `Progress`, and arguments."""
    channel = connect_to_parent(descriptor)
    with suppress(EOFError, ConnectionError):
        progress = Progress(channel, Board(channel.receive()))
        while True:
            task, arguments = channel.receive()
            pickled = answer(task, progress, arguments)
            progress.enter(Stage.IDLE)
            channel.send_pickled(pickled)
            gc.collect(1)  # a cycle may hold large tensors


def answer(task: Callable[..., object], progress: Progress, arguments: tuple[object, ...]) -> bytes:
    try:
        return pickle.dumps(Answer(task(progress, *arguments)))
    except MemoryError:  # the runner treats it as a kill for memory, and keeps the failures that it was told of
        os.kill(os.getpid(), signal.SIGKILL)
        raise
    except Exception as error:
        error.add_note(f"in the worker:\n{traceback.format_exc()}")
        return pickle.dumps(Answer(error=error))
