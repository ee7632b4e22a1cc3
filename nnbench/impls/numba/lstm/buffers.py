"""The memory that the kernels keep for themselves, and the formats of a product's left operand."""

from typing import Any, NamedTuple

import numpy as np

from nnbench.impls.numba.simd.arithmetic import select
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import address, load, pointer_to, store
from nnbench.impls.numba.simd.values import BITS, Pointer, Value
from nnbench.tensors.arrays import Array

BLOCK = 4 * LANES  # columns of a product: the four gates of one vector of cells
HUGE_PAGE = 2 << 20
# Not a number format: each 128 bytes hold the upper bf16 halves of 32 numbers, and then what those left over.
HALVES = "s32"


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def allocate(count: int, element: str = "f32") -> Pointer:
    """Zeros. Large ones lie in huge pages, which NumPy asks for from 4 MiB on: they fill a cache evenly."""
    size = count * BITS[element] // 8
    alignment = HUGE_PAGE if size >= HUGE_PAGE // 8 else 128
    block = np.zeros(round_up(size + 1, alignment) + alignment, np.uint8)
    return Pointer(block[-block.ctypes.data % alignment :][: size + 1], element)


def holding(values: Array, element: str) -> Pointer:
    pointer = allocate(values.size, element)
    pointer.code[: values.nbytes].view(values.dtype).reshape(values.shape)[...] = values
    return pointer


def advanced(pointer: Pointer, count: int) -> Pointer:
    return Pointer(pointer.code.view(np.uint8)[count * pointer.size :], pointer.element)


class Buffer(NamedTuple):
    """Channel n of row r lies at r * row_stride + n // LANES * vector_stride + n % LANES."""

    data: Pointer
    row_stride: int
    vector_stride: int = LANES

    def from_column(self, column: int) -> "Buffer":
        return self._replace(data=advanced(self.data, column))


def row_buffer(rows: int, width: int, element: str = "f32") -> Buffer:
    """An odd number of cache lines to a row, or of pairs of them, spreads the rows over the cache's sets."""
    unit = 16 if element == "f32" else 32
    stride = (round_up(width, unit) // unit | 1) * unit
    return Buffer(allocate(rows * stride, element), stride)


def cell_buffer(rows: int, cells: int, vectors: int) -> Buffer:
    """So many vectors for each vector of cells. All rows of those lie together, since one thread has them all."""
    row_stride = vectors * LANES
    return Buffer(allocate((rows | 1) * vectors * round_up(cells, LANES)), row_stride, (rows | 1) * row_stride)


def upper_halves(pointer: Pointer) -> Pointer:
    location = address(pointer)
    return pointer_to(location - ((location & 127) >> 1), "bf16")


def put(pointer: Pointer, value: Value) -> None:
    if pointer.element != HALVES:
        return store(pointer, value)
    upper = convert(value, "bf16")
    rest = value - convert(upper, "f32")
    store(upper_halves(pointer), upper)
    return store(upper_halves(pointer) + 32, select(rest == rest, rest, 0))  # infinity leaves nothing over


def get(pointer: Pointer) -> Any:
    if pointer.element != HALVES:
        return load(pointer, LANES)
    return load(upper_halves(pointer), LANES) + load(upper_halves(pointer) + 32, LANES)
