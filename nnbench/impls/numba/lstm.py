"""The LSTM, on the kernels that all recurrent cells share."""

from nnbench.impls.numba.recurrent.layers import recurrent as lstm

__all__ = ["lstm"]
