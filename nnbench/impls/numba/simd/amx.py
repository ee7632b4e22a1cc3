"""Intel's AMX: eight tile registers of up to 16 rows of 64 bytes, and a product that takes bf16 and adds in f32."""

import ctypes
import sys
from functools import cache

from llvmlite import ir

from nnbench.impls.numba.simd.control import branch
from nnbench.impls.numba.simd.host import AVX512, FEATURES
from nnbench.impls.numba.simd.memory import load, store
from nnbench.impls.numba.simd.tracing import stack_array
from nnbench.impls.numba.simd.values import Operand, Pointer, call, constant

TILES = 8
TILE_ROWS = 16
TILE_ROW_BYTES = 64
TILE_COLUMNS = TILE_ROW_BYTES // 4  # f32 in a row of an accumulator
TILE_DEPTH = TILE_ROW_BYTES // 2  # bf16 in a row of a left operand: how far one product gets along k
TILE_NUMBER = ir.IntType(8)

# Linux's names.
SYS_ARCH_PRCTL = 158
ARCH_REQ_XCOMP_PERM = 0x1023
XFEATURE_XTILEDATA = 18

# LDTILECFG reads a palette number, then each tile's bytes per row as 16 bits, and then each tile's rows as 8 bits.
CONFIG_BYTES = 64
CONFIG_ROW_BYTES_AT = 16
CONFIG_ROWS_AT = 48
PALETTE = 1


@cache
def has_amx() -> bool:
    """Tell whether AMX can be used. Linux grants it only to a process that asks, which this does."""
    if not (AVX512 and {"amx-tile", "amx-bf16"} <= FEATURES and sys.platform == "linux"):
        return False
    return bool(ctypes.CDLL(None).syscall(SYS_ARCH_PRCTL, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0)


def configure_tiles(rows: list[Operand]) -> None:
    """Give each tile its number of rows.

    Other libraries configure the tiles too, so every kernel has to. Reading the configuration is much quicker than
    loading it, so it is loaded only if it differs.
    """
    template = [0] * CONFIG_BYTES
    template[0] = PALETTE
    for tile in range(TILES):
        template[CONFIG_ROW_BYTES_AT + 2 * tile] = TILE_ROW_BYTES

    wanted = stack_array("u8", CONFIG_BYTES)
    current = stack_array("u8", CONFIG_BYTES)
    store(wanted, constant(template, "u8"))
    for tile, count in enumerate(rows):
        wanted[CONFIG_ROWS_AT + tile] = count
    call("llvm.x86.sttilecfg", ir.VoidType(), current.code)
    differing_bytes = (load(wanted, CONFIG_BYTES, "u8") != load(current, CONFIG_BYTES, "u8")).bitcast("s64")

    def configure() -> None:
        call("llvm.x86.ldtilecfg", ir.VoidType(), wanted.code)

    branch(differing_bytes != 0, configure)


def _transfer(instruction: str, tile: int, pointer: Pointer, stride: Operand) -> None:
    stride_bytes = constant(stride, "s64") * pointer.itemsize
    call(f"llvm.x86.{instruction}", ir.VoidType(), TILE_NUMBER(tile), pointer.code, stride_bytes.code)


def load_tile(tile: int, pointer: Pointer, stride: Operand, read_once: bool = False) -> None:
    """Load a tile. `read_once` hints that the data should not push other data out of L1."""
    _transfer("tileloaddt164" if read_once else "tileloadd64", tile, pointer, stride)


def store_tile(tile: int, pointer: Pointer, stride: Operand) -> None:
    _transfer("tilestored64", tile, pointer, stride)


def zero_tile(tile: int) -> None:
    call("llvm.x86.tilezero", ir.VoidType(), TILE_NUMBER(tile))


def multiply_tiles(c: int, a: int, b: int) -> None:
    """Compute C += A B. B is in VNNI layout: its row k holds, column by column, the elements 2k and 2k + 1."""
    call("llvm.x86.tdpbf16ps", ir.VoidType(), TILE_NUMBER(c), TILE_NUMBER(a), TILE_NUMBER(b))
