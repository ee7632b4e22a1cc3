"""Numba's concat, taking small tensors the ways that it takes large ones."""

from nnbench.impls.numba import copying, open_device, splicing
from nnbench.impls.numba.concat import concat

copying.LAST_CACHE = splicing.LEAST_BYTES = 1

__all__ = ["concat", "open_device"]
