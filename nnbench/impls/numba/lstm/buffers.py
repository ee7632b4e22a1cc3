"""The memory that the kernels keep for themselves."""

from collections.abc import Hashable
from typing import NamedTuple

from nnbench.impls.numba.simd.amx import TILE_DEPTH
from nnbench.impls.numba.simd.host import CACHE_LINE, LANES
from nnbench.impls.numba.simd.values import BITS, Pointer
from nnbench.tensors.arrays import Array, location_of
from nnbench.tensors.layout import ceil_div, round_up
from nnbench.tensors.tensor import aligned_bytes

GATES = 4
BLOCK = GATES * LANES  # a block of a GEMM's columns holds the gates i, f, z and o of one vector of cells
I, F, Z, O = range(GATES)
GATE_ORDER = "ifzo"

LINE_FLOATS = CACHE_LINE // 4
ALIGNMENT = TILE_DEPTH * 8  # bytes, for the limbs of TILE_DEPTH split f32
HUGE_PAGE = 2 << 20
MIN_BYTES_FOR_HUGE_PAGES = 256 << 10


def allocate(count: int, element: str = "f32") -> Pointer:
    """Allocate zeros. Large buffers lie in huge pages, so that they spread evenly over the sets of L2.

    NumPy asks Linux for huge pages from 4 MiB on, which the spare bytes of that alignment reach by themselves.
    """
    size = count * BITS[element] // 8
    block = aligned_bytes(size, HUGE_PAGE if size >= MIN_BYTES_FOR_HUGE_PAGES else ALIGNMENT, zeroed=True)
    return Pointer(block, element, location_of(block))


def offset_by(pointer: Pointer, count: int) -> Pointer:
    """Add to a pointer on the host. It must come from `allocate` or `table`."""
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

    def from_column(self, column: int) -> "Buffer":
        return Buffer(offset_by(self.data, column), self.row_stride, self.vector_stride)


class Workspace:
    """A team's buffers. Its scans follow one another, so those that ask for the same purpose and size share one."""

    def __init__(self) -> None:
        self.allocations: dict[tuple[Hashable, int, str], Pointer] = {}

    def shared(self, purpose: Hashable, count: int, element: str) -> Pointer:
        key = (purpose, count, element)
        if key not in self.allocations:
            self.allocations[key] = allocate(count, element)
        return self.allocations[key]

    def row_major(self, purpose: Hashable, rows: int, width: int, element: str = "f32") -> Buffer:
        """Return a buffer for a GEMM's operand. Beyond its width, each row stays zero."""
        unit = LINE_FLOATS if element == "f32" else TILE_DEPTH
        stride = make_odd(ceil_div(width, unit)) * unit
        return Buffer(self.shared((purpose, width), rows * stride, element), stride)

    def blocked(self, purpose: Hashable, rows: int, cells: int, vectors: int) -> Buffer:
        """Return f32 as [vector of cells, row, vectors, lane]. What one thread has of it then lies together."""
        rows = make_odd(rows)
        data = self.shared(purpose, rows * vectors * round_up(cells, LANES), "f32")
        return Buffer(data, row_stride=vectors * LANES, vector_stride=rows * vectors * LANES)
