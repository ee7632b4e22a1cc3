"""Concat. A reorder of each source into its window of dst does any problem. Three other kernels are often faster."""

from dataclasses import replace

from nnbench.drivers.concat.problem import Concat
from nnbench.impls.numba.call import NativeCall
from nnbench.impls.numba.concat.interleave import bind_interleave
from nnbench.impls.numba.concat.row_by_row import bind_row_by_row
from nnbench.impls.numba.concat.shuffle import bind_shuffle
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
    if 0 in dst.dims:
        return NativeCall()
    target = data_of(dst)
    padded_axes = equally_padded_axes([tensor.layout for tensor in tensors.values()], problem.axis)
    dst_layout = including_padding(dst.layout, padded_axes)
    padding = padding_source(dst_layout, dst.type)
    sources = []
    layouts = []
    shifts = [0] * len(problem.dims)
    for src, scale in zip(srcs, problem.scales, strict=True):
        if src.dims[problem.axis]:
            layouts.append(including_padding(src.layout, padded_axes))
            sources.append(Source(data_of(src), copy_boxes(layouts[-1], dst_layout, tuple(shifts)), scale))
            shifts[problem.axis] += src.dims[problem.axis]
    copied = [source for source in sources if problem.sdt == problem.ddt and source.scale == 1]
    converted = [source for source in sources if problem.sdt != problem.ddt or source.scale != 1]

    converts = bool(converted)
    route = None if converts else bind_interleave([padding, *copied], target)
    # The next two take all sources through f32 if one needs it, and that would round an s32 that has no scale.
    if not (converts and copied and dst.type == "s32"):
        route = route or bind_row_by_row(sources, target, converts)
        route = route or bind_shuffle(sources, padding, target, [*layouts, dst_layout], problem.axis, converts)
    if route:
        return NativeCall(route)
    return NativeCall(bind_reorder([padding, *copied], target), bind_reorder(converted, target, converts=True))
