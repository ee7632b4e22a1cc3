"""A rough count of the LSTM's cycles. It only has to rank the ways to decompose a problem, and predicts no time."""

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.lstm.buffers import BLOCK, GATES
from nnbench.impls.numba.lstm.microkernels import MicroKernel, microkernel_for
from nnbench.impls.numba.simd.amx import TILE_ROW_BYTES, TILE_ROWS
from nnbench.impls.numba.simd.host import L2_BYTES, LANES
from nnbench.tensors.layout import ceil_div

L2_FOR_WEIGHTS = L2_BYTES * 3 // 4
L2_BYTES_PER_CYCLE = 32
BEYOND_L2_BYTES_PER_CYCLE = 12  # from the last cache, or from another core
FMAS_PER_CYCLE = 2 * LANES
WIDENING_ROWS = 0.5  # widening 16-bit weights to f32 costs as much as so many more rows
UNHIDDEN_FRACTION = 1 / 4  # of the shorter of arithmetic and loading, which overlap, but not wholly

BARRIER_CYCLES = 700  # for each doubling of a team's size
FORK_CYCLES = 5000  # to hand work to the pool's other threads
CELL_UPDATE_CYCLES = 60  # for a vector of cells
STRIPE_CYCLES = 500  # for a further stripe's calls, and the wait for its cell update

STRIPE_COUNTS = (2, 3, 4)  # with four, a step reads 5/8 of R; more would come no lower than half
CLEARLY_MORE = 1.3


def arithmetic_cycles(microkernel: MicroKernel, rows: int, weight_bytes: float) -> float:
    if microkernel.uses_amx:
        return weight_bytes * ceil_div(rows, TILE_ROWS) / TILE_ROW_BYTES  # one row of a weight tile per cycle
    widening = 0 if microkernel.weight_type == "f32" else WIDENING_ROWS
    return weight_bytes / microkernel.weight_bytes * (rows + widening) / FMAS_PER_CYCLE


def load_cycles(weight_bytes: float, bytes_in_l2: float) -> float:
    beyond_l2 = max(0, weight_bytes - bytes_in_l2)
    return min(weight_bytes, bytes_in_l2) / L2_BYTES_PER_CYCLE + beyond_l2 / BEYOND_L2_BYTES_PER_CYCLE


def gemm_cycles(microkernel: MicroKernel, rows: int, weight_bytes: float, bytes_in_l2: float = L2_FOR_WEIGHTS) -> float:
    arithmetic = arithmetic_cycles(microkernel, rows, weight_bytes)
    loading = load_cycles(weight_bytes, bytes_in_l2)
    return max(arithmetic, loading) + UNHIDDEN_FRACTION * min(arithmetic, loading)


def is_bandwidth_bound(microkernel: MicroKernel, rows: int, weight_bytes: int) -> bool:
    """Tell whether stripes are worth a thought."""
    if microkernel.uses_amx:
        # Stripes alternate between two numbers of rows. Only misses in L2 repay configuring the tiles so often.
        return 2 * rows <= TILE_ROWS and weight_bytes > L2_FOR_WEIGHTS
    return load_cycles(weight_bytes, L2_FOR_WEIGHTS) > CLEARLY_MORE * arithmetic_cycles(microkernel, rows, weight_bytes)


def striped_gemm_cycles(microkernel: MicroKernel, rows: int, weight_bytes: int, stripes: int) -> float:
    """A step multiplies one triangle of R with the rows of two steps, and the diagonal with its own."""
    triangle = weight_bytes * (stripes - 1) / (2 * stripes)
    diagonal = weight_bytes / stripes
    if weight_bytes <= L2_FOR_WEIGHTS:
        triangle_in_l2 = triangle
        diagonal_in_l2 = diagonal
    else:  # only the diagonal block at which the steps turn round is still there
        triangle_in_l2 = 0
        diagonal_in_l2 = min(diagonal / stripes, L2_FOR_WEIGHTS)
    two_steps = gemm_cycles(microkernel, 2 * rows, triangle, triangle_in_l2)
    return two_steps + gemm_cycles(microkernel, rows, diagonal, diagonal_in_l2)


def step_cycles(p: Lstm, rows: int, team_size: int) -> tuple[float, int]:
    """Return the cycles of one step with the best number of stripes, and that number."""
    microkernel = microkernel_for(p.dt, rows)
    vectors = ceil_div(p.dhc, LANES * team_size)  # of cells, for each thread
    weights_per_cell = GATES * p.sic
    phases = 1
    if "proj" in p.with_:
        weights_per_cell += p.dic
        phases += 1
    if "ln" in p.with_:
        phases += 1
    weight_bytes = vectors * LANES * weights_per_cell * microkernel.weight_bytes

    barrier = 0
    exchange_of_h = 0.0
    if team_size > 1:
        barrier = BARRIER_CYCLES * team_size.bit_length()
        exchange_of_h = rows * p.dhc * microkernel.weight_bytes / BEYOND_L2_BYTES_PER_CYCLE
    fixed = CELL_UPDATE_CYCLES * vectors * rows + phases * (barrier + exchange_of_h)

    choices = [(fixed + gemm_cycles(microkernel, rows, weight_bytes), 1)]
    if phases == 1 and p.t > 1 and is_bandwidth_bound(microkernel, rows, weight_bytes):
        for stripes in STRIPE_COUNTS:
            gemms = striped_gemm_cycles(microkernel, rows, weight_bytes, stripes)
            choices.append((fixed + gemms + (stripes - 1) * (STRIPE_CYCLES + barrier), stripes))
    return min(choices)


def input_cycles(p: Lstm, rows: int, team_size: int) -> float:
    """Return the cycles of W x for all steps of an average layer."""
    width = (p.slc + (p.l - 1) * p.input_width(1)) / p.l
    microkernel = microkernel_for(p.dt, rows * p.t)
    columns = BLOCK * ceil_div(p.dhc, LANES * team_size)
    x_bytes = p.t * rows * width * microkernel_for(p.dt, rows).weight_bytes  # every thread reads them all
    gemm = gemm_cycles(microkernel, rows * p.t, columns * width * microkernel.weight_bytes)
    return gemm + x_bytes / BEYOND_L2_BYTES_PER_CYCLE


def layer_cycles(p: Lstm, microbatches: int, teams: int, team_size: int) -> float:
    rows = ceil_div(p.mb, microbatches)
    scans_per_team = ceil_div(microbatches * parallel_directions(p), teams)
    scan = p.t * step_cycles(p, rows, team_size)[0] + input_cycles(p, rows, team_size)
    fork = FORK_CYCLES if teams * team_size > 1 else 0
    return scans_per_team * scan + fork


def parallel_directions(p: Lstm) -> int:
    """Those of bisum are not parallel, since the second adds to the first."""
    return 2 if p.dir == "bi" else 1
