"""The Elman network, on the kernels that all recurrent cells share."""

from nnbench.impls.numba.recurrent.layers import recurrent as elman

__all__ = ["elman"]
