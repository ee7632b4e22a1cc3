"""How a problem is cut up: among the threads, and into pieces that fit a core's cache. choices.py picks a way."""

from math import lcm
from typing import NamedTuple

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.recurrent.buffers import SLOTS
from nnbench.impls.numba.recurrent.int8_microkernels import int8_microkernel
from nnbench.impls.numba.recurrent.microkernels import MicroKernel, microkernel_for, vector_microkernel
from nnbench.impls.numba.recurrent.stages import Stage
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.tensors.layout import ceil_div


class Decomposition(NamedTuple):
    """Each direction of each microbatch is a scan. A team runs one scan at a time, and shares out its cells."""

    microbatches: int
    teams: int
    team_size: int
    chunk_steps: int  # that the buffers hold
    band_steps: int  # that one GEMM with W covers
    stripes: int = 1  # of R; stripes.py explains them
    fused: bool = False  # each step multiplies [x h] by [W R], which spares the buffer for W x

    @property
    def input_splits(self) -> int:
        """The calls that a GEMM with W takes. With several bands in a chunk, each step makes one for the next band."""
        return self.band_steps if self.band_steps < self.chunk_steps else 1

    def team_of(self, direction: int, microbatch: int, are_parallel: bool) -> int:
        """Deal the scans out to the teams. Directions that are not parallel share a team."""
        first_scan = direction * self.microbatches if are_parallel else 0
        return (first_scan + microbatch) % self.teams


def scheme_of(p: Recurrent) -> str:
    """Return the value of --quant, which not every cell has."""
    return p.quant if isinstance(p, Quantisable) else "none"


def microkernel_of(p: Recurrent, rows: int, slots: int = SLOTS) -> MicroKernel:
    if isinstance(p, Quantisable) and p.quant != "none":
        return int8_microkernel(int(p.levels), rows, slots)
    return microkernel_for(p.dt, rows, slots)


def recurrent_microkernel(p: Recurrent, stage: Stage, rows: int, stripes: int) -> MicroKernel:
    """With stripes, most GEMMs have the rows of two steps."""
    slots = len(stage.r_slots)
    microkernel = microkernel_of(p, rows, slots)
    return vector_microkernel(p.dt, 2 * rows, slots) if stripes > 1 and not microkernel.uses_amx else microkernel


def stripe_bounds(p: Recurrent, stage: Stage, microkernel: MicroKernel, decomposition: Decomposition) -> list[int]:
    """Return the first block of each stripe, and the end. Each thread's share of a stripe is whole cache lines of h."""
    blocks = stage.blocks(p.dhc)
    line_cells = CACHE_LINE // microkernel.operand_bytes if decomposition.team_size > 1 else 1
    share_cells = lcm(stage.cells_per_block, line_cells, microkernel.k_step)
    granule = decomposition.team_size * share_cells // stage.cells_per_block
    granules = ceil_div(blocks, granule)
    stripes = decomposition.stripes
    return sorted({min(blocks, granules * stripe // stripes * granule) for stripe in range(stripes + 1)})
