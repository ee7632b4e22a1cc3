"""PyTorch's reductions, into the tensor itself wherever the result has its type."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.staging import outer_order
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.post_ops import array_operators, chain_of, in_f32, operand_tensors
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import Tensor, Tensors
from nnbench.tensors.types import F8_TYPES, FLOATS, TYPES

EXTREMA = {"max": "amax", "min": "amin"}
OPERATORS = array_operators(torch) | {
    "to_f32": lambda values: values.float(),
    "logistic": torch.sigmoid,
    "gelu_erf": functional.gelu,
    "gelu_tanh": lambda values: functional.gelu(values, approximate="tanh"),
    **{name: getattr(functional, name) for name in ("elu", "leaky_relu", "mish", "relu", "softplus")},
}


def accumulator_type(problem: Contract, src: torch.Tensor) -> torch.dtype:
    """Return the narrowest type in which PyTorch is as accurate as an f32 sum, or exact on integers."""
    if problem.sdt not in FLOATS:
        return torch.int64 if problem.alg == "sum" else torch.float64
    # On the CPU it would keep a product, and each thread's part of a lone sum, in the source's type.
    is_lone_sum = problem.alg == "sum" and problem.length == src.numel()
    lossy = not src.is_cuda and (problem.alg == "prod" or is_lone_sum)
    return src.dtype if problem.ddt == problem.sdt and not lossy else torch.float32


def reduction(problem: Contract, src: torch.Tensor) -> Callable[..., torch.Tensor]:
    """Return a function that reduces `src`, and takes `out`."""
    alg = problem.alg
    axes = problem.axes
    if alg in ("max", "min", "all", "any"):
        return partial(getattr(torch, EXTREMA.get(alg, alg)), src, axes, keepdim=True)
    dtype = accumulator_type(problem, src)
    if alg in ("sum", "mean"):
        return partial(getattr(torch, alg), src, axes, keepdim=True, dtype=dtype)
    if alg == "prod":
        decline_if(axes[-1] - axes[0] >= len(axes), "torch.prod takes one axis, or adjacent ones")
        if len(axes) > 1:  # they are merged into the last of them
            merged = [1] * (len(axes) - 1) + [problem.length]
            src = src.view(*problem.dims[: axes[0]], *merged, *problem.dims[axes[-1] + 1 :])
        return partial(torch.prod, src, axes[-1], keepdim=True, dtype=dtype)
    decline_if(problem.sdt not in FLOATS, "PyTorch has no norm of integers")
    decline_if(alg in LP_NORMS and (problem.eps or "power" in alg), "PyTorch's norms have no eps, and take the root")
    return partial(torch.linalg.vector_norm, src, problem.power, axes, keepdim=True, dtype=dtype)


def saturated(result: torch.Tensor, type: str) -> torch.Tensor:
    """Round and clamp to the range of an integer type. NaN becomes 0."""
    integers = result.double().round_().nan_to_num_() if result.is_floating_point() else result.long()
    return integers.clamp_(TYPES[type].least, TYPES[type].greatest)


def order_on(device: TorchDevice, tensor: Tensor) -> Dims | None:
    """On a GPU a tensor is given without its borders, as the copy that PyTorch would make of it there."""
    return outer_order(tensor) if device.gpu else None


def with_post_ops(problem: Contract, src: torch.Tensor, operands: Operands, device: TorchDevice) -> ArrayCall:
    reduce = reduction(in_f32(problem), src)
    chain = chain_of(OPERATORS, problem)
    taken = {name: operands.take(name, order_on(device, t)) for name, t in operands.tensors.items() if name != "src"}
    given = {name: taken[tensor] for name, tensor in operand_tensors(problem).items()}

    def compute() -> None:
        result = chain(reduce().float().permute(*problem.source_axes), given)
        taken["dst"].copy_(result if problem.ddt in FLOATS else saturated(result, problem.ddt))

    return ArrayCall(compute, operands, torch.inference_mode)


def contract(problem: Contract, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    decline_if(problem.sdt in F8_TYPES, "PyTorch reduces no f8")
    decline_if(not problem.axes, "PyTorch takes an empty list of axes as all of them")
    decline_if(not problem.length and problem.alg in EXTREMA, "PyTorch has no max or min of nothing")
    operands = Operands(tensors, device)
    merges_axes = problem.alg == "prod" and len(problem.axes) > 1  # which gives a view only of a row-major tensor
    src = operands.take("src", () if merges_axes else order_on(device, tensors["src"]))
    if problem.attr_post_ops:
        return with_post_ops(problem, src, operands, device)
    reduce = reduction(problem, src)
    if problem.alg in ("all", "any"):
        with device.scope(), torch.inference_mode():
            truths = {"dst": reduce()}  # bool is PyTorch's form of this result

        def compute_truths() -> dict[str, torch.Tensor]:
            reduce(out=truths["dst"])
            return truths

        return ArrayCall(compute_truths, operands, torch.inference_mode)
    dst = operands.take("dst", order_on(device, tensors["dst"])).permute(*np.argsort(problem.source_axes))
    writes_dst = dst.dtype == (src.dtype if problem.alg in EXTREMA else accumulator_type(problem, src))

    def compute() -> None:
        if writes_dst:
            reduce(out=dst)
        else:
            dst.copy_(reduce() if problem.ddt in FLOATS else saturated(reduce(), problem.ddt))

    return ArrayCall(compute, operands, torch.inference_mode)
