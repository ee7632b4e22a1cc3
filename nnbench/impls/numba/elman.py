"""The Elman network, on the kernels that all recurrent cells share."""

from nnbench.impls.numba.lstm.layers import recurrent as elman

__all__ = ["elman"]
