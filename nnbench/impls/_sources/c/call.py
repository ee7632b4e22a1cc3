"""A prepared call whose kernel runs in a program, on buffers between pages that cannot be accessed."""

import re
import shlex
import struct
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from nnbench.allowances import Allowances, bytes_of
from nnbench.child import describe_exit
from nnbench.impls._sources.c.link import Ending, Link, LinkLost, ProgramEnded, Stray
from nnbench.outcome import Kind, Stage, Stop
from nnbench.plugin import Call
from nnbench.tensors.arrays import Array, location_of
from nnbench.tensors.tensor import ALIGNMENT, GUARD, Tensors

REQUEST = struct.Struct("<5q")  # the operation, a buffer's number, a count, a gap and a poison byte
NANOSECONDS = struct.Struct("<q")
SANITIZER_SUMMARY = re.compile(r"^(?:SUMMARY: (?=\w+Sanitizer)|(?=.*: runtime error: ))(.*)", re.MULTILINE)
SCRATCH_ALIGNMENT = 64
SCRATCH_POISON = 0xFF
HOST_BALLAST = 256 << 20  # bytes that are read to empty the caches
BOARD_BALLAST = 64 << 20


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


class Buffer(NamedTuple):
    name: str
    size: int  # bytes
    element_size: int
    alignment: int  # that it has even where it ends at a guard page


class ProgramCall(Call):
    """Only one end of a buffer can touch a guard page, so the buffers change ends from one upload to the next.

    At the start of its pages, a tensor has the address modulo ALIGNMENT that the checker gave it. It is timed there.
    """

    def __init__(self, tensors: Tensors, scratch: Mapping[str, int], allow: Allowances) -> None:
        self.tensors = tensors
        self.overread = bytes_of("overread", allow)
        aligned = bytes_of("aligned", allow)
        self.buffers = [
            Buffer(name, tensor.data.nbytes, tensor.dtype.itemsize, max(tensor.dtype.itemsize, aligned))
            for name, tensor in tensors.items()
        ]
        self.buffers += [Buffer(name, size, 1, max(SCRATCH_ALIGNMENT, aligned)) for name, size in scratch.items()]
        self.aligned_sides = cycle([Operation.PLACE_AT_END, Operation.PLACE_AT_START])
        # Where the checker has chosen odd addresses, they come first.
        self.unaligned_sides = cycle([Operation.PLACE_AT_START, Operation.PLACE_AT_END])
        self.side: Operation | None = None

    def start(self, program: bytes, launcher: str, keeps_file: bool) -> None:
        """A sanitizer needs the program's file to name source lines. Otherwise it goes early, before any kill."""
        self.launcher = launcher
        self.folder = tempfile.TemporaryDirectory(prefix="nnbench-")
        path = Path(self.folder.name, Path(self.folder.name).name)  # a name of its own, also in a folder on a board
        path.write_bytes(program)
        path.chmod(0o700)
        command = ["/bin/sh", "-c", launcher.replace("{}", shlex.quote(str(path)))] if launcher else [str(path)]
        try:
            self.link = Link(command, may_hang=bool(launcher))
            with self.reporting():
                self.link.wait_for_greeting()
        finally:
            if not keeps_file:
                self.folder.cleanup()
        self.allocate()

    def restart(self) -> None:
        """A new process takes over behind the same link. So new weights meet no static data from old ones."""
        self.request(Operation.RESTART)
        self.allocate()

    def allocate(self) -> None:
        self.side = None
        for buffer in self.buffers:
            self.request(Operation.ALLOCATE, count=buffer.size, gap=ALIGNMENT + buffer.alignment + self.overread)

    def request(self, operation: Operation, buffer: int = 0, count: int = 0, gap: int = 0, poison: int = 0) -> None:
        self.link.send(REQUEST.pack(operation, buffer, count, gap, poison))

    def stored_bytes(self, name: str) -> Array:
        return self.tensors[name].raw[GUARD:-GUARD]

    def misalignment(self, name: str) -> int:
        return (location_of(self.tensors[name].raw) + GUARD) % ALIGNMENT if name in self.tensors else 0

    def place(self, side: Operation) -> None:
        self.side = side
        for number, buffer in enumerate(self.buffers):
            if side == Operation.PLACE_AT_START:
                gap = self.misalignment(buffer.name) // buffer.alignment * buffer.alignment
            else:
                gap = self.overread + -(buffer.size + self.overread) % buffer.alignment
            poison = int(self.tensors[buffer.name].raw[-1]) if buffer.name in self.tensors else SCRATCH_POISON
            self.request(side, number, gap=gap, poison=poison)

    def place_for_timing(self) -> None:
        if self.side != Operation.PLACE_AT_START:
            self.place(Operation.PLACE_AT_START)

    def upload(self) -> None:
        is_unaligned = any(map(self.misalignment, self.tensors))
        self.place(next(self.unaligned_sides if is_unaligned else self.aligned_sides))
        for number, name in enumerate(self.tensors):
            self.request(Operation.RECEIVE, number)
            self.link.send(self.stored_bytes(name))

    def run(self) -> None:
        self.run_calls(1)

    def download(self) -> None:
        for number in range(len(self.buffers)):
            self.request(Operation.CHECK_SLACK, number)
        for number in range(len(self.tensors)):
            self.request(Operation.SEND, number)
        self.run_calls(0, map(self.stored_bytes, self.tensors))  # its reply comes even if all tensors are empty

    def evict_caches(self) -> None:
        self.place_for_timing()
        self.request(Operation.EVICT_CACHES, count=BOARD_BALLAST if self.launcher else HOST_BALLAST)

    def seconds(self, calls: int) -> float:
        self.place_for_timing()
        return self.run_calls(calls)

    def run_calls(self, calls: int, earlier_replies: Iterable[Any] = ()) -> float:
        """Returns their time by the program's clock."""
        self.request(Operation.RUN, count=calls)
        elapsed = bytearray(NANOSECONDS.size)
        with self.reporting():
            self.link.receive([*earlier_replies, elapsed])
        return float(NANOSECONDS.unpack(elapsed)[0]) / 1e9

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
            return
        except ProgramEnded as ended:
            kind, message = self.explain(ended.ending)
        except LinkLost as loss:
            kind = Kind.LOST_LINK if self.launcher else Kind.CRASH
            message = str(loss)
        self.link.close()
        self.folder.cleanup()
        raise Stop(kind, Stage.RUN, message, self.link.text.decode(errors="replace").strip())

    def explain(self, ending: Ending) -> tuple[Kind, str]:
        if ending.out_of_memory:
            return Kind.MEMORY, "not enough memory: the program could not allocate its buffers"
        if not ending.stray:
            report = SANITIZER_SUMMARY.search(self.link.text.decode(errors="replace"))
            return Kind.CRASH, report[1] if report else f"the program ended with {describe_exit(ending.exit_code)}"
        buffer = self.buffers[ending.buffer]
        unit = "element" if buffer.name in self.tensors else "byte"
        if ending.offset < 0:
            place = f"{unit} {(-ending.offset - 1) // buffer.element_size + 1} before {buffer.name}"
        else:
            place = f"{unit} {(ending.offset - buffer.size) // buffer.element_size + 1} after {buffer.name}"
        if ending.stray == Stray.WRITE:
            return Kind.OUT_OF_BOUNDS, f"{place} was written"
        return Kind.STRAY_READ, f"{place} was read"
