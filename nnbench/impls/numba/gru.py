"""The GRU, on the kernels that all recurrent cells share."""

from nnbench.impls.numba.lstm.layers import recurrent as gru

__all__ = ["gru"]
