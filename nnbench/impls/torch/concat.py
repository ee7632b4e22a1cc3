"""torch.cat, into the tensor itself."""

import torch

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.types import needs_saturation
from nnbench.impls.torch.call import Operands, TorchCall
from nnbench.impls.torch.device import TorchDevice
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, device: TorchDevice) -> TorchCall:
    decline_if(problem.attr_scales, "torch.cat has no scales")
    decline_if(needs_saturation(problem.sdt, problem.ddt), "PyTorch's casts neither round nor saturate")
    operands = Operands(tensors, device)
    *sources, dst = map(operands.take, tensors)

    def compute() -> None:
        torch.cat(sources, problem.axis, out=dst)

    return TorchCall(compute, operands)
