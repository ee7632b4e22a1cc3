"""Measures AMX's peak rate, for the machine's limits."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.limbs import AMX_OPERAND_TYPES, LIMB_PRODUCTS, limb_count
from nnbench.impls.numba.recurrent.microkernels import A_TILES, B_TILES, C_TILES
from nnbench.impls.numba.simd import amx
from nnbench.impls.numba.simd.amx import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import THREADS
from nnbench.tensors.arrays import convert

ITERATIONS = 10_000
REPEATS = 8
TILE_ELEMENTS = TILE_ROWS * TILE_DEPTH
OPERATIONS_PER_PRODUCT = 2 * TILE_ROWS * TILE_COLUMNS * TILE_DEPTH


class PeakArgs(NamedTuple):
    factors: Pointer


@traced
def multiply_in_registers(args: PeakArgs) -> None:
    def iteration(_: Value) -> None:
        for c, (a, b) in zip(C_TILES, product(A_TILES, B_TILES), strict=True):
            amx.multiply_tiles(c, a, b)

    amx.configure_tiles([TILE_ROWS] * amx.TILES)
    for index, factor in enumerate(A_TILES + B_TILES):
        amx.zero_tile(C_TILES[index])
        amx.load_tile(factor, args.factors + index * TILE_ELEMENTS, TILE_DEPTH)
    for_range(0, ITERATIONS, 1, iteration)


def amx_peak_kernel(args: PeakArgs, _: int, __: int) -> None:
    multiply_in_registers(args)


def peak_rates(vector_rate: float, best_seconds: Callable[[list[BoundKernel]], float]) -> dict[str, float]:
    """Return the operations per second for each type: AMX's, less what its limbs cost, or the vectors' if more."""
    if not amx.has_amx():
        return dict.fromkeys(AMX_OPERAND_TYPES, vector_rate)
    factors = convert(np.random.default_rng(0).standard_normal(len(A_TILES + B_TILES) * TILE_ELEMENTS), "bf16")
    seconds = best_seconds([bind(amx_peak_kernel, PeakArgs(Pointer(factors, "bf16")), THREADS)] * REPEATS)
    bf16_rate = THREADS * ITERATIONS * len(C_TILES) * OPERATIONS_PER_PRODUCT / seconds
    return {
        type: max(vector_rate, bf16_rate / len(LIMB_PRODUCTS[limb_count(operand_type)]))
        for type, operand_type in AMX_OPERAND_TYPES.items()
    }
