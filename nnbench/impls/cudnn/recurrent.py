"""On a GPU, each of PyTorch's recurrent networks is one call of cuDNN's."""

from nnbench.impls.torch.recurrent import elman, gru, lstm

__all__ = ["elman", "gru", "lstm"]
