"""A child process that runs a Python module, and the socket to it.

`multiprocessing` would do the same, but with a tenth of a second more at the start, and more for each call than the
check of a small problem costs.
"""

import ctypes
import gc
import math
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from nnbench import YOUNG_OBJECTS

LENGTH = struct.Struct("Q")
MOST_BUFFERS = 1024  # in one system call
SOCKET_BYTES = 4 << 20  # the system grants what it can
POLLING_SECONDS = 300e-6
SLICE_SECONDS = 0.25
PR_SET_PDEATHSIG = 1
MAIN = "import sys; sys.path[:] = sys.argv[2:]; from {} import serve; serve(int(sys.argv[1]))"


class Channel:
    """Carries pickled messages. Byte arrays may follow a message, and are not copied on either side.

    Once the other side has ended, a transfer raises EOFError if that side had read all that was sent to it, and
    ConnectionError if not.
    """

    def __init__(self, end: socket.socket) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BYTES)
        self.socket = end
        self.arrivals = select.poll()
        self.arrivals.register(end, select.POLLIN)

    def has_arrival(self) -> bool:
        return bool(self.arrivals.poll(0))

    def receive_promptly(self) -> Any:
        """Polls for a moment before it sleeps. To be woken costs more than the call of a small kernel."""
        deadline = time.perf_counter() + POLLING_SECONDS
        while not self.has_arrival() and time.perf_counter() < deadline:
            os.sched_yield()
        timeout = self.socket.gettimeout()
        if timeout and not self.has_arrival():
            self.await_arrival(timeout)
        return self.receive()

    def await_arrival(self, seconds: float) -> None:
        """Raises TimeoutError. It waits in slices, so that time in which the whole job is suspended does not count."""
        slices = math.ceil(seconds / SLICE_SECONDS)
        if not any(self.arrivals.poll(1e3 * seconds / slices) for _ in range(slices)):
            raise TimeoutError

    def send(self, message: object, arrays: Iterable[Any] = ()) -> None:
        self.send_pickled(pickle.dumps(message), arrays)

    def send_pickled(self, content: bytes, arrays: Iterable[Any] = ()) -> None:
        transfer([LENGTH.pack(len(content)), content, *arrays], self.socket.sendmsg)

    def receive(self) -> Any:
        length = bytearray(LENGTH.size)
        self.receive_into([length])
        content = bytearray(LENGTH.unpack(length)[0])
        self.receive_into([content])
        return pickle.loads(content)

    def receive_into(self, arrays: Iterable[Any]) -> None:
        transfer(arrays, lambda views: self.socket.recvmsg_into(views)[0])


def transfer(arrays: Iterable[Any], move: Callable[[Iterable[memoryview]], int]) -> None:
    """Calls `move`, which returns a count of bytes, until it has moved all the arrays."""
    views = deque(memoryview(array) for array in arrays)
    while views:
        moved = move(islice(views, MOST_BUFFERS))
        if not moved:
            raise EOFError
        while views and moved >= len(views[0]):
            moved -= len(views.popleft())
        if moved:
            views[0] = views[0][moved:]


class Child:
    def __init__(
        self, module: str, environment: Mapping[str, str] | None = None, output: int = 2, leads_session: bool = False
    ) -> None:
        """The child calls `module.serve(descriptor)`, and prints to the descriptor `output`.

        It has a process group of its own, so the parent decides what Ctrl-C does. If it leads a session, that
        session also holds the groups of its own children.
        """
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        self.leads_session = leads_session
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", MAIN.format(module), str(theirs.fileno()), *sys.path],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,  # what a kernel prints stays out of the results
                stderr=output,
                start_new_session=leads_session,
                process_group=None if leads_session else 0,
            )

    def kill(self) -> int:
        """Kills it with whatever it has started, and returns its exit code: a signal's number is negative."""
        if self.process.returncode is None:
            groups = groups_in_session(self.process.pid) if self.leads_session else set()
            for group in {self.process.pid, *groups}:
                with suppress(ProcessLookupError, PermissionError):  # it has ended already
                    os.killpg(group, signal.SIGKILL)
        return self.process.wait()


def groups_in_session(session: int) -> set[int]:
    import psutil

    groups = set()
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == session:
                groups.add(os.getpgid(pid))
    return groups


def describe_exit(code: int) -> str:
    signals = {-number: number.name for number in signal.Signals}
    return signals.get(code, f"exit code {code}")


def was_killed(code: int) -> bool:
    """Whether a process was ended from outside, as for lack of memory, and not by a fault of its own."""
    return -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def connect_to_parent(descriptor: int) -> Channel:
    """The first thing that a child does."""
    if sys.platform == "linux":  # a hung kernel must not outlive a killed parent
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    sys.stdout = sys.stderr
    gc.set_threshold(YOUNG_OBJECTS)
    end = socket.socket(fileno=descriptor)
    # The parent learns of a crash when the socket closes, so no grandchild may hold it open.
    end.set_inheritable(False)
    os.register_at_fork(after_in_child=end.close)
    return Channel(end)
