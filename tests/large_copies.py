"""Numba's concat and LRN, taking small tensors the ways that it takes large ones."""

from nnbench.impls.numba import open_device, reorder
from nnbench.impls.numba.concat import concat, masked_merge
from nnbench.impls.numba.lrn import lrn

reorder.LLC_BYTES = 1
masked_merge.MIN_TARGET_BYTES = 1

__all__ = ["concat", "lrn", "open_device"]
