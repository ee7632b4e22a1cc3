"""The LSTM. docs/numba-lstm.md tells how it works."""

from nnbench.impls.numba.lstm.layers import lstm

__all__ = ["lstm"]
