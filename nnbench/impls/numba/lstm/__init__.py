"""The LSTM. docs/numba-lstm.md tells how it works."""

from nnbench.impls.numba.lstm.layers import recurrent as lstm

__all__ = ["lstm"]
