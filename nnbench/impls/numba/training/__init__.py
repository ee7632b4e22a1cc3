"""The backward pass of the recurrent cells, and a step of training. docs/numba-recurrent.md tells how they work."""

from nnbench.impls.numba.training.layers import training

lstm = gru = elman = training
