"""What one launch of the shuffle kernel copies: the whole concat, or one source into its own slice of the target."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnbench.impls.numba.reorder import Source
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.layout import Layout
from nnbench.tensors.loops import axes_from_innermost, axis_slices

FEW_CHANNELS = 8


class Part(NamedTuple):
    sources: Sequence[Source]
    layouts: tuple[Layout, ...]  # the sources', and then the target's
    axis: int  # the pattern holds all of it: the concat's axis, or for a single source that of the channels

    @property
    def elements(self) -> int:
        """How many it writes, padding included."""
        return math.prod(self.layouts[-1].padded_dims)

    def moved_bytes(self, target: Pointer) -> int:
        return sum(source.data.array.nbytes for source in self.sources) + self.elements * target.itemsize


def transposed_channels(source: Layout, target: Layout) -> int | None:
    """Return the axis of a few channels that one layout interleaves, as nhwc does, and the other keeps in planes."""
    for interleaved, planar in ((source, target), (target, source)):
        axes = axes_from_innermost(interleaved)
        if len(axes) > 1 and axes[1:2] == axes_from_innermost(planar)[:1] and target.dims[axes[0]] <= FEW_CHANNELS:
            return axes[0]
    return None


def parts_by_source(whole: Part) -> list[Part]:
    """Return a part for each source, if all transpose a few channels and are joined along another axis, or else none.

    That axis makes the pattern of the whole long, whereas that of one source is only some pixels.
    """
    *layouts, target = whole.layouts
    slices = axis_slices(target, whole.axis, [layout.dims[whole.axis] for layout in layouts])
    parts = []
    for source, layout, own in zip(whole.sources, layouts, slices, strict=False):
        channels = transposed_channels(layout, own)
        if channels is None or channels == whole.axis:
            return []
        parts.append(Part([source], (layout, own), channels))
    return parts
