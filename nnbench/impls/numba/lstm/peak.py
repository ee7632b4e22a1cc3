"""The most that the matrix unit can do for each type, for the machine's limits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import Step, bind
from nnbench.impls.numba.lstm.buffers import IN_PIECES, PIECES, RUN
from nnbench.impls.numba.lstm.tiles import MEETINGS
from nnbench.impls.numba.simd import amx
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value, repeat
from nnbench.impls.numba.threads import THREADS
from nnbench.tensors.arrays import convert

TURNS = 10_000


class Factors(NamedTuple):
    values: Pointer


@traced
def spin_tiles(plan: Factors) -> None:
    def turn(_: Value) -> None:
        for sums in range(4):
            amx.multiply_tiles(sums, 4 + sums // 2, 6 + sums % 2)

    amx.shape_tiles([amx.TILE_ROWS] * 8)
    for tile in range(4):
        amx.zero_tile(tile)
        amx.load_tile(4 + tile, plan.values + tile * amx.TILE_ROWS * RUN, RUN)
    repeat(0, TURNS, 1, turn)


def spin(plan: Factors, _: int, __: int) -> None:
    spin_tiles(plan)


def peak_rates(vector_rate: float, least_seconds: Callable[[list[Step]], float]) -> dict[str, float]:
    """Operations per second: of products that never leave the tiles, or of vectors if that is more."""
    if not amx.has_tiles():
        return dict.fromkeys(IN_PIECES, vector_rate)
    values = convert(np.random.default_rng(0).standard_normal(4 * amx.TILE_ROWS * RUN), "bf16")
    seconds = least_seconds([bind(spin, Factors(Pointer(values, "bf16")), THREADS)] * 8)
    rate = THREADS * TURNS * 4 * 2 * amx.TILE_ROWS**2 * RUN / seconds
    return {type: max(vector_rate, rate / len(MEETINGS[PIECES[element]])) for type, element in IN_PIECES.items()}
