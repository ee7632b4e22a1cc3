"""The memory that the kernels keep for themselves."""

from collections.abc import Hashable
from typing import NamedTuple

from nnbench.impls.numba.simd.amx import TILE_DEPTH
from nnbench.impls.numba.simd.host import LANES, LINE_FLOATS
from nnbench.impls.numba.simd.values import BITS, Pointer
from nnbench.tensors.arrays import Array, location_of
from nnbench.tensors.layout import ceil_div, round_up
from nnbench.tensors.tensor import aligned_bytes

SLOTS = 4
BLOCK = SLOTS * LANES  # of a GEMM's columns; stages.py tells which gates of which cells they are

ALIGNMENT = TILE_DEPTH * 8  # bytes, for the limbs of TILE_DEPTH split f32
HUGE_PAGE = 2 << 20
MIN_BYTES_FOR_HUGE_PAGES = 256 << 10
MIN_PIECE_BYTES = 32 << 10


class Arena:
    """Hands out zeroed memory from few pieces.

    Large pieces lie in huge pages, so that a problem's many packed matrices and buffers spread evenly over the sets
    of L2. NumPy asks Linux for huge pages from 4 MiB on, which the spare bytes of that alignment reach by themselves.
    """

    def __init__(self, expected_bytes: int) -> None:
        self.piece_bytes = max(expected_bytes, MIN_PIECE_BYTES)
        self.add_piece(self.piece_bytes)

    def add_piece(self, size: int) -> None:
        self.piece = aligned_bytes(size, HUGE_PAGE if size >= MIN_BYTES_FOR_HUGE_PAGES else ALIGNMENT, zeroed=True)
        self.location = location_of(self.piece)
        self.used = 0

    def allocate(self, count: int, element: str = "f32") -> Pointer:
        size = count * BITS[element] // 8
        if self.used + size > len(self.piece):
            self.add_piece(max(size, self.piece_bytes))
        start = self.used
        self.used += round_up(size, ALIGNMENT)
        return Pointer(self.piece[start : start + size], element, self.location + start)


def offset_by(pointer: Pointer, count: int) -> Pointer:
    """Add to a pointer on the host. It must come from an `Arena` or from `table`."""
    if not count:
        return pointer
    return Pointer(pointer.code, pointer.element, pointer.location + count * pointer.itemsize)


def strides_of(array: Array) -> list[int]:
    """Return an array's strides in elements."""
    itemsize = array.itemsize
    return [stride // itemsize for stride in array.strides]


def make_odd(count: int) -> int:
    """Round up to an odd number. Rows that lie an odd number of cache lines apart use all sets of a cache."""
    return count | 1


class Buffer(NamedTuple):
    """A matrix whose column n of row r lies at r * row_stride + n // LANES * vector_stride + n % LANES."""

    data: Pointer
    row_stride: int
    vector_stride: int = LANES
    rank_stride: int = 0  # if not 0, each rank gathers a copy of its own, which its GEMMs read

    def from_column(self, column: int) -> "Buffer":
        return self._replace(data=offset_by(self.data, column))


ZEROS = Buffer(Arena(0).allocate(BLOCK), row_stride=0, vector_stride=0)  # these strides make it a matrix of any size


class Workspace:
    """A team's buffers. Its scans follow one another, so those that ask for the same purpose and size share one."""

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.allocations: dict[tuple[Hashable, int, str], Pointer] = {}

    def shared(self, purpose: Hashable, count: int, element: str) -> Pointer:
        key = (purpose, count, element)
        if key not in self.allocations:
            self.allocations[key] = self.arena.allocate(count, element)
        return self.allocations[key]

    def row_major(self, purpose: Hashable, rows: int, width: int, element: str = "f32", copies: int = 1) -> Buffer:
        """Return a buffer for a GEMM's operand. Beyond its width, each row stays zero."""
        unit = LINE_FLOATS if element == "f32" else TILE_DEPTH
        stride = make_odd(ceil_div(width, unit)) * unit
        data = self.shared((purpose, width), copies * rows * stride, element)
        return Buffer(data, stride, rank_stride=rows * stride if copies > 1 else 0)

    def blocked(self, purpose: Hashable, rows: int, blocks: int, width: int = BLOCK) -> Buffer:
        """Return f32 as [block, row, width]. What one thread has of it then lies together."""
        block_stride = make_odd(rows) * width
        return Buffer(self.shared(purpose, blocks * block_stride, "f32"), width, block_stride)

    def by_cell(self, purpose: Hashable, rows: int, cells: int) -> Buffer:
        """Return one f32 for each cell of each row, in blocks of one vector."""
        return self.blocked(purpose, rows, ceil_div(cells, LANES), LANES)
