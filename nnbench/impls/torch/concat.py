"""torch.cat, into the tensor itself."""

import torch

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.types import needs_saturation
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    decline_if(problem.attr_scales, "torch.cat has no scales")
    decline_if(needs_saturation(problem.sdt, problem.ddt), "PyTorch's casts neither round nor saturate")
    operands = Operands(tensors, device)
    *sources, dst = map(operands.take, tensors)

    def compute() -> None:
        torch.cat(sources, problem.axis, out=dst)

    return ArrayCall(compute, operands, torch.inference_mode)
