"""The order of the GEMMs within a chunk of steps.

With few rows, a step takes as long as reading R does. So the cells are cut into stripes, which even steps go through
forwards and odd steps backwards, as a symmetric Gauss-Seidel sweep does. When a stripe's turn comes, the stripes behind
it already have their new h. One reading of its weights for those then serves both this step and the next:

    forwards     h of stripe 0          h of stripe 1          h of stripe 2
    stripe 0     this step              added by step before   added by step before
    stripe 1     this step and next     this step              added by step before
    stripe 2     this step and next     this step and next     this step

With n stripes, a step reads (n + 1) / 2n of R. One stripe is the ordinary LSTM step.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnbench.impls.numba.kernel import BoundKernel
from nnbench.impls.numba.lstm.decomposition import Decomposition
from nnbench.impls.numba.lstm.team import Phase


class OffDiagonal(NamedTuple):
    """The GEMMs with the h of all stripes on one side of a stripe. They add to its W x."""

    two_steps: BoundKernel
    one_step: BoundKernel


class Stripe(NamedTuple):
    diagonal: BoundKernel  # the GEMM with the stripe's own h, whose epilogue is the cell update
    input_gemm: BoundKernel | None = None  # W x for a band of steps, unless `diagonal` includes it
    lower: OffDiagonal | None = None
    upper: OffDiagonal | None = None

    def gemms(self, backwards: bool, starts_chunk: bool) -> list[BoundKernel]:
        behind = self.upper if backwards else self.lower
        ahead = self.lower if backwards else self.upper
        gemms = []
        if behind:
            gemms.append(behind.two_steps)
        if ahead and starts_chunk:  # no step before has added it
            gemms.append(ahead.one_step)
        return [*gemms, self.diagonal]


def chunk_phases(
    stripes: list[Stripe], after_stripes: Sequence[BoundKernel], steps: range, decomposition: Decomposition
) -> Iterator[Phase]:
    """W x of the first band comes first. That of each further band overlaps the barriers of the band before it."""
    splits = decomposition.input_splits
    band_steps = decomposition.band_steps
    input_gemms = [stripe.input_gemm for stripe in stripes if stripe.input_gemm]
    if input_gemms:
        yield Phase([(gemm, steps.start * splits + split) for gemm in input_gemms for split in range(splits)])
    for step in steps:
        backwards = step % 2 == 1
        step_in_band = (step - steps.start) % band_steps
        next_band = step - step_in_band + band_steps
        for stripe in reversed(stripes) if backwards else stripes:
            overlapped = []
            if stripe.input_gemm and next_band in steps:
                overlapped.append((stripe.input_gemm, next_band * splits + step_in_band))
            yield Phase([(gemm, step) for gemm in stripe.gemms(backwards, step == steps.start)], overlapped)
        for kernel in after_stripes:
            yield Phase([(kernel, step)])
