"""The kernels of the LSTM, the GRU and the Elman network. docs/numba-recurrent.md tells how they work."""

from nnbench.impls.numba.recurrent.layers import recurrent

lstm = gru = elman = recurrent
