"""On a GPU, PyTorch's LSTM is one call of cuDNN's."""

from nnbench.impls.torch.lstm import lstm

__all__ = ["lstm"]
