"""A prepared call whose kernel runs in a program, on buffers between pages that cannot be accessed."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from nnbench.allowances import Allowances, bytes_of
from nnbench.impls._sources.c.link import Ending, ProgramEnded, Stray
from nnbench.impls._sources.c.program import Operation, Program
from nnbench.impls._sources.description import SCRATCH_POISON
from nnbench.outcome import Kind, Stop
from nnbench.plugin import Call
from nnbench.tensors.arrays import Array, location_of
from nnbench.tensors.layout import round_up
from nnbench.tensors.tensor import ALIGNMENT, GUARD, Tensor, Tensors

NANOSECONDS = struct.Struct("<q")
SCRATCH_ALIGNMENT = 64
HOST_BALLAST = 256 << 20  # bytes that are read to empty the caches
BOARD_BALLAST = 64 << 20


class Buffer(NamedTuple):
    name: str
    size: int  # bytes
    element_size: int
    alignment: int  # that it has even where it ends at a guard page


def misalignment(tensor: Tensor) -> int:
    return (location_of(tensor.raw) + GUARD) % ALIGNMENT


def is_unaligned(tensors: Tensors) -> bool:
    return any(map(misalignment, tensors.values()))


class ProgramCall(Call):
    """Only one end of a buffer can touch a guard page, so the buffers change ends from one upload to the next.

    At the start of its pages, a tensor has the address modulo ALIGNMENT that the checker gave it. It is timed there.
    """

    def __init__(self, program: Program, tensors: Tensors, scratch: Mapping[str, int], allow: Allowances) -> None:
        self.program = program
        self.token = object()  # it stands for this call, so that the program does not keep the call alive
        self.tensors = tensors
        self.overread = bytes_of("overread", allow)
        aligned = bytes_of("aligned", allow)
        self.buffers = [
            Buffer(name, tensor.data.nbytes, tensor.dtype.itemsize, max(tensor.dtype.itemsize, aligned))
            for name, tensor in tensors.items()
        ]
        self.buffers += [Buffer(name, size, 1, max(SCRATCH_ALIGNMENT, aligned)) for name, size in scratch.items()]
        self.side: Operation | None = None

    @property
    def has_program(self) -> bool:
        return self.program.user is self.token

    def take_program(self) -> None:
        self.program.hand_to(self.token)
        self.side = None
        for buffer in self.buffers:
            widest_gap = ALIGNMENT + buffer.alignment + self.overread
            self.program.request(Operation.ALLOCATE, count=buffer.size, gap=widest_gap)

    def stored_bytes(self, name: str) -> Array:
        return self.tensors[name].raw[GUARD:-GUARD]

    def place(self, side: Operation) -> None:
        self.side = side
        for number, buffer in enumerate(self.buffers):
            tensor = self.tensors.get(buffer.name)
            if side == Operation.PLACE_AT_START:
                wanted = misalignment(tensor) if tensor else 0
                gap = wanted - wanted % buffer.alignment
            else:
                readable = buffer.size + self.overread
                gap = round_up(readable, buffer.alignment) - buffer.size
            poison = int(tensor.raw[-1]) if tensor else SCRATCH_POISON
            self.program.request(side, number, gap=gap, poison=poison)

    def resume(self) -> None:
        """Another call may have used the program meanwhile. The tensors here are as the last download left them."""
        if not self.has_program:
            self.upload()

    def place_for_timing(self) -> None:
        self.resume()
        if self.side != Operation.PLACE_AT_START:
            self.place(Operation.PLACE_AT_START)

    def upload(self) -> None:
        if not self.has_program:
            self.take_program()
        sides = self.program.unaligned_sides if is_unaligned(self.tensors) else self.program.aligned_sides
        self.place(next(sides))
        for number, name in enumerate(self.tensors):
            self.program.request(Operation.RECEIVE, number)
            self.program.link.send(self.stored_bytes(name))

    def run(self) -> None:
        self.resume()
        self.run_calls(1)

    def download(self) -> None:
        self.resume()
        for number in range(len(self.buffers)):
            self.program.request(Operation.CHECK_SLACK, number)
        for number in range(len(self.tensors)):
            self.program.request(Operation.SEND, number)
        self.run_calls(0, map(self.stored_bytes, self.tensors))  # its reply comes even if all tensors are empty

    def evict_caches(self) -> None:
        self.place_for_timing()
        self.program.request(Operation.EVICT_CACHES, count=BOARD_BALLAST if self.program.launcher else HOST_BALLAST)

    def seconds(self, calls: int) -> float:
        self.place_for_timing()
        return self.run_calls(calls)

    def run_calls(self, calls: int, earlier_replies: Iterable[Any] = ()) -> float:
        """Returns their time by the program's clock."""
        self.program.request(Operation.RUN, count=calls)
        elapsed = bytearray(NANOSECONDS.size)
        try:
            with self.program.reporting():
                self.program.link.receive([*earlier_replies, elapsed])
        except ProgramEnded as ended:
            explain = self.stray_access if ended.ending.stray else self.misaligned_access
            raise explain(ended.ending) from None
        return float(NANOSECONDS.unpack(elapsed)[0]) / 1e9

    def misaligned_access(self, ending: Ending) -> Stop:
        message = self.program.crash_message(ending)
        # The checker tells of the odd addresses that it has chosen, but knows nothing of those beside a guard page.
        if self.side == Operation.PLACE_AT_END and not is_unaligned(self.tensors):
            message += ", likely at a misaligned access; --allow=aligned:N states a need for buffers that are aligned"
        return self.program.stop(Kind.CRASH, message)

    def stray_access(self, ending: Ending) -> Stop:
        buffer = self.buffers[ending.buffer]
        unit = "element" if buffer.name in self.tensors else "byte"
        if ending.offset < 0:
            side = "before"
            bytes_between = -ending.offset - 1
        else:
            side = "after"
            bytes_between = ending.offset - buffer.size
        place = f"{unit} {bytes_between // buffer.element_size + 1} {side} {buffer.name}"
        if ending.stray == Stray.WRITE:
            return self.program.stop(Kind.OUT_OF_BOUNDS, f"{place} was written")
        advice = "; --allow=overread:N states a need for N bytes there" if side == "after" else ""
        return self.program.stop(Kind.STRAY_READ, f"{place} was read{advice}")
