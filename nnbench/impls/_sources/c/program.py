"""A kernel's program while it runs: its start, and the requests that main.c serves."""

import re
import shlex
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from itertools import cycle
from pathlib import Path

from nnbench.child import describe_exit
from nnbench.impls._sources.c.link import Ending, Link, LinkLost, ProgramEnded
from nnbench.outcome import Kind, Stage, Stop

REQUEST = struct.Struct("<5q")  # the operation, a buffer's number, a count, a gap and a poison byte
SANITIZER_SUMMARY = re.compile(r"^(?:SUMMARY: (?=\w+Sanitizer)|(?=.*: runtime error: ))(.*)", re.MULTILINE)


class Operation(IntEnum):
    ALLOCATE = 0
    PLACE_AT_START = 1
    PLACE_AT_END = 2
    RECEIVE = 3
    SEND = 4
    CHECK_SLACK = 5
    RUN = 6
    EVICT_CACHES = 7
    RESTART = 8


class Program:
    """It serves one prepared call at a time, which is its `user`."""

    def __init__(self, executable: bytes, launcher: str, keeps_file: bool) -> None:
        """A sanitizer needs the program's file to name source lines. Otherwise it goes early, before any kill."""
        self.launcher = launcher
        self.user: object = None
        # The ends of their pages at which the buffers lie. Odd addresses that the checker has chosen come first.
        self.aligned_sides = cycle([Operation.PLACE_AT_END, Operation.PLACE_AT_START])
        self.unaligned_sides = cycle([Operation.PLACE_AT_START, Operation.PLACE_AT_END])
        self.folder = tempfile.TemporaryDirectory(prefix="nnbench-")
        path = Path(self.folder.name, Path(self.folder.name).name)  # a name of its own, also in a folder on a board
        path.write_bytes(executable)
        path.chmod(0o700)
        command = ["/bin/sh", "-c", launcher.replace("{}", shlex.quote(str(path)))] if launcher else [str(path)]
        try:
            self.link = Link(command, may_hang=bool(launcher))
            with self.reporting():
                self.link.wait_for_greeting()
        finally:
            if not keeps_file:
                self.folder.cleanup()

    @property
    def is_running(self) -> bool:
        return self.link.close.alive

    def request(self, operation: Operation, buffer: int = 0, count: int = 0, gap: int = 0, poison: int = 0) -> None:
        self.link.send(REQUEST.pack(operation, buffer, count, gap, poison))

    def hand_to(self, user: object) -> None:
        """A new process takes over behind the same link. So new weights meet no static data from old ones."""
        if self.user:
            self.request(Operation.RESTART)
        self.user = user

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Ends the test where the program or the link has ended. A stray or misaligned access stays a ProgramEnded."""
        try:
            yield
        except ProgramEnded as ended:
            self.close()
            if ended.ending.stray or ended.ending.misaligned:
                raise
            if ended.ending.out_of_memory:
                raise self.stop(Kind.MEMORY, "not enough memory: the program could not allocate its buffers") from None
            raise self.stop(Kind.CRASH, self.crash_message(ended.ending)) from None
        except LinkLost as loss:
            self.close()
            raise self.stop(Kind.LOST_LINK if self.launcher else Kind.CRASH, str(loss)) from None

    def crash_message(self, ending: Ending) -> str:
        report = SANITIZER_SUMMARY.search(self.link.text.decode(errors="replace"))
        return report[1] if report else f"the program ended with {describe_exit(ending.exit_code)}"

    def stop(self, kind: Kind, message: str) -> Stop:
        """Its detail is what was last printed."""
        return Stop(kind, Stage.RUN, message, self.link.text.decode(errors="replace").strip())

    def close(self) -> None:
        self.link.close()
        self.folder.cleanup()
