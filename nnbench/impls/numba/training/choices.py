"""How training is cut up. It follows inference, but the whole sequence is one chunk."""

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.recurrent.choices import decompose
from nnbench.impls.numba.recurrent.costs import FORK_CYCLES, MULTIPLIERS
from nnbench.impls.numba.recurrent.decomposition import Decomposition
from nnbench.impls.numba.simd.host import F32_BYTES, LANES, LLC_BYTES
from nnbench.impls.numba.threads import THREADS
from nnbench.tensors.layout import ceil_div

MAX_BAND_BYTES = LLC_BYTES // 8  # of x, which each panel of W reads again
MIN_CYCLES_PER_THREAD = 8 * FORK_CYCLES  # of a layer's products, which take several forks and barriers


def decompose_training(p: Recurrent) -> Decomposition:
    whole = p.t + 1  # so that the last h does not take the place of the first
    if not p.mb:
        return Decomposition(microbatches=1, teams=1, team_size=1, chunk_steps=whole, band_steps=whole)
    inference = decompose(p)
    band_steps = inference.band_steps
    if band_steps == inference.chunk_steps:
        step_bytes = ceil_div(p.mb, inference.microbatches) * p.widest_input * F32_BYTES
        bands = ceil_div(p.t * step_bytes, MAX_BAND_BYTES)
        band_steps = ceil_div(p.t, bands) if bands > 1 else whole
    return inference._replace(chunk_steps=whole, band_steps=band_steps, fused=False)


def product_threads(p: Recurrent) -> int:
    """Return the threads that pack the weights and multiply for their gradients."""
    rows = p.t * p.mb + LANES  # packing a weight costs about as much as multiplying it by a few rows
    cycles = rows * p.dhc * p.products_per_cell() // (p.l * LANES * MULTIPLIERS)
    return max(1, min(THREADS, cycles // MIN_CYCLES_PER_THREAD))
