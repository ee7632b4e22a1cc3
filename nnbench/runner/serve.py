"""The main loop of a `Process`."""

import ctypes
import gc
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

PR_SET_PDEATHSIG = 1
YOUNG_OBJECTS = 100_000  # with Python's own threshold, a fifth of the imports' time goes into collections


def serve(descriptor: int) -> None:
    if sys.platform == "linux":  # a hung kernel must not outlive a killed runner
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    sys.stdout = sys.stderr
    gc.set_threshold(YOUNG_OBJECTS)
    with Connection(descriptor) as runner, suppress(EOFError, ConnectionError):
        # The runner learns of a crash when the connection closes, so no child may hold it open.
        os.set_inheritable(descriptor, False)
        os.register_at_fork(after_in_child=runner.close)
        while True:
            runner.send_bytes(answer(*runner.recv()))
            gc.collect(1)  # a cycle may hold large tensors


def answer(function: Callable[..., object], arguments: tuple[object, ...]) -> bytes:
    try:
        return pickle.dumps((function(*arguments), None))
    except Exception as error:
        error.add_note(f"in the worker:\n{traceback.format_exc()}")
        return pickle.dumps((None, error))
