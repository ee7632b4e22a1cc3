"""Intel's matrix unit: eight tiles of up to 16 rows of 64 bytes, which multiply bf16 and add in f32."""

import ctypes
import sys
from functools import cache

from llvmlite import ir

from nnbench.impls.numba.simd.host import AVX512, FEATURES
from nnbench.impls.numba.simd.memory import load, store
from nnbench.impls.numba.simd.tracing import stack
from nnbench.impls.numba.simd.values import Operand, Pointer, branch, call, constant

TILE_ROWS, TILE_BYTES = 16, 64
ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA = 158, 0x1023, 18
TILE = ir.IntType(8)


@cache
def has_tiles() -> bool:
    """Linux lends the tiles only to a process that asks."""
    present = AVX512 and {"amx-tile", "amx-bf16"} <= FEATURES and sys.platform == "linux"
    return present and ctypes.CDLL(None).syscall(ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA) == 0


def shape_tiles(rows: list[Operand]) -> None:
    """The rows of each tile. Other libraries shape them too, and looking is much quicker than setting."""
    wanted, current = stack("u8", 64), stack("u8", 64)
    store(wanted, constant([1, *[0] * 15, *[TILE_BYTES, 0] * 8, *[0] * 32], "u8"))
    for tile, count in enumerate(rows):
        wanted[48 + tile] = count
    call("llvm.x86.sttilecfg", ir.VoidType(), current.code)
    differences = (load(wanted, 64, "u8") != load(current, 64, "u8")).view("s64")

    def configure() -> None:
        call("llvm.x86.ldtilecfg", ir.VoidType(), wanted.code)

    branch(differences != 0, configure)


def move_tile(instruction: str, tile: int, pointer: Pointer, stride: Operand) -> None:
    row_bytes = constant(stride, "s64") * pointer.size
    call(f"llvm.x86.{instruction}", ir.VoidType(), TILE(tile), pointer.code, row_bytes.code)


def load_tile(tile: int, pointer: Pointer, stride: Operand, once: bool = False) -> None:
    """What is read `once` does not push other data out of the first cache."""
    move_tile("tileloaddt164" if once else "tileloadd64", tile, pointer, stride)


def store_tile(tile: int, pointer: Pointer, stride: Operand) -> None:
    move_tile("tilestored64", tile, pointer, stride)


def zero_tile(tile: int) -> None:
    call("llvm.x86.tilezero", ir.VoidType(), TILE(tile))


def multiply_tiles(sums: int, left: int, right: int) -> None:
    """Row k of `right` holds, for each column, its elements 2k and 2k + 1."""
    call("llvm.x86.tdpbf16ps", ir.VoidType(), TILE(sums), TILE(left), TILE(right))
