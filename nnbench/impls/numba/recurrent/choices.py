"""Lists the ways to decompose a problem that are worth costing, and picks the cheapest."""

from collections.abc import Iterator
from functools import lru_cache

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.recurrent.costs import (
    FORK_CYCLES,
    L2_FOR_WEIGHTS,
    layer_cycles,
    parallel_directions,
    phases_per_step,
)
from nnbench.impls.numba.recurrent.decomposition import Decomposition, microkernel_of, scheme_of
from nnbench.impls.numba.recurrent.gemm import MAX_ROWS
from nnbench.impls.numba.recurrent.microkernels import GOOD_ROWS, MicroKernel
from nnbench.impls.numba.recurrent.stages import stages_of
from nnbench.impls.numba.simd.amx import TILE_ROWS
from nnbench.impls.numba.simd.host import L2_BYTES, LLC_BYTES
from nnbench.impls.numba.threads import THREADS
from nnbench.tensors.layout import ceil_div, round_up

# A chunk has enough rows, over all its steps, that W is read seldom; and few enough that their x stays in L2.
MIN_CHUNK_ROWS = 64
MAX_CHUNK_ROWS = 256
L2_FOR_X = L2_BYTES // 3
MIN_CHUNK_STEPS = 2  # so that a step never overwrites the h that it reads
MIN_FUSED_ROWS = 8
# Each microbatch reads all the weights. Beyond so many bytes for a thread, that is slower than sharing out the cells.
MAX_REREAD_WEIGHT_BYTES = L2_BYTES + LLC_BYTES // (4 * THREADS)
MIN_STRIPE_CELLS = 32  # of each thread
MAX_STRIPES = 4  # with four, a step reads 5/8 of R; more would come no lower than half


@lru_cache(maxsize=16)  # a check prepares a problem again for new weights
def decompose(p: Recurrent) -> Decomposition:
    simplest = next(candidates(p))
    if layer_cycles(p, simplest) < 2 * FORK_CYCLES:  # then a second thread cannot help, so planning can be quick
        return simplest
    return min(candidates(p), key=lambda decomposition: layer_cycles(p, decomposition))


def candidates(p: Recurrent) -> Iterator[Decomposition]:
    """The first is that of one thread."""
    for microbatches, teams, threads in thread_arrangements(p):
        rows = ceil_div(p.mb, microbatches)
        chunk_steps = choose_chunk_steps(p, rows)
        shared = Decomposition(microbatches, teams, threads, chunk_steps, band_steps=chunk_steps)
        if fuses_input(p, rows, threads):
            yield shared._replace(fused=True)
            continue
        # At batch 1 with small weights, the barriers dominate. W x in short bands gives the threads work meanwhile.
        if threads > 1 and rows == 1 and rereading_w_is_cheap(p, chunk_steps, threads):
            shared = shared._replace(band_steps=min(GOOD_ROWS, chunk_steps))
        yield from with_stripes(p, rows, shared)


def thread_arrangements(p: Recurrent) -> list[tuple[int, int, int]]:
    """Return choices of the microbatches, the teams, and the threads of each team."""
    directions = parallel_directions(p)
    keeps_batch_whole = scheme_of(p) == "dynamic"  # the range of h covers all rows
    fewest = 1 if keeps_batch_whole else ceil_div(p.mb, MAX_ROWS)
    choices = {(fewest, 1, 1)}
    for threads in {THREADS // teams for teams in range(1, THREADS + 1)}:
        teams = THREADS // threads
        enough_for_all_teams = min(p.mb, round_up(fewest, ceil_div(teams, directions)))
        may_reread = weight_bytes_per_thread(p, microkernel_of(p, p.mb), threads) <= MAX_REREAD_WEIGHT_BYTES
        for microbatches in (fewest, enough_for_all_teams if may_reread and not keeps_batch_whole else fewest):
            choices.add((microbatches, min(teams, microbatches * directions), threads))
    return sorted(choices)


def with_stripes(p: Recurrent, rows: int, decomposition: Decomposition) -> Iterator[Decomposition]:
    """Stripes need a step of one phase. They help only with floats, and where the rows of two steps fit one tile."""
    yield decomposition
    tile_rows = TILE_ROWS if microkernel_of(p, rows).uses_amx else GOOD_ROWS
    if p.t > 1 and 2 * rows <= tile_rows and phases_per_step(p) == 1 and scheme_of(p) == "none":
        most = p.dhc // (MIN_STRIPE_CELLS * decomposition.team_size)
        yield from (decomposition._replace(stripes=stripes) for stripes in range(2, min(most, MAX_STRIPES) + 1))


def choose_chunk_steps(p: Recurrent, rows: int) -> int:
    x_row_bytes = p.widest_input * microkernel_of(p, MAX_CHUNK_ROWS).operand_bytes
    chunk_rows = min(max(L2_FOR_X // x_row_bytes, MIN_CHUNK_ROWS), MAX_CHUNK_ROWS)
    chunks = max(1, round(p.t * rows / chunk_rows))
    return max(MIN_CHUNK_STEPS, ceil_div(p.t, chunks))


def weight_bytes_per_thread(p: Recurrent, microkernel: MicroKernel, team_size: int) -> float:
    """Of W and R together."""
    return len(p.gates) * p.dhc * (p.widest_input + p.sic) * microkernel.weight_bytes // team_size


def rereading_w_is_cheap(p: Recurrent, chunk_rows: int, team_size: int) -> bool:
    """Tell whether W x costs no more in bands than for a whole chunk at once."""
    microkernel = microkernel_of(p, chunk_rows)
    return not microkernel.uses_amx and weight_bytes_per_thread(p, microkernel, team_size) <= L2_BYTES


def fuses_input(p: Recurrent, rows: int, team_size: int) -> bool:
    """A fused GEMM reads W in every step. It cannot keep W x and R h apart, and takes only floats, and only h."""
    first_stage, *later_stages = stages_of(p, team_size)
    if later_stages or first_stage.w_slots != first_stage.r_slots or scheme_of(p) != "none":
        return False
    microkernel = microkernel_of(p, rows)
    min_rows = TILE_ROWS if microkernel.uses_amx else MIN_FUSED_ROWS
    return p.t == 1 or (rows >= min_rows and weight_bytes_per_thread(p, microkernel, team_size) <= L2_FOR_WEIGHTS)
