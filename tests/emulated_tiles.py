"""Numba's recurrent cells as they run with AVX-512 and AMX, on any processor. It needs an NNBENCH_CACHE of its own."""

from functools import cache

from nnbench.impls.numba.simd import host

host.LANES, host.REGISTERS = 16, 32

# ruff: noqa: E402
from nnbench.impls.numba.simd import amx
from nnbench.impls.numba.simd.arithmetic import splat
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.conversions import even_bf16, odd_bf16
from nnbench.impls.numba.simd.memory import Variable, load, reinterpret, store
from nnbench.impls.numba.simd.tracing import stack_array
from nnbench.impls.numba.simd.values import builder


@cache
def unit_of(function):
    """The tiles, and the number of rows in each."""
    with builder().goto_entry_block():
        return stack_array("f32", 8 * 16 * 16), stack_array("s64", 8)


def row_of(tile, row):
    return unit_of(builder().function)[0] + (row * 16 + tile * 256)


def each_row(tile, body):
    for_range(0, unit_of(builder().function)[1][tile], 1, body)


def configure_tiles(rows):
    for tile, count in enumerate(rows):
        unit_of(builder().function)[1][tile] = count


def load_tile(tile, pointer, stride, read_once=False):
    each_row(tile, lambda row: store(row_of(tile, row), load(reinterpret(pointer + row * stride, "f32"), 16)))


def store_tile(tile, pointer, stride):
    each_row(tile, lambda row: store(pointer + row * stride, load(row_of(tile, row), 16)))


def zero_tile(tile):
    each_row(tile, lambda row: store(row_of(tile, row), splat(0, 16)))


def pairs(pointer, lanes):
    words = load(reinterpret(pointer, "s32"), lanes, "s32")
    return even_bf16(words), odd_bf16(words)


def multiply_tiles(sums, left, right):
    def multiply_row(row):
        total = Variable(splat(0, 16))

        def add(k):
            (x0, x1), (w0, w1) = pairs(row_of(left, row) + k, 1), pairs(row_of(right, k), 16)
            total.set(total.get() + (w0 * x0 + w1 * x1))

        for_range(0, 16, 1, add)
        store(row_of(sums, row), load(row_of(sums, row), 16) + total.get())

    each_row(sums, multiply_row)


amx.has_amx = lambda: True
for operation in configure_tiles, load_tile, store_tile, zero_tile, multiply_tiles:
    setattr(amx, operation.__name__, operation)

from nnbench.impls.numba import open_device
from nnbench.impls.numba.recurrent import elman, gru, lstm

__all__ = ["elman", "gru", "lstm", "open_device"]
