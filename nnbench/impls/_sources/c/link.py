"""The byte stream to a kernel's program, directly or through a launcher. main.c is the other end."""

import os
import select
import struct
import subprocess
import sys
import time
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

import psutil

from nnbench.child import describe_exit
from nnbench.host import thread_count

GREETING = b"\0nnbench\0"
HEADER = struct.Struct("<ccH")  # a frame's tag, a line feed, and the count of bytes that follow
ENDING = struct.Struct("<6q")
REPLY_TAG = b"R"
TEXT_TAG = b"T"
HEARTBEAT_TAG = b"H"
ENDING_TAG = b"E"
READ_BYTES = 1 << 16
MOST_HELD_TEXT = 1 << 16  # bytes
SILENCE_SECONDS = 10  # a program that works or receives has four heartbeats a second
EXIT_SECONDS = 1


class Stray(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Ending(NamedTuple):
    """How the process that calls the kernel has ended."""

    exit_code: int  # a signal's number is negative
    out_of_memory: int
    misaligned: int
    stray: Stray
    buffer: int
    offset: int  # of the stray access, in bytes from the buffer's start


class ProgramEnded(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class LinkLost(Exception):
    """The stream has stopped, and the program has not said why."""


def stop(process: subprocess.Popen[bytes]) -> None:
    """The end of its input tells the program to leave. A launcher that stays is killed, with what it has started."""
    assert process.stdin and process.stdout and process.stderr
    process.stdin.close()
    deadline = time.monotonic() + EXIT_SECONDS
    # What it still sends is dropped, so that a full pipe cannot hold it up.
    while select.select([process.stdout], [], [], EXIT_SECONDS)[0] and time.monotonic() < deadline:
        if not process.stdout.read(READ_BYTES):
            break
    try:
        process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        for descendant in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
        process.kill()
        process.wait()
    process.stdout.close()
    process.stderr.close()


class Link:
    """Its methods raise ProgramEnded or LinkLost. `text` then has what was last printed."""

    def __init__(self, command: list[str], may_hang: bool) -> None:
        pipe = subprocess.PIPE
        environment = {"OMP_NUM_THREADS": str(thread_count())} | os.environ
        self.process = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
        self.close = weakref.finalize(self, stop, self.process)
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self.requests = self.process.stdin.fileno()
        self.frames = self.process.stdout.fileno()
        self.errors = self.process.stderr.fileno()  # the launcher's, and those of a program that cannot start
        os.set_blocking(self.requests, False)
        self.readable = [self.errors, self.frames]
        self.silence_seconds = SILENCE_SECONDS if may_hang else None
        self.is_greeted = False
        self.unparsed = bytearray()
        self.text = bytearray()
        self.outgoing: deque[memoryview] = deque()
        self.incoming: deque[memoryview] = deque()

    def wait_for_greeting(self) -> None:
        """Nothing is sent before it, since a launcher's scp or adb push might take that for its own input."""
        while not self.is_greeted:
            self.move_bytes(None)

    def send(self, *arrays: Any) -> None:
        """They leave with the next `receive`, so that a whole call needs few round trips."""
        self.outgoing += (memoryview(array) for array in arrays if len(array))

    def receive(self, arrays: Iterable[Any]) -> None:
        self.incoming += (memoryview(array) for array in arrays if len(array))
        while self.incoming:
            self.move_bytes(self.silence_seconds)
        self.show_text()

    def move_bytes(self, timeout: float | None) -> None:
        readable, writable, _ = select.select(self.readable, [self.requests] if self.outgoing else [], [], timeout)
        if not readable and not writable:
            raise LinkLost(f"nothing has come from the program for {timeout} s, not even its heartbeat")
        if writable:
            self.write_some()
        if self.errors in readable:
            self.read_errors()
        if self.frames in readable:
            self.read_frames()

    def write_some(self) -> None:
        try:
            while self.outgoing:
                written = os.write(self.requests, self.outgoing[0])
                self.outgoing[0] = self.outgoing[0][written:]
                if not self.outgoing[0]:
                    self.outgoing.popleft()
        except BlockingIOError:
            return
        except BrokenPipeError:  # the frames that are still to come tell why
            self.outgoing.clear()

    def read_errors(self) -> None:
        chunk = os.read(self.errors, READ_BYTES)
        self.add_text(chunk)
        if not chunk:
            self.readable.remove(self.errors)

    def read_frames(self) -> None:
        chunk = os.read(self.frames, READ_BYTES)
        if not chunk:
            raise LinkLost(self.how_it_ended())
        self.unparsed += chunk
        if not self.is_greeted:
            banner, greeting, rest = self.unparsed.partition(GREETING)
            if not greeting:
                return
            self.is_greeted = True
            self.add_text(banner)
            self.unparsed = rest
        while len(self.unparsed) >= HEADER.size:
            tag, line_feed, count = HEADER.unpack_from(self.unparsed)
            if line_feed != b"\n" or tag not in (REPLY_TAG, TEXT_TAG, HEARTBEAT_TAG, ENDING_TAG):
                raise LinkLost("the program's output is garbled; a launcher must pass bytes unchanged, with no tty")
            end = HEADER.size + count
            if len(self.unparsed) < end:
                return
            self.take_frame(tag, self.unparsed[HEADER.size : end])
            del self.unparsed[:end]

    def take_frame(self, tag: bytes, content: bytearray) -> None:
        if tag == REPLY_TAG:
            self.take_reply(memoryview(content))
        elif tag == TEXT_TAG:
            self.add_text(content)
        elif tag == HEARTBEAT_TAG:
            self.show_text()
        else:
            raise ProgramEnded(Ending(*ENDING.unpack(content)))

    def take_reply(self, content: memoryview) -> None:
        while content:
            if not self.incoming:
                raise LinkLost("the program has sent more than it was asked for")
            target = self.incoming.popleft()
            count = min(len(target), len(content))
            target[:count] = content[:count]
            content = content[count:]
            if count < len(target):
                self.incoming.appendleft(target[count:])

    def add_text(self, text: bytes | bytearray) -> None:
        """It is held back for a moment, since what comes just before a crash belongs in the test's record."""
        if len(self.text) > MOST_HELD_TEXT:
            self.show_text()
        self.text += text

    def show_text(self) -> None:
        if self.text:
            print(self.text.decode(errors="replace"), end="", file=sys.stderr, flush=True)
            self.text.clear()

    def how_it_ended(self) -> str:
        when = "" if self.is_greeted else " before the program started"
        if not self.is_greeted:
            self.text += self.unparsed
        try:
            code = self.process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return f"the command closed its output{when}"
        if select.select([self.errors], [], [], 0)[0]:
            self.text += os.read(self.errors, READ_BYTES)
        last_line = self.text.decode(errors="replace").strip().rpartition("\n")[2]
        return f"the command ended with {describe_exit(code)}{when}: {last_line}".removesuffix(": ")
