"""Passes what the workers and their kernels print on to the standard error.

If they wrote there themselves, a pager that waits would make a kernel time out, and a reader that has left would make
it raise.
"""

import atexit
import os
import select
import threading
from collections import deque
from functools import cache

CHUNK_BYTES = select.PIPE_BUF  # a write of this much to a pipe that has room does not block
MOST_CHUNKS = 1 << 14  # that wait for a stalled reader; then the oldest are dropped
STANDARD_ERROR = 2


class Relay:
    def __init__(self) -> None:
        self.source, self.descriptor = os.pipe()
        os.set_blocking(self.source, False)
        self.waiting: deque[bytes] = deque(maxlen=MOST_CHUNKS)
        self.lock = threading.Lock()
        self.owner = os.getpid()
        threading.Thread(target=self.work, daemon=True).start()
        atexit.register(self.flush)

    def work(self) -> None:
        while True:
            events = select.poll()
            events.register(self.source, select.POLLIN)
            if self.waiting:
                events.register(STANDARD_ERROR, select.POLLOUT)
            ready = dict(events.poll())
            with self.lock:
                self.read()
                if STANDARD_ERROR in ready:
                    self.write()

    def read(self) -> bool:
        """Returns whether there was anything."""
        try:
            self.waiting.append(os.read(self.source, CHUNK_BYTES))
        except BlockingIOError:
            return False
        return True

    def write(self) -> None:
        try:
            if self.waiting:
                os.write(STANDARD_ERROR, self.waiting.popleft())
        except OSError:  # nobody reads it
            self.waiting.clear()

    def flush(self) -> None:
        if os.getpid() != self.owner:  # a forked copy of the runner has no thread, and perhaps a held lock
            return
        with self.lock:
            for _ in range(MOST_CHUNKS):  # a process that has escaped may print for ever
                if not self.read():
                    break
            while self.waiting:
                self.write()


@cache
def relay_of(process: int) -> Relay:
    return Relay()
