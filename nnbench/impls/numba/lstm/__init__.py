"""The LSTM. docs/numba-lstm.md tells how it works."""

from nnbench.impls.numba.lstm.network import lstm

__all__ = ["lstm"]
