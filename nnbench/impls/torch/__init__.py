"""PyTorch, on the CPU unless --engine asks for a CUDA GPU."""

from nnbench.impls._peers import installed, require_cpu
from nnbench.plugin import Device, Engine


def open_device(engine: Engine) -> Device:
    installed("torch", "torch")
    from nnbench.impls.torch.device import open_cpu, open_cuda

    if engine.kind == "gpu":
        return open_cuda(engine.index)
    require_cpu(engine)
    return open_cpu()
