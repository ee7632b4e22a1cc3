"""Concat with its conversions, scales and changes of layout, as one fused formula."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np
import torch

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers.formulas import concat_formula, concat_piece
from nnbench.impls.inductor.call import LIBRARY, compiled, fused_call
from nnbench.tensors.tensor import Tensors


def slice_by_slice(problem: Concat) -> Callable[..., None]:
    def write(slices: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for target, source, scale in zip(slices, sources, problem.scales, strict=True):
            target.copy_(concat_piece(LIBRARY, problem, source, scale))

    return write


def concat(problem: Concat, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    if device.kind == "gpu":
        return fused_call(concat_formula, problem, tensors, device)
    # On the CPU, Inductor would join the sources in a buffer, and then copy that. So each gets its own slice of dst.
    # These are cut in NumPy, since for views of one tensor Inductor would read and write all of it.
    operands = Operands(tensors, device)
    sources = [operands.take(name) for name in problem.inputs]
    cuts = list(accumulate(shape[problem.axis] for shape in problem.shapes[:-1]))
    slices = [device.put(part) for part in np.split(operands.staged("dst").by_terms(), cuts, problem.axis)]
    return ArrayCall(partial(compiled(slice_by_slice, problem), slices, sources), operands, torch.no_grad)
