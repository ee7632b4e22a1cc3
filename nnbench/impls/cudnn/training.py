"""On a GPU, PyTorch's autograd calls cuDNN's backward passes."""

from nnbench.impls.torch.training import elman, gru, lstm

__all__ = ["elman", "gru", "lstm"]
