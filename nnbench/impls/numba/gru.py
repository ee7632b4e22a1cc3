"""The GRU, on the kernels that all recurrent cells share."""

from nnbench.impls.numba.recurrent.layers import recurrent as gru

__all__ = ["gru"]
