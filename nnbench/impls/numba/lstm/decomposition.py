"""How a problem is cut up: among the threads, and into pieces that fit a core's cache."""

from typing import NamedTuple

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.lstm.buffers import GATES, LINE_FLOATS
from nnbench.impls.numba.lstm.costs import L2_FOR_WEIGHTS, layer_cycles, parallel_directions, step_cycles
from nnbench.impls.numba.lstm.gemm import MAX_ROWS
from nnbench.impls.numba.lstm.microkernels import GOOD_FMA_ROWS, MicroKernel, fma_microkernel, microkernel_for
from nnbench.impls.numba.simd.amx import TILE_ROWS
from nnbench.impls.numba.simd.host import L2_BYTES, LANES
from nnbench.impls.numba.threads import THREADS
from nnbench.tensors.layout import ceil_div, round_up

# A chunk has enough rows, over all its steps, that W is read seldom; and few enough that their x stays in L2.
MIN_CHUNK_ROWS = 64
MAX_CHUNK_ROWS = 256
L2_FOR_X = L2_BYTES // 3
MIN_CHUNK_STEPS = 2  # so that a step never overwrites the h that it reads
BAND_STEPS = GOOD_FMA_ROWS  # at batch 1, so many steps fill a tile
MIN_FUSED_FMA_ROWS = 8


class Decomposition(NamedTuple):
    """Each direction of each microbatch is a scan. A team runs one scan at a time, and shares out its cells."""

    microbatches: int
    teams: int
    team_size: int
    stripes: int  # of R; stripes.py explains them
    chunk_steps: int  # that the buffers hold
    band_steps: int  # that one GEMM with W covers

    @property
    def input_splits(self) -> int:
        """The calls that a GEMM with W takes. With several bands in a chunk, each step makes one for the next band."""
        return self.band_steps if self.band_steps < self.chunk_steps else 1


def decompose(p: Lstm) -> Decomposition:
    microbatches, teams, team_size = min(thread_arrangements(p), key=lambda choice: layer_cycles(p, *choice))
    rows = ceil_div(p.mb, microbatches)
    _, stripes = step_cycles(p, rows, team_size)
    chunk_steps = choose_chunk_steps(p, rows)
    band_steps = chunk_steps
    # A barrier costs up to 0.5 µs, which dominates at batch 1 with small weights. W x in short bands hides it.
    if team_size > 1 and rows == 1 and rereading_w_is_cheap(p, chunk_steps, team_size):
        band_steps = min(BAND_STEPS, chunk_steps)
    return Decomposition(microbatches, teams, team_size, stripes, chunk_steps, band_steps)


def thread_arrangements(p: Lstm) -> list[tuple[int, int, int]]:
    """Return the choices of microbatches, teams and team size that are worth costing."""
    directions = parallel_directions(p)
    fewest = ceil_div(p.mb, MAX_ROWS)
    choices = {(fewest, 1, 1)}
    for team_size in {THREADS // teams for teams in range(1, THREADS + 1)}:
        teams = THREADS // team_size
        enough_for_all_teams = min(p.mb, round_up(fewest, ceil_div(teams, directions)))
        for microbatches in (fewest, enough_for_all_teams):
            choices.add((microbatches, min(teams, microbatches * directions), team_size))
    return sorted(choices)


def widest_input(p: Lstm) -> int:
    return max(p.slc, p.input_width(p.l - 1))


def choose_chunk_steps(p: Lstm, rows: int) -> int:
    microkernel = microkernel_for(p.dt, MAX_CHUNK_ROWS)
    operand_bytes = microkernel.weight_bytes if microkernel.uses_amx else 4
    chunk_rows = min(max(L2_FOR_X // (widest_input(p) * operand_bytes), MIN_CHUNK_ROWS), MAX_CHUNK_ROWS)
    chunks = max(1, round(p.t * rows / chunk_rows))
    return max(MIN_CHUNK_STEPS, ceil_div(p.t, chunks))


def weight_bytes_per_thread(p: Lstm, microkernel: MicroKernel, input_width: int, team_size: int) -> int:
    """Of W and R together."""
    return GATES * p.dhc * (input_width + p.sic) * microkernel.weight_bytes // team_size


def rereading_w_is_cheap(p: Lstm, chunk_rows: int, team_size: int) -> bool:
    """Tell whether W x costs no more in bands than for a whole chunk at once."""
    microkernel = microkernel_for(p.dt, chunk_rows)
    return not microkernel.uses_amx and weight_bytes_per_thread(p, microkernel, widest_input(p), team_size) <= L2_BYTES


def fuses_input(p: Lstm, layer: int, rows: int, team_size: int) -> bool:
    """Tell whether each step multiplies [x h] by [W R]. That spares the buffer for W x, but reads W in every step."""
    if p.t == 1:
        return True
    microkernel = microkernel_for(p.dt, rows)
    min_rows = TILE_ROWS if microkernel.uses_amx else MIN_FUSED_FMA_ROWS
    weight_bytes = weight_bytes_per_thread(p, microkernel, p.input_width(layer), team_size)
    return rows >= min_rows and weight_bytes <= L2_FOR_WEIGHTS


def recurrent_microkernel(p: Lstm, rows: int, stripes: int) -> MicroKernel:
    """With stripes, most GEMMs have the rows of two steps."""
    microkernel = microkernel_for(p.dt, rows)
    return fma_microkernel(p.dt, 2 * rows) if stripes > 1 and not microkernel.uses_amx else microkernel


def stripe_bounds(p: Lstm, microkernel: MicroKernel, decomposition: Decomposition) -> list[int]:
    """Return the first block of each stripe, and the end. Each thread's share of a stripe is whole cache lines of h."""
    blocks = ceil_div(p.dhc, LANES)
    granule = decomposition.team_size * max(LINE_FLOATS, microkernel.k_step) // LANES
    granules = ceil_div(blocks, granule)
    stripes = decomposition.stripes
    return sorted({min(blocks, granules * stripe // stripes * granule) for stripe in range(stripes + 1)})
