"""Concat with its conversions, scales and changes of layout, as one fused formula."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.clock import TRIALS
from nnbench.impls._arrays.staging import outer_order
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers.concat import changes_layout
from nnbench.impls._peers.formulas import as_stored, changes_blocks, concat_formula, concat_piece, stored_concat_formula
from nnbench.impls.inductor.call import call_on, compiled, fused_call
from nnbench.impls.torch.library import LIBRARY
from nnbench.tensors.tensor import Tensors


def slice_by_slice(problem: Concat) -> Callable[..., None]:
    def write(slices: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for target, source, scale in zip(slices, sources, problem.scales, strict=True):
            target.copy_(concat_piece(LIBRARY, problem, source, scale))

    return write


def time_of(call: ArrayCall) -> float:
    call.run()  # which compiles
    return min(call.seconds(1) for _ in range(TRIALS))


def on_gpu(problem: Concat, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    """Where the layout changes, a kernel for each source may be several times as fast as one for all, or as slow."""
    operands = Operands(tensors, device)
    *sources, dst = map(operands.take, tensors)
    if not changes_layout(problem) or not all(source.numel() for source in sources):
        order = outer_order(tensors["dst"])  # in any other, Inductor would cut the copy into tiles
        arrays = [array.permute(order) for array in (dst, *sources)]
        return call_on(partial(concat_formula, order=order), problem, operands, arrays)
    fused = call_on(concat_formula, problem, operands, [dst, *sources])
    # Through DLPack, the slices are no longer known to be views of one tensor.
    slices = list(map(from_dlpack, dst.split([shape[problem.axis] for shape in problem.shapes], problem.axis)))
    sliced = ArrayCall(partial(compiled(slice_by_slice, problem, True), slices, sources), operands, torch.no_grad)
    return min(fused, sliced, key=time_of)


def concat(problem: Concat, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    if changes_blocks(problem):
        return fused_call(stored_concat_formula, problem, as_stored(tensors), device)
    if device.kind == "gpu":
        return on_gpu(problem, tensors, device)
    # On the CPU, Inductor would join the sources in a buffer, and then copy that. So each gets its own slice of dst.
    # These are cut in NumPy, since for views of one tensor Inductor would read and write all of it.
    operands = Operands(tensors, device)
    sources = [operands.take(name) for name in problem.inputs]
    cuts = list(accumulate(shape[problem.axis] for shape in problem.shapes[:-1]))
    slices = [device.put(part) for part in np.split(operands.staged("dst").by_terms(), cuts, problem.axis)]
    return ArrayCall(partial(compiled(slice_by_slice, problem, False), slices, sources), operands, torch.no_grad)
