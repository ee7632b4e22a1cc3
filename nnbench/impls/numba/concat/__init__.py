"""Concat. A reorder of each source into its window of dst does any problem. Two other kernels serve short rows."""

from dataclasses import replace

from nnbench.drivers.concat.problem import Concat
from nnbench.impls.numba.call import NativeCall
from nnbench.impls.numba.concat.interleave import bind_interleave
from nnbench.impls.numba.concat.masked_merge import bind_masked_merge
from nnbench.impls.numba.kernel import data_of
from nnbench.impls.numba.reorder import Source, bind_reorder, padding_source
from nnbench.impls.numba.reorder.boxes import copy_boxes
from nnbench.plugin import Device
from nnbench.tensors.layout import Dims, Layout
from nnbench.tensors.tensor import Tensors


def equally_padded_axes(layouts: list[Layout], concat_axis: int) -> Dims:
    """Return the axes on which all layouts have the same padding. To copy its zeros too makes for longer rows."""
    if not layouts[0].blocked:
        return ()
    by_axis = zip(*(layout.padded_dims for layout in layouts), strict=True)
    return tuple(axis for axis, sizes in enumerate(by_axis) if axis != concat_axis and len(set(sizes)) == 1)


def including_padding(layout: Layout, axes: Dims) -> Layout:
    """Return the layout in which the padding of these axes counts as data."""
    if not axes:
        return layout
    dims = tuple(layout.padded_dims[axis] if axis in axes else size for axis, size in enumerate(layout.dims))
    return replace(layout, dims=dims)


def concat(problem: Concat, tensors: Tensors, _: Device) -> NativeCall:
    *srcs, dst = tensors.values()
    target = data_of(dst)
    padded_axes = equally_padded_axes([tensor.layout for tensor in tensors.values()], problem.axis)
    dst_layout = including_padding(dst.layout, padded_axes)
    copied = [padding_source(dst_layout, dst.type)]
    converted = []
    shifts = [0] * len(problem.dims)
    for src, scale in zip(srcs, problem.scales, strict=True):
        boxes = copy_boxes(including_padding(src.layout, padded_axes), dst_layout, tuple(shifts))
        source = Source(data_of(src), boxes, scale)
        if src.type == dst.type and scale == 1:
            copied.append(source)
        else:
            converted.append(source)
        shifts[problem.axis] += src.dims[problem.axis]

    route = None if converted else bind_interleave(copied, target)
    route = route or bind_masked_merge(srcs, problem.scales, dst, problem.axis)
    if route:
        return NativeCall(route)
    return NativeCall(bind_reorder(copied, target), bind_reorder(converted, target, converts=True))
