"""Concat: each source is copied into its place in dst."""

from collections.abc import Callable
from dataclasses import replace

from nnbench.drivers.concat.problem import Concat
from nnbench.impls.numba.boxes import copy_boxes
from nnbench.impls.numba.copying import Part, copy_step, zero_padding
from nnbench.impls.numba.kernel import data_of
from nnbench.impls.numba.splicing import splice
from nnbench.impls.numba.threads import launcher
from nnbench.impls.numba.weaving import weave
from nnbench.plugin import Device
from nnbench.tensors.layout import Dims, Layout
from nnbench.tensors.tensor import Tensors


def alike_axes(layouts: list[Layout], joined: int) -> Dims:
    """Those on which all have the same padding. To copy its zeros along with the rest makes for longer runs."""
    if not layouts[0].blocked:
        return ()
    sizes = zip(*(layout.padded_dims for layout in layouts), strict=True)
    return tuple(axis for axis, padded in enumerate(sizes) if axis != joined and len(set(padded)) == 1)


def with_padding(layout: Layout, axes: Dims) -> Layout:
    if not axes:
        return layout
    sizes = zip(layout.dims, layout.padded_dims, strict=True)
    return replace(layout, dims=tuple(padded if axis in axes else size for axis, (size, padded) in enumerate(sizes)))


def concat(problem: Concat, tensors: Tensors, _: Device) -> Callable[[], None]:
    (*sources, dst), shifts = tensors.values(), [0] * len(problem.dims)
    alike = alike_axes([tensor.layout for tensor in tensors.values()], problem.axis)
    target = with_padding(dst.layout, alike)
    copied, converted = [zero_padding(target, dst.type)], list[Part]()
    for src, scale in zip(sources, problem.scales, strict=True):
        part = Part(data_of(src), copy_boxes(with_padding(src.layout, alike), target, tuple(shifts)), scale)
        (copied if src.type == dst.type and scale == 1 else converted).append(part)
        shifts[problem.axis] += src.dims[problem.axis]
    woven = [] if converted else weave(copied, data_of(dst))
    if steps := woven or splice(sources, problem.scales, dst, problem.axis):
        return launcher(steps)
    return launcher([*copy_step(copied, data_of(dst)), *copy_step(converted, data_of(dst), converts=True)])
