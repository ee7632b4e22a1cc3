"""cuDNN: the copy that PyTorch's CUDA build brings, on memory that PyTorch holds."""

from nnbench.errors import Unavailable
from nnbench.impls import torch
from nnbench.plugin import Device, Engine

# docs/peers.md tells where it needs each.
allow = "finite+running-sum"


def open_device(engine: Engine) -> Device:
    if engine.kind == "cpu":
        raise Unavailable("it runs only on NVIDIA GPUs")
    return torch.open_device(Engine("gpu", engine.index))
