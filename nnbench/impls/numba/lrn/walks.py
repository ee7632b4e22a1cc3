"""Tells whether a layout suits the pipeline, and how that runs through it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.lrn.pipeline import Shape
from nnbench.impls.numba.lrn.slices import RING_SIZE
from nnbench.impls.numba.simd.host import AVX2, AVX512, F32_BYTES, L1_BYTES, LANES
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, ceil_div
from nnbench.tensors.loops import Loop, layout_loops, list_runs

WIDE_LANES = 4 * LANES
STREAM_LANES = max(16, 2 * LANES)  # where masks or the gradient's delay lines need the other registers
MIN_LANES = max(8, LANES)
MAX_OVERLAP = 1 / 3  # of a stretch
MAX_FLAT_CHANNELS = 1 << 16  # each has a row in the table of places
MAX_RAGGED_CHANNELS = 128  # with more, a tile's last vector of each pixel hardly counts
# In a smaller plane, starting a row or filling the pipeline costs more than tiles do.
MIN_PLANE_STRETCH = 128
MIN_PLANE_ROWS = 8 if AVX512 else 16
NARROW_PIXEL = 16  # elements
USUAL_REACH = 2
MAX_REACH = 16  # the taps are unrolled
MAX_SLICE = 1024  # elements
RING_ROOM = min(RING_SIZE, L1_BYTES * 7 // 12 // F32_BYTES)  # the delay lines should stay in L1, beside the tensors
PREFETCH_DISTANCE = 1024  # elements


class Walk(NamedTuple):
    """How the pipeline runs through a layout. A flat layout is one stretch of one block."""

    shape: Shape
    channels: int
    blocks: int
    block_stride: int
    stretch: int  # contiguous elements
    offsets: Array  # of each stretch, in the first block
    sideways_stride: int = 0  # between the taps of a window's second axis

    @property
    def is_sliced(self) -> bool:
        return self.shape.block == 1

    @property
    def stretch_strips(self) -> int:
        return ceil_div(self.stretch, self.shape.lanes)

    @property
    def strips(self) -> int:
        """In one block."""
        return len(self.offsets) * self.stretch_strips

    @property
    def slice_strips(self) -> int:
        """At most."""
        fitting = min(RING_ROOM // sum(self.shape.delays), MAX_SLICE) // self.shape.lanes
        return min(max(1, fitting), self.stretch_strips)

    @property
    def prefetch_channels(self) -> int:
        return min(ceil_div(PREFETCH_DISTANCE, self.slice_strips * self.shape.lanes), self.channels)

    @property
    def prefetch_distance(self) -> int:
        """In a stream, within each block."""
        return ceil_div(PREFETCH_DISTANCE, self.blocks * self.shape.lanes) * self.shape.lanes


def flat_walk(size: int, channels: int, window: tuple[int, int], backward: bool) -> Walk | None:
    lanes = STREAM_LANES if channels % WIDE_LANES else WIDE_LANES
    shape = Shape(lanes, lanes, *window, is_flat=True, backward=backward)
    # The shifted strips at the end need as many whole ones before them.
    if size // shape.lanes <= 2 * shape.span + 1 or channels > MAX_FLAT_CHANNELS:
        return None
    return Walk(shape, channels, blocks=1, block_stride=0, stretch=size, offsets=np.zeros(1, int))


def strip_lanes(stretch: int, block: int, backward: bool) -> int:
    """Narrow a strip while much of a stretch's last one would overlap."""
    lanes = STREAM_LANES if block > 1 and backward else WIDE_LANES
    while lanes > max(MIN_LANES, block) and (lanes > stretch or -stretch % lanes > MAX_OVERLAP * stretch):
        lanes //= 2
    return lanes


def blocked_walk(layout: Layout, axis: int, window: tuple[int, int], backward: bool) -> Walk | None:
    """The other axes have to go on in memory where a block ends. A block may be one channel."""
    channels = layout.dims[axis]
    channel_loops = list(layout_loops(layout, [axis]))
    block = channel_loops.pop(0).extent if channel_loops[0].stride == 1 else 1
    other_loops = layout_loops(layout, [other for other in range(len(layout.dims)) if other != axis])
    if len(channel_loops) > 1 or not other_loops or other_loops[0].stride != block:
        return None
    [blocks] = channel_loops or [Loop(1, (0,))]
    stretch = other_loops[0].extent * block
    lanes = strip_lanes(stretch, block, backward)
    if lanes > stretch or lanes % block or blocks.extent != ceil_div(channels, block):
        return None
    shape = Shape(lanes, block, *window, is_flat=False, backward=backward)
    offsets = list_runs(0, other_loops, other_loops[0].extent)[:, 0]
    return Walk(shape, channels, blocks.extent, blocks.stride, stretch, offsets)


def clipped(below: int, above: int, size: int) -> tuple[int, int]:
    return min(below, size - 1), min(above, size - 1)


def plane_walk(layout: Layout, axes: list[int], below: int, above: int) -> Walk | None:
    """For a forward window of two axes. A stretch is a row: the inner one of them, and all that lies inside that."""
    terms = [term for term in layout.terms if term.axis in axes]
    if len(terms) > len(axes):
        return None
    rows, columns = terms
    stretch = columns.extent * columns.stride
    if stretch < MIN_PLANE_STRETCH or rows.extent < MIN_PLANE_ROWS:
        return None
    # With AVX2, tiles are faster in nchw, and for wide windows over narrow pixels.
    if not AVX512 and columns.stride <= (NARROW_PIXEL if max(below, above) > USUAL_REACH else 1):
        return None
    lanes = strip_lanes(stretch, block=1, backward=False)
    left, right = clipped(below, above, columns.extent)
    sideways = (*range(-left, 0), *range(1, right + 1))
    shape = Shape(lanes, 1, *clipped(below, above, rows.extent), is_flat=False, backward=False, sideways=sideways)
    other_loops = layout_loops(layout, [axis for axis in range(len(layout.dims)) if axis not in axes])
    outer_loops = [loop for loop in other_loops if loop.stride >= stretch]
    offsets = list_runs(0, [Loop(1, (0,)), *outer_loops], 1)[:, 0]
    return Walk(shape, rows.extent, rows.extent, rows.stride, stretch, offsets, columns.stride)


@lru_cache(maxsize=64)
def walk_for(layout: Layout, element_size: int, axes: Dims, below: int, above: int, backward: bool) -> Walk | None:
    """`axes` are those of the window, which reaches `below` and `above` along each. None asks for tiles."""
    long_axes = [axis for axis in axes if layout.dims[axis] > 1] or axes[:1]
    has_masked_loads = AVX512 or (AVX2 and element_size == F32_BYTES)
    if len(long_axes) == 2 and has_masked_loads and not backward and max(below, above) <= MAX_REACH:
        return plane_walk(layout, list(long_axes), below, above)
    if len(long_axes) != 1:
        return None
    [axis] = long_axes
    channels = layout.dims[axis]
    window = clipped(below, above, channels)
    if max(window) > MAX_REACH:
        return None
    # Without AVX-512's masks, shifts and registers, a stream beats only tiles whose rows are short and ragged.
    if [(loop.extent, loop.stride) for loop in layout_loops(layout, [axis])] in ([], [(channels, 1)]):
        is_ragged = channels % LANES and channels < MAX_RAGGED_CHANNELS
        return flat_walk(layout.size, channels, window, backward) if AVX512 or is_ragged else None
    walk = blocked_walk(layout, axis, window, backward)
    if walk and walk.is_sliced:
        return walk if channels >= walk.shape.idle_steps else None
    return walk if AVX512 else None
