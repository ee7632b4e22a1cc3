"""The order of the GEMMs within a chunk of steps.

With few rows, a step takes as long as reading R does. So the cells are cut into stripes, which even steps go through
forwards and odd steps backwards, as a symmetric Gauss-Seidel sweep does. When a stripe's turn comes, the stripes behind
it already have their new h. One reading of its weights for those then serves both this step and the next:

    forwards     h of stripe 0          h of stripe 1          h of stripe 2
    stripe 0     this step              added by step before   added by step before
    stripe 1     this step and next     this step              added by step before
    stripe 2     this step and next     this step and next     this step

With n stripes, a step reads (n + 1) / 2n of R. One stripe is the ordinary step.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nnbench.impls.numba.kernel import BoundKernel
from nnbench.impls.numba.recurrent.decomposition import Decomposition
from nnbench.impls.numba.recurrent.team import KernelCall, Phase


def is_backwards(step: int) -> bool:
    return step % 2 == 1


class OffDiagonal(NamedTuple):
    """The GEMMs with the h of all stripes on one side of a stripe. They add to its W x."""

    two_steps: BoundKernel
    one_step: BoundKernel


class Stripe(NamedTuple):
    diagonal: BoundKernel  # the GEMM with the stripe's own h, whose epilogue is the cell update
    input_gemm: BoundKernel | None = None  # W x for a band of steps, unless `diagonal` includes it
    lower: OffDiagonal | None = None
    upper: OffDiagonal | None = None

    def calls(self, step: int, starts_chunk: bool) -> list[KernelCall]:
        """Return the GEMMs with R."""
        behind, ahead = (self.upper, self.lower) if is_backwards(step) else (self.lower, self.upper)
        calls = []
        if behind:
            calls.append((behind.two_steps, step))
        if ahead and starts_chunk:  # no step before has added it
            calls.append((ahead.one_step, step))
        return [*calls, (self.diagonal, step)]


def chunk_phases(
    stripes: list[Stripe], later_stages: list[Stripe], steps: range, decomposition: Decomposition
) -> Iterator[Phase]:
    """Each stripe of a step is a phase, and so is each of its later stages, which are not cut up.

    W x of the first band begins the first phase. It needs no barrier, since a thread reads only what it has written
    itself. That of each further band overlaps the barriers of the band before it.
    """
    splits = decomposition.input_splits
    band_steps = decomposition.band_steps
    input_gemms = [stripe.input_gemm for stripe in stripes + later_stages if stripe.input_gemm]
    first_band = [(gemm, steps.start * splits + split) for gemm in input_gemms for split in range(splits)]
    for step in steps:
        step_in_band = (step - steps.start) % band_steps
        next_band = step - step_in_band + band_steps
        for stripe in (stripes[::-1] if is_backwards(step) else stripes) + later_stages:
            calls = stripe.calls(step, starts_chunk=step == steps.start)
            ahead = []
            if stripe.input_gemm and next_band in steps:
                ahead = [(stripe.input_gemm, next_band * splits + step_in_band)]
            if first_band:  # nothing may overlap the barrier after x is gathered
                yield Phase(first_band + ahead + calls)
                first_band = []
            else:
                yield Phase(calls, overlapped=ahead)
