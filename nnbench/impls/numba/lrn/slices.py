"""The pipeline where each channel is a long stretch of memory, as in nchw.

A step takes a slice of many neighbouring strips, so that memory is read in long stretches. The delay lines of each
strip are ring buffers, in L1.

Forward, a window may have a second axis that lies within the stretch. The rows of an image then stand for the channels,
and the squares along a row are summed as they are taken in.
"""

from collections.abc import Callable
from typing import NamedTuple

from nnbench.impls.numba.lrn.formula import add_taps
from nnbench.impls.numba.lrn.pipeline import Shape, advance, prefetch_strip, store_strip
from nnbench.impls.numba.simd.arithmetic import at_least, at_most, fma, select, splat
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.lookups import MASK_BITS, load_by_mask
from nnbench.impls.numba.simd.memory import load, store, store_fence
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Pointer, Value

RING_SIZE = 7 << 10  # the most elements of all delay lines of a slice

# A row of the table of segments. A segment is one slice of a stretch, in a range of channels.
SEGMENT_WORDS = 5
OFFSET, FIRST_STRIP, END_STRIP, FIRST_CHANNEL, END_CHANNEL = range(SEGMENT_WORDS)


class SliceArgs(NamedTuple):
    src: Pointer
    diff_dst: Pointer
    result: Pointer  # dst, or diff_src
    segments: Pointer
    first_segments: Pointer  # of each task, and then their number
    masks: Pointer  # for each strip of a stretch and each sideways tap, the lanes for which that lies within it
    sideways_stride: int
    stretch: int  # contiguous elements of a channel
    channels: int
    channel_stride: int
    prefetch_channels: int
    k: float
    alpha: float  # already divided by the window's size
    beta: float
    quarters: Constant[int]
    nontemporal: Constant[bool]
    shape: Constant[Shape]


class Ring:
    """A delay line in memory, for one step. Its strips are read by their age before that step's push."""

    def __init__(self, start: Pointer, length: int, lanes: int, steps_taken: Value) -> None:
        self.start = start
        self.length = length
        self.lanes = lanes
        self.steps_taken = steps_taken
        self.latest: list[Value] = []  # the whole line after a push

    def slot(self, age: int) -> Pointer:
        return self.start + (self.steps_taken + (self.length - 1 - age)) % self.length * self.lanes

    def push(self, strip: Value) -> None:
        self.latest = [strip, *(self[age] for age in range(self.length - 1))]
        store(self.slot(self.length - 1), strip)

    def __getitem__(self, age: int) -> Value:
        return load(self.slot(age), self.lanes)

    def total(self) -> Value:
        """Add up the line. To load a strip that has just been stored would be slow."""
        return add_taps(
            self.latest or [load(self.start + slot * self.lanes, self.lanes) for slot in range(self.length)]
        )


class SliceStep(NamedTuple):
    args: SliceArgs
    channel: Value  # the newest
    strip: Value  # its number within the stretch
    start: Value  # of the strip, in channel 0
    first: Value  # this and the next bound the segment's channels
    end: Value
    to_next_segment: Value  # from where channel `end` would be

    def offset(self, lag: int) -> Value:
        return self.start + (self.channel - lag) * self.args.channel_stride

    def upcoming_offset(self, lag: int) -> Value:
        lead = self.args.prefetch_channels - lag
        return self.offset(-lead) + select(self.channel + lead < self.end, 0, self.to_next_segment)

    def read(self, tensor: Pointer, lag: int, fetches_ahead: bool) -> Value:
        if fetches_ahead:
            prefetch_strip(self.args, tensor + self.upcoming_offset(lag))
        return load(tensor + self.offset(lag), self.args.shape.lanes)

    def squares(self, src: Value) -> Value:
        args = self.args
        taps = args.shape.sideways
        total = src * src
        for number, tap in enumerate(taps):
            mask = args.masks + (self.strip * len(taps) + number) * (src.lanes * MASK_BITS // 8)
            values = load_by_mask(args.src + (self.offset(0) + tap * args.sideways_stride), mask, src.lanes)
            total = fma(values, values, total)
        return total

    def write(self, lag: int, result: Callable[[], Value]) -> None:
        def store_result() -> None:
            target = self.args.result
            store_strip(self.args, target + self.offset(lag), result(), target + self.upcoming_offset(lag))

        branch(self.channel - lag >= self.first, store_result)

    def where_needed(self, lag: int, strips: Callable[[], list[Value]], count: int) -> list[Value]:
        exists = (self.channel >= lag) & (self.channel < self.args.channels + lag)
        return branch(exists, strips, lambda: [splat(0, self.args.shape.lanes)] * count)  # type: ignore[no-any-return]

    def window_sum(self, line: Ring, below: int, above: int, lag: int) -> Value:
        return line.total()


@traced
def run_slices(args: SliceArgs, segment: Pointer, next_segment: Pointer) -> None:
    shape = args.shape
    lanes = shape.lanes
    ring_stride = sum(shape.delays) * lanes
    rings = stack_array("f32", max(RING_SIZE, ring_stride))
    offset, first_strip, end_strip, first, end = (segment[word] for word in range(SEGMENT_WORDS))
    first_input = at_least(first - shape.lead, -shape.behind)
    next_start = next_segment[OFFSET] + (next_segment[FIRST_STRIP] - first_strip) * lanes
    to_next_segment = next_start - offset + (next_segment[FIRST_CHANNEL] - end) * args.channel_stride

    def advance_slice(channel: Value) -> None:
        def advance_strip(strip: Value) -> None:
            ring = rings + (strip - first_strip) * ring_stride
            lines = []
            for length in shape.delays:
                lines.append(Ring(ring, length, lanes, channel - first_input))
                ring += length * lanes
            # The last strip of a stretch overlaps the one before it, so that it needs no mask.
            start = offset + at_most(strip * lanes, args.stretch - lanes)
            advance(args, SliceStep(args, channel, strip, start, first, end, to_next_segment), lines)

        for_range(first_strip, end_strip, 1, advance_strip)

    for_range(first_input, end + shape.lag, 1, advance_slice)


def slice_kernel(args: SliceArgs, task: int, _: int) -> None:
    end = args.first_segments[task + 1]
    for index in range(args.first_segments[task], end):
        # To prefetch another task's segment would take it out of that thread's cache.
        following = min(index + 1, end - 1)
        run_slices(args, args.segments + index * SEGMENT_WORDS, args.segments + following * SEGMENT_WORDS)
    store_fence()
