"""The memory that the kernels keep for themselves, and the formats of a product's left operand."""

from collections.abc import Hashable
from functools import cache, reduce
from math import inf
from operator import add
from typing import NamedTuple

from nnbench.impls.numba.simd.arithmetic import select
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import address, load, pointer_to, store
from nnbench.impls.numba.simd.values import BITS, Pointer, Value
from nnbench.tensors.arrays import Array, location_of
from nnbench.tensors.layout import ceil_div, round_up
from nnbench.tensors.tensor import aligned_bytes

BLOCK = 4 * LANES  # columns of a product: the four gates of one vector of cells
HUGE_PAGE = 2 << 20
# The matrix unit knows only bf16, but an f16 is exactly two of those and an f32 three. In its operands the element
# type only tells the room that a number takes: that of RUN numbers holds their first pieces, then their second ones.
IN_PIECES = {"bf16": "bf16", "f16": "s32", "f32": "s64"}
PIECES = {"bf16": 1, "s32": 2, "s64": 3}
RUN = 32


def allocate(count: int, element: str = "f32") -> Pointer:
    """Zeros. Large ones lie in huge pages, which NumPy asks for from 4 MiB on: they fill a cache evenly."""
    size = count * BITS[element] // 8
    alignment = HUGE_PAGE if size >= HUGE_PAGE // 8 else 256
    block = aligned_bytes(size, alignment, zeroed=True)
    return Pointer(block, element, location_of(block))


def advanced(pointer: Pointer, count: int) -> Pointer:
    """Within an allocation or a table."""
    return Pointer(pointer.code, pointer.element, pointer.location + count * pointer.size) if count else pointer


def strides_of(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


class Buffer(NamedTuple):
    """Channel n of row r lies at r * row_stride + n // LANES * vector_stride + n % LANES."""

    data: Pointer
    row_stride: int
    vector_stride: int = LANES

    def from_column(self, column: int) -> "Buffer":
        return self._replace(data=advanced(self.data, column))


class Workspace:
    """A team's buffers. Its passes follow one another, so those that ask for the same purpose and size share one."""

    def __init__(self) -> None:
        self.memory = cache(lambda key, count, element: allocate(count, element))

    def rows(self, purpose: Hashable, rows: int, width: int, element: str = "f32") -> Buffer:
        """An odd number of cache lines or of runs to a row spreads the rows over the cache's sets."""
        unit = 16 if element == "f32" else RUN
        stride = (ceil_div(width, unit) | 1) * unit
        return Buffer(self.memory((purpose, width), rows * stride, element), stride)

    def cells(self, purpose: Hashable, rows: int, cells: int, vectors: int) -> Buffer:
        """So many vectors for each vector of cells. All rows of those lie together, since one thread has them all."""
        data = self.memory(purpose, (rows | 1) * vectors * round_up(cells, LANES), "f32")
        return Buffer(data, vectors * LANES, (rows | 1) * vectors * LANES)


def piece_places(pointer: Pointer) -> list[Pointer]:
    location = address(pointer)
    offset = location & (RUN * pointer.size - 1)
    first = pointer_to(location - offset + offset // (pointer.size // 2), "bf16")
    return [first + RUN * piece for piece in range(PIECES[pointer.element])]


def put(pointer: Pointer, value: Value) -> None:
    if PIECES.get(pointer.element, 1) == 1:
        store(pointer, value)
        return
    for place in piece_places(pointer):
        bits = value.view("s32")
        store(place, (bits >> 16).cast("bf16"))
        value = select(abs(value) == inf, 0, value - (bits & -0x10000).view("f32"))


def get(pointer: Pointer) -> Value:
    places = [pointer] if PIECES.get(pointer.element, 1) == 1 else piece_places(pointer)
    return reduce(add, (load(place, LANES) for place in places))
