"""Cuts a walk into segments for the tasks, and lists the other tables of slices.py and stream.py."""

import numpy as np

from nnbench.impls.numba.lrn.stream import PLACE_WORDS, lead_in, mask_lanes
from nnbench.impls.numba.lrn.walks import Walk
from nnbench.impls.numba.simd.lookups import mask_bytes
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div

SHARED_LINE_COST = 4  # strips; where two tasks meet within a stretch, both write one cache line in each channel


def part_count(walk: Walk, tasks: int) -> int:
    """Choose into how many parts the channels are cut. More divide more evenly, but each has to fill the pipeline."""

    def longest_task(parts: int) -> int:
        shares_stretches = len(walk.offsets) * parts % tasks != 0
        strips = ceil_div(walk.strips * parts, tasks) + (SHARED_LINE_COST if shares_stretches else 0)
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
