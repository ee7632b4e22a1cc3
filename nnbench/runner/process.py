"""A Python process that works off calls in order. Calls and answers are pickled, and cross a socket.

A process pool of one would do the same, but with a tenth of a second more at the start, and more for each call
than the check of a small problem costs.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any, TypeVar

Result = TypeVar("Result")
BACKLOG, NAP_SECONDS = 8, 0.004
MAIN = "import sys; sys.path[:] = sys.argv[2:]; from nnbench.runner.serve import serve; serve(int(sys.argv[1]))"


class ProcessEnded(Exception):
    """Before it answered. The message says with what: a signal or an exit code."""


class Process:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-c", MAIN, str(theirs.fileno()), *sys.path],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a kernel prints stays out of the results
                process_group=0,  # the runner decides what Ctrl-C does
            )
        self.sent = self.received = 0
        # Either may block for as long as a kernel hangs.
        self.sender, self.receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        self.sender.submit(self.connection.send_bytes, pickle.dumps((function, arguments)))
        self.sent += 1
        return self.receiver.submit(self.receive)

    def receive(self) -> Any:
        # Waking this thread costs the process a third of a small call, so answers are left to pile up meanwhile.
        if self.sent - self.received > BACKLOG and not self.connection.poll():
            time.sleep(NAP_SECONDS)
        self.received += 1
        try:
            result, error = self.connection.recv()
        except (EOFError, OSError):
            code = self.end()
            names = {-number: number.name for number in signal.Signals}
            raise ProcessEnded(names.get(code, f"exit code {code}")) from None
        if error:
            raise error
        return result

    def end(self) -> int:
        """Kill it with whatever it has started, and return its exit code."""
        if self.child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):  # it has ended already
                os.killpg(self.child.pid, signal.SIGKILL)
        return self.child.wait()

    def kill(self) -> None:
        self.end()
        self.sender.shutdown(cancel_futures=True)
        self.receiver.shutdown(cancel_futures=True)
        self.connection.close()
