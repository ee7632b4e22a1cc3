"""torch.nn.functional.local_response_norm, which PyTorch composes from pooling, and its gradient by autograd."""

import torch
from torch.nn.functional import local_response_norm

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers import decline_if
from nnbench.tensors.tensor import Tensors


def lrn(problem: Lrn, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    decline_if(problem.alg == "within", "PyTorch's LRN has no --alg=within")
    decline_if(problem.ls % 2 == 0 and problem.even != "low", "PyTorch's even windows are those of --even=low")
    decline_if(0 in problem.dims, "PyTorch's LRN has no empty input")
    operands = Operands(tensors, device)

    def operand(name: str) -> torch.Tensor:
        """The function needs a spatial axis, and its view of more than two needs them row-major."""
        values: torch.Tensor = operands.take(name, () if len(problem.dims) == 5 else None)
        return values[..., None] if len(problem.dims) == 2 else values

    def forward(x: torch.Tensor) -> torch.Tensor:
        # In a 16-bit type it would round the squares and their sum to that type.
        return local_response_norm(x.float(), problem.ls, problem.alpha, problem.beta, problem.k).to(x.dtype)

    src = operand("src")
    if not problem.backward:
        return ArrayCall(lambda: {"dst": forward(src)}, operands, torch.inference_mode)
    diff_dst = operand("diff_dst")
    with device.scope():
        dst = forward(src.requires_grad_())

    def backward() -> dict[str, torch.Tensor]:
        return {"diff_src": torch.autograd.grad(dst, src, diff_dst, retain_graph=True)[0]}

    return ArrayCall(backward, operands)
