"""PyTorch, on the CPU unless --engine asks for a CUDA GPU."""

from nnbench.impls._peers import installed
from nnbench.plugin import Device, Engine

allow = "saturate+saturate-pairs"


def open_device(engine: Engine) -> Device:
    installed("torch", "torch").backends.cudnn.allow_tf32 = False
    from nnbench.impls._arrays import torch

    return torch.open_device(engine)
