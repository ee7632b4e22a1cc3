"""Tells whether a layout suits the pipeline, and cuts it into segments for the tasks."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.lrn.pipeline import Shape
from nnbench.impls.numba.lrn.slices import RING_SIZE
from nnbench.impls.numba.lrn.stream import PLACE_WORDS, lead_in, mask_lanes
from nnbench.impls.numba.simd.host import AVX512, LANES
from nnbench.impls.numba.simd.lookups import mask_bytes
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, ceil_div
from nnbench.tensors.loops import Loop, layout_loops, list_runs

WIDE_LANES = 4 * LANES
STREAM_LANES = max(16, 2 * LANES)  # where masks or the gradient's delay lines need the other registers
MIN_LANES = max(8, LANES)
MAX_OVERLAP = 0.25  # of a stretch
MAX_FLAT_CHANNELS = 1 << 16  # each has a row in the table of places
MAX_RAGGED_CHANNELS = 128
# In a smaller plane, starting a row or filling the pipeline costs more than tiles do.
MIN_PLANE_STRETCH = 128
MIN_PLANE_ROWS = 8
MAX_REACH = 16  # the taps are unrolled
SHARED_LINE_COST = 4  # strips; where two tasks meet within a stretch, both write one cache line in each channel
MAX_SLICE = 1024  # elements
PREFETCH_DISTANCE = 1024  # elements


class Walk(NamedTuple):
    """How the pipeline runs through a layout. A flat layout is one stretch of one block."""

    shape: Shape
    channels: int
    blocks: int
    block_stride: int
    stretch: int  # contiguous elements
    offsets: Array  # of each stretch, in the first block
    sideways_stride: int = 0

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
        fitting = min(RING_SIZE // sum(self.shape.delays), MAX_SLICE) // self.shape.lanes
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
    lanes = strip_lanes(stretch, block=1, backward=False)
    left, right = clipped(below, above, columns.extent)
    sideways = (*range(-left, 0), *range(1, right + 1))
    shape = Shape(lanes, 1, *clipped(below, above, rows.extent), is_flat=False, backward=False, sideways=sideways)
    other_loops = layout_loops(layout, [axis for axis in range(len(layout.dims)) if axis not in axes])
    outer_loops = [loop for loop in other_loops if loop.stride >= stretch]
    offsets = list_runs(0, [Loop(1, (0,)), *outer_loops], 1)[:, 0]
    return Walk(shape, rows.extent, rows.extent, rows.stride, stretch, offsets, columns.stride)


@lru_cache(maxsize=64)
def walk_for(layout: Layout, axes: Dims, below: int, above: int, backward: bool) -> Walk | None:
    """`axes` are those of the window, which reaches `below` and `above` along each. None asks for tiles."""
    long_axes = [axis for axis in axes if layout.dims[axis] > 1] or axes[:1]
    if len(long_axes) == 2 and AVX512 and not backward and max(below, above) <= MAX_REACH:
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


def part_count(walk: Walk, tasks: int) -> int:
    """Choose into how many parts the channels are cut. More divide more evenly, but each has to fill the pipeline."""

    def longest_task(parts: int) -> int:
        shares_stretches = len(walk.offsets) * parts % tasks != 0
        strips = ceil_div(walk.strips * parts, tasks) + shares_stretches * SHARED_LINE_COST
        return strips * (ceil_div(walk.blocks, parts) + walk.shape.idle_steps)

    return min(range(1, min(tasks, walk.blocks) + 1), key=longest_task)


def share_strips(stretches: int, strips: int, tasks: int, longest: int, cuts: list[int]) -> tuple[Array, ...]:
    """Give each task an equal share of the strips of all stretches, in segments that cross none of the `cuts`.

    Return each segment's stretch, first strip and length, and the first segment of each task.
    """
    total = stretches * strips
    task_bounds = np.arange(tasks + 1) * total // tasks
    bounds = np.union1d(task_bounds, np.add.outer(np.arange(0, total, strips), [0, *cuts]))
    # What is too long is cut into nearly equal pieces.
    lengths = np.diff(bounds)
    pieces = -(-lengths // longest)
    piece = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
    starts = bounds[:-1].repeat(pieces) + piece * lengths.repeat(pieces) // pieces.repeat(pieces)
    return *np.divmod(starts, strips), np.diff(starts, append=total), starts.searchsorted(task_bounds)


def slice_segments(walk: Walk, tasks: int) -> tuple[Array, Array]:
    """Return the segments, and the first of each task."""
    parts = part_count(walk, tasks)
    stretches = len(walk.offsets)
    indices, firsts, lengths, by_task = share_strips(
        parts * stretches, walk.stretch_strips, tasks, walk.slice_strips, []
    )
    part, stretch = np.divmod(indices, stretches)
    channels = [(part + end) * walk.channels // parts for end in (0, 1)]
    return np.column_stack([walk.offsets[stretch], firsts, firsts + lengths, *channels]), by_task


def sideways_masks(walk: Walk) -> Array:
    lanes = walk.shape.lanes
    starts = np.minimum(np.arange(walk.stretch_strips) * lanes, walk.stretch - lanes)
    tapped = (
        starts[:, None, None] + np.array(walk.shape.sideways, int)[:, None] * walk.sideways_stride + np.arange(lanes)
    )
    return mask_bytes((tapped >= 0) & (tapped < walk.stretch))


def stream_segments(walk: Walk, tasks: int) -> tuple[Array, Array]:
    """Return the segments, and the first of each task.

    The last strips of a stretch are shifted back so that they end with it, and overlap those before. In a flat layout
    these are all whose windows reach the last one.
    """
    shape = walk.shape
    strips = walk.stretch_strips
    first_shifted = strips - 1 - (shape.span if shape.is_flat else 0)
    excess = strips * shape.lanes - walk.stretch
    cuts = [first_shifted] if excess else []
    stretch, firsts, lengths, by_task = share_strips(len(walk.offsets), strips, tasks, strips, cuts)
    offsets = walk.offsets[stretch] + (firsts - lead_in(shape)) * shape.lanes - excess * (firsts >= first_shifted)
    places = offsets % walk.channels if shape.is_flat else np.zeros_like(offsets)
    return np.column_stack([offsets, places * PLACE_WORDS, lengths * walk.blocks]), by_task


def stream_tables(walk: Walk) -> tuple[Array, Array]:
    """Return the tables of places and of masks.

    Places that are far from both ends of a pixel have the same masks. So those are listed for fewer channels, of which
    just one place is that far.
    """
    shape = walk.shape
    lanes = np.arange(mask_lanes(shape))
    if shape.is_flat:
        places = np.arange(walk.channels)
        following = (places + shape.lanes) % walk.channels
        to_next_strip = np.full_like(places, shape.lanes)
        first_far = shape.reach
        skipped = max(0, walk.channels - shape.lanes - 2 * shape.reach)
        channels = walk.channels - skipped
        lane_channels = (places[:channels, None] + lanes) % channels
    else:
        places = np.arange(walk.blocks)
        following = (places + 1) % walk.blocks
        to_next_strip = (following - places) * walk.block_stride + (following == 0) * shape.lanes
        first_far = ceil_div(shape.reach, shape.block)
        skipped = max(0, walk.blocks - 2 * first_far - 2)
        channels = walk.channels - skipped * shape.block
        lane_channels = places[: walk.blocks - skipped, None] * shape.block + lanes % shape.block
    tapped = lane_channels[:, None] + np.arange(-shape.reach, shape.reach + 1)[:, None]
    masks = mask_bytes((tapped >= 0) & (tapped < channels))
    rows = np.maximum(np.minimum(places, first_far), places - skipped)
    return np.column_stack([following * PLACE_WORDS, to_next_strip, rows * masks[0].size]), masks
