"""The Numba kernels with fixed cache sizes and without AMX, so that a problem takes the same route on any machine."""

from nnbench.impls.numba.simd import amx, host

host.L2_BYTES = 1 << 20
host.LLC_BYTES = 32 << 20
amx.has_amx = lambda: False

# ruff: noqa: E402
from nnbench.impls.numba import open_device
from nnbench.impls.numba.concat import concat
from nnbench.impls.numba.contract import contract
from nnbench.impls.numba.lrn import lrn
from nnbench.impls.numba.recurrent import lstm

__all__ = ["concat", "contract", "lrn", "lstm", "open_device"]
