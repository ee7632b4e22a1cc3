"""Compiles a formula for a problem's own shapes and strides, so that it writes straight into the output."""

import inspect
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import torch
from torch._inductor import config

from nnbench.drivers.base import Problem
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers.formulas import MakeFormula
from nnbench.impls.torch.library import LIBRARY
from nnbench.tensors.tensor import Tensors

Write = Callable[..., None]  # takes the output, and then the inputs

# What the mode max-autotune does for kernels without matrix products: it tries more sizes of blocks.
GPU_OPTIONS = {"max_autotune_pointwise": True, "coordinate_descent_tuning": True}
if hasattr(config.triton, "enable_pdl"):  # on Hopper, a kernel then starts while the last one ends
    GPU_OPTIONS["triton.enable_pdl"] = True


@lru_cache(maxsize=1)  # a check prepares again whenever a fixed input changes
def compiled(make: Callable[..., Write], problem: Problem, on_gpu: bool, *options: Any) -> Write:
    """Compile `make(problem, *options)`."""
    # Dynamo cannot trace the first use of a cached property.
    for name, _ in inspect.getmembers(type(problem), lambda member: isinstance(member, cached_property)):
        getattr(problem, name)
    write = make(problem, *options)
    # With the code of earlier problems gone, and arguments that never change, a call need not test any guard.
    torch.compiler.reset()
    settings: dict[str, Any] = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    return torch.compile(write, fullgraph=True, dynamic=False, options=settings | (GPU_OPTIONS if on_gpu else {}))


def of_formula(problem: Problem, make_formula: MakeFormula) -> Write:
    formula = make_formula(LIBRARY, problem)

    def write(output: torch.Tensor, *inputs: torch.Tensor) -> None:
        output.copy_(formula(*inputs))

    return write


def call_on(make_formula: MakeFormula, problem: Problem, operands: Operands, arrays: list[torch.Tensor]) -> ArrayCall:
    write = compiled(of_formula, problem, operands.device.kind == "gpu", make_formula)
    return ArrayCall(partial(write, *arrays), operands, torch.no_grad)


def fused_call(make_formula: MakeFormula, problem: Problem, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    operands = Operands(tensors, device)
    taken = {name: operands.take(name) for name in problem.tensors}
    arrays = [taken[name] for name in (*problem.outputs, *problem.input_tensors.values())]
    return call_on(make_formula, problem, operands, arrays)
