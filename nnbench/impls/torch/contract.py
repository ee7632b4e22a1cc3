"""PyTorch's reductions, into the tensor itself wherever the result has its type."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls._peers import decline_if
from nnbench.impls.torch.call import Operands, TorchCall
from nnbench.impls.torch.device import TorchDevice
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import FLOATS, TYPES

SELECTIONS = {"max": "amax", "min": "amin"}


def sum_type(problem: Contract, src: torch.Tensor) -> torch.dtype:
    """The narrowest type in which PyTorch keeps the accuracy of an f32 sum, or the exactness of an integer one."""
    if problem.sdt not in FLOATS:
        return torch.int64 if problem.alg == "sum" else torch.float64
    # On the CPU it would keep a product, and each thread's part of a lone sum, in the source's type.
    lossy = not src.is_cuda and (problem.alg == "prod" or (problem.alg == "sum" and problem.length == src.numel()))
    return src.dtype if problem.ddt == problem.sdt and not lossy else torch.float32


def reduction(problem: Contract, src: torch.Tensor) -> Callable[..., torch.Tensor]:
    """It takes `out`."""
    alg, axes = problem.alg, problem.axes
    if alg in ("max", "min", "all", "any"):
        return partial(getattr(torch, SELECTIONS.get(alg, alg)), src, axes, keepdim=True)
    dtype = sum_type(problem, src)
    if alg in ("sum", "mean"):
        return partial(getattr(torch, alg), src, axes, keepdim=True, dtype=dtype)
    if alg == "prod":
        decline_if(axes[-1] - axes[0] >= len(axes), "torch.prod takes one axis, or adjacent ones")
        if len(axes) > 1:
            src = src.view(
                *problem.dims[: axes[0]], *[1] * (len(axes) - 1), problem.length, *problem.dims[axes[-1] + 1 :]
            )
        return partial(torch.prod, src, axes[-1], keepdim=True, dtype=dtype)
    decline_if(problem.sdt not in FLOATS, "PyTorch has no norm of integers")
    decline_if(alg in LP_NORMS and (problem.eps or "power" in alg), "PyTorch's norms have no eps, and take the root")
    power = {"l1": 1, "l2": 2}.get(alg, problem.p)
    return partial(torch.linalg.vector_norm, src, power, axes, keepdim=True, dtype=dtype)


def saturated(result: torch.Tensor, type: str) -> torch.Tensor:
    whole = result.double().round_().nan_to_num_() if result.is_floating_point() else result.long()
    return whole.clamp_(TYPES[type].least, TYPES[type].greatest)


def contract(problem: Contract, tensors: Tensors, device: TorchDevice) -> TorchCall:
    decline_if(not problem.axes, "PyTorch takes an empty list of axes as all of them")
    decline_if(not problem.length and problem.alg in SELECTIONS, "PyTorch has no max or min of nothing")
    operands = Operands(tensors, device)
    # Merging axes must give a view.
    src = operands.take("src", operands.dense("src") if problem.alg == "prod" and len(problem.axes) > 1 else None)
    reduce = reduction(problem, src)
    if problem.alg in ("all", "any"):
        with device.scope():
            truths = {"dst": reduce()}  # bool is PyTorch's form of this result

        def decide() -> dict[str, torch.Tensor]:
            reduce(out=truths["dst"])
            return truths

        return TorchCall(decide, operands)
    dst = operands.take("dst").permute(*np.argsort(problem.source_axes))
    direct = dst.dtype == (src.dtype if problem.alg in SELECTIONS else sum_type(problem, src))

    def compute() -> None:
        if direct:
            reduce(out=dst)
        else:
            dst.copy_(reduce() if problem.ddt in FLOATS else saturated(reduce(), problem.ddt))

    return TorchCall(compute, operands)
