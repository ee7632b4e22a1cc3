"""Concat: each source is copied into its place in dst."""

from collections.abc import Callable

from nnbench.drivers.concat.problem import Concat
from nnbench.impls.numba.boxes import copy_boxes
from nnbench.impls.numba.copying import Part, copy_step, zero_padding
from nnbench.impls.numba.kernel import data_of
from nnbench.impls.numba.splicing import splice
from nnbench.impls.numba.threads import launcher
from nnbench.impls.numba.weaving import weave
from nnbench.plugin import Device
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, _: Device) -> Callable[[], None]:
    (*sources, dst), shifts = tensors.values(), [0] * len(problem.dims)
    copied, converted = [zero_padding(dst)], list[Part]()
    for src, scale in zip(sources, problem.scales, strict=True):
        part = Part(data_of(src), copy_boxes(src.layout, dst.layout, tuple(shifts)), scale)
        (copied if src.type == dst.type and scale == 1 else converted).append(part)
        shifts[problem.axis] += src.dims[problem.axis]
    woven = [] if converted else weave(copied, data_of(dst))
    if steps := woven or splice(sources, problem.scales, dst, problem.axis):
        return launcher(steps)
    return launcher([*copy_step(copied, data_of(dst)), *copy_step(converted, data_of(dst), converts=True)])
