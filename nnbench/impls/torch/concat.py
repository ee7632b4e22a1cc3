"""torch.cat, into the tensor itself. A change of layout from or into blocks takes further copies."""

import torch

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.formulas import as_stored, changes_blocks, stored_concat_formula
from nnbench.impls._peers.types import needs_saturation
from nnbench.impls.torch.library import LIBRARY
from nnbench.tensors.tensor import Tensors


def through_blocks(problem: Concat, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    operands = Operands(as_stored(tensors), device)
    *sources, dst = map(operands.take, tensors)
    formula = stored_concat_formula(LIBRARY, problem)

    def compute() -> None:
        dst.copy_(formula(*sources))

    return ArrayCall(compute, operands, torch.inference_mode)


def concat(problem: Concat, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    decline_if(problem.attr_scales, "torch.cat has no scales")
    decline_if(needs_saturation(problem.sdt, problem.ddt), "PyTorch's casts neither round nor saturate")
    if changes_blocks(problem):
        return through_blocks(problem, tensors, device)
    operands = Operands(tensors, device)
    *sources, dst = map(operands.take, tensors)

    def compute() -> None:
        torch.cat(sources, problem.axis, out=dst)

    return ArrayCall(compute, operands, torch.inference_mode)
