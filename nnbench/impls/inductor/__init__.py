"""torch.compile with its default back end, on the CPU unless --engine asks for a CUDA GPU."""

from nnbench.impls._peers import installed
from nnbench.plugin import Device, Engine

allow = "saturate"


def open_device(engine: Engine) -> Device:
    installed("torch", "inductor")
    from nnbench.impls._arrays import torch

    return torch.open_device(engine)
