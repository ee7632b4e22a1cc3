"""A rough count of a layer's cycles. It only has to rank the ways to decompose a problem, and predicts no time."""

from itertools import pairwise

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.recurrent.decomposition import Decomposition, microkernel_of, stripe_bounds
from nnbench.impls.numba.recurrent.microkernels import MicroKernel
from nnbench.impls.numba.recurrent.stages import stages_of
from nnbench.impls.numba.simd.amx import TILE_ROW_BYTES, TILE_ROWS
from nnbench.impls.numba.simd.host import F32_BYTES, L2_BYTES, LANES
from nnbench.impls.numba.threads import THREADS
from nnbench.tensors.layout import ceil_div

# From the processor: in a cycle, a core does two vector multiplications, and gets one vector from L2.
MULTIPLIERS = 2
WIDENING_ROWS = 0.5  # widening a vector to f32 is one instruction, which other units can run as well
VECTOR_BYTES = F32_BYTES * LANES
L2_FOR_WEIGHTS = L2_BYTES * 3 // 4  # the rest is for the operands and W x

# benchmarks/numba_costs.py measures these. They are from two Zen 5 cores.
CORE_BYTES_PER_CYCLE = 30  # from the last cache
UNHIDDEN_SHARE = 0.1  # of the shorter of such loads and the arithmetic, which overlap, but not wholly
FORK_CYCLES = 2000  # to hand work to the pool's other threads
PHASE_CYCLES = 250  # for a phase's calls, and the latency of its update
GATE_CYCLES = 12  # for the update of one vector of one gate
# It gives 1800 and 2.7 for cores that lie far apart. Near ones are several times as quick, so these lie in between.
BARRIER_CYCLES = 1100  # of two threads
EXCHANGE_BYTES_PER_CYCLE = 4  # of x and h, which the threads of a team write for one another

# An assumption, which keeps many threads from each streaming all the weights: 16 cores saturate the last cache.
BEYOND_L2_BYTES_PER_CYCLE = CORE_BYTES_PER_CYCLE * min(1, 16 / THREADS)


def arithmetic_cycles(microkernel: MicroKernel, rows: int, weights: float) -> float:
    if microkernel.uses_amx:  # one row of a weight tile in a cycle
        return weights * microkernel.weight_bytes * ceil_div(rows, TILE_ROWS) / TILE_ROW_BYTES
    if microkernel.weight_type == "s8":  # VNNI takes one multiplication for four bytes in a lane, and the others two
        return weights * rows / (LANES * (4 if microkernel.unit == "vnni" else 2)) / MULTIPLIERS
    vectors = weights / (2 * LANES if microkernel.unit == "dot" else LANES)
    widening = 0 if microkernel.weight_type == microkernel.operand_type else WIDENING_ROWS
    return vectors * (rows + widening) / MULTIPLIERS


def gemm_cycles(microkernel: MicroKernel, rows: int, weights: float, bytes_in_l2: float = L2_FOR_WEIGHTS) -> float:
    weight_bytes = weights * microkernel.weight_bytes
    beyond_l2 = max(0, weight_bytes - bytes_in_l2)
    misses = beyond_l2 / BEYOND_L2_BYTES_PER_CYCLE
    loading = (weight_bytes - beyond_l2) / VECTOR_BYTES + misses
    arithmetic = arithmetic_cycles(microkernel, rows, weights)
    return max(arithmetic, loading) + UNHIDDEN_SHARE * min(arithmetic, misses)


def striped_gemm_cycles(microkernel: MicroKernel, rows: int, weights: int, stripes: int) -> float:
    """A step multiplies one triangle of R with the rows of two steps, and the diagonal with its own."""
    triangle = weights * (stripes - 1) / (2 * stripes)
    diagonal = weights / stripes
    if stripes == 1 or weights * microkernel.weight_bytes <= L2_FOR_WEIGHTS:
        return gemm_cycles(microkernel, 2 * rows, triangle) + gemm_cycles(microkernel, rows, diagonal)
    # Only the diagonal block at which the steps turn round is still in L2.
    still_there = min(diagonal / stripes * microkernel.weight_bytes, L2_FOR_WEIGHTS)
    return gemm_cycles(microkernel, 2 * rows, triangle, 0) + gemm_cycles(microkernel, rows, diagonal, still_there)


def barrier_cycles(threads: int) -> float:
    """Each doubling of a team is taken to add half the cost of two threads' barrier."""
    return BARRIER_CYCLES * threads.bit_length() / 2 if threads > 1 else 0


def exchange_cycles(microkernel: MicroKernel, operands: float, threads: int) -> float:
    return operands * microkernel.operand_bytes / EXCHANGE_BYTES_PER_CYCLE if threads > 1 else 0


def phases_per_step(p: Recurrent) -> int:
    """Without stripes."""
    return len(stages_of(p, team_size=1)) + len({"proj", "ln"} & set(p.with_))


def stripe_columns(p: Recurrent, rows: int, decomposition: Decomposition) -> list[int]:
    """Return the columns of W or R that the busiest thread has, in each stripe of each stage."""
    microkernel = microkernel_of(p, rows)
    return [
        ceil_div(end - first, decomposition.team_size) * len(stage.r_slots) * LANES
        for stage in stages_of(p, decomposition.team_size)
        for first, end in pairwise(stripe_bounds(p, stage, microkernel, decomposition))
    ]


def step_cycles(p: Recurrent, rows: int, team_size: int, by_stripe: list[int]) -> float:
    """Without W x. `by_stripe` is what `stripe_columns` returns."""
    microkernel = microkernel_of(p, rows)
    phases = phases_per_step(p)
    stripes = len(by_stripe) if phases == 1 else 1
    columns = sum(by_stripe)
    weights = columns * p.sic
    if "proj" in p.with_:
        weights += ceil_div(p.dic, team_size) * p.dhc
    exchange_of_h = exchange_cycles(microkernel, rows * p.dhc, team_size)
    further_stripes = (stripes - 1) * (2 * PHASE_CYCLES + barrier_cycles(team_size))  # they have two GEMMs each
    waiting = phases * (PHASE_CYCLES + barrier_cycles(team_size) + exchange_of_h) + further_stripes
    return striped_gemm_cycles(microkernel, rows, weights, stripes) + GATE_CYCLES * rows * columns / LANES + waiting


def scan_cycles(p: Recurrent, decomposition: Decomposition) -> float:
    rows = ceil_div(p.mb, decomposition.microbatches)
    band_steps = max(1, min(decomposition.band_steps, p.t))
    band_rows = band_steps * rows
    microkernel = microkernel_of(p, band_rows)
    width = (p.slc + (p.l - 1) * p.input_width(1)) / p.l  # of an average layer
    by_stripe = stripe_columns(p, rows, decomposition)
    shares_x = (decomposition.fused and p.t > 1) or microkernel.uses_amx
    exchange_of_x = exchange_cycles(microkernel, band_rows * width, decomposition.team_size) if shares_x else 0
    band = gemm_cycles(microkernel, band_rows, sum(by_stripe) * width) + exchange_of_x
    transfers = ceil_div(p.t, decomposition.chunk_steps) * barrier_cycles(decomposition.team_size)
    return p.t * (band / band_steps + step_cycles(p, rows, decomposition.team_size, by_stripe)) + transfers


def layer_cycles(p: Recurrent, decomposition: Decomposition) -> float:
    scans_per_team = ceil_div(decomposition.microbatches * parallel_directions(p), decomposition.teams)
    threads = decomposition.teams * decomposition.team_size
    return scans_per_team * scan_cycles(p, decomposition) + (FORK_CYCLES if threads > 1 else 0)


def parallel_directions(p: Recurrent) -> int:
    """Those of bisum are not parallel, since the second adds to the first."""
    return 2 if p.dir == "bi" else 1
