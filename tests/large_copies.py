"""Numba's concat, taking small tensors the ways that it takes large ones."""

from nnbench.impls.numba import open_device, reorder
from nnbench.impls.numba.concat import concat, masked_merge

reorder.LLC_BYTES = 1
masked_merge.MIN_TARGET_BYTES = 1

__all__ = ["concat", "open_device"]
