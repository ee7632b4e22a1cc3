"""The pipeline where channels are neighbours in memory. Its delay lines are registers.

In a blocked layout, a strip holds one block of a few pixels. It runs through all blocks, and then the next strip does.
A flat layout such as nhwc is taken in the order of memory, wherever its pixels begin. Either way the steps are one
unbroken stream, and masks keep a window from reaching into another pixel.
"""

from collections.abc import Callable
from typing import NamedTuple

from nnbench.impls.numba.lrn.formula import add_taps
from nnbench.impls.numba.lrn.pipeline import Shape, advance, prefetch_strip, store_strip
from nnbench.impls.numba.simd.arithmetic import select, splat
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.conversions import opaque
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.lookups import MASK_BITS, add_masked, masked, shift_blocks
from nnbench.impls.numba.simd.memory import Variable, address_of, load, pointer_to, store_fence
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Pointer, Value, constant
from nnbench.tensors.layout import ceil_div

# A row of the table of places. A place is the channel at which a strip starts, or its block.
PLACE_WORDS = 3
NEXT_PLACE, TO_NEXT_STRIP, MASKS = range(PLACE_WORDS)  # as offsets: into this table, the tensors, and the masks
# A row of the table of segments. It starts with the first strip that the results depend on.
SEGMENT_WORDS = 3
OFFSET, PLACE, RESULT_STEPS = range(SEGMENT_WORDS)


class StreamArgs(NamedTuple):
    src: Pointer
    diff_dst: Pointer
    result: Pointer  # dst, or diff_src
    segments: Pointer
    first_segments: Pointer  # of each task, and then their number
    places: Pointer
    masks: Pointer  # for each tap of a place, the lanes for which it is a channel of the same pixel
    last_strip: int  # the greatest offset at which a strip lies within the tensors
    prefetch_distance: int
    k: float
    alpha: float  # already divided by the window's size
    beta: float
    quarters: Constant[int]
    nontemporal: Constant[bool]
    whole_strips: Constant[bool]  # a flat layout's pixels are, so it is enough to mask a strip's neighbours
    shape: Constant[Shape]


class Registers:
    """A delay line that starts full of one value."""

    def __init__(self, length: int, value: Value) -> None:
        self.slots = [Variable(value) for _ in range(length)]

    def push(self, value: Value) -> None:
        for age in reversed(range(len(self.slots))):
            self.slots[age].set(self[age - 1] if age else value)

    def __getitem__(self, age: int) -> Value:
        return self.slots[age].get()


def mask_lanes(shape: Shape) -> int:
    """Blocks are all alike, so one mask serves each of them."""
    return max(shape.block, LANES, 8)


class StreamStep(NamedTuple):
    args: StreamArgs
    steps_taken: Value
    offsets: Registers  # of the latest strips
    mask_rows: Registers

    def mask(self, lag: int, tap: int) -> Pointer:
        shape = self.args.shape
        mask_bytes = mask_lanes(shape) * MASK_BITS // 8
        return self.args.masks + self.mask_rows[lag] + (shape.reach + tap) * mask_bytes

    def read(self, tensor: Pointer, lag: int, fetches_ahead: bool) -> Value:
        if fetches_ahead:
            prefetch_strip(self.args, tensor + self.args.prefetch_distance + self.offsets[lag])
        return load(tensor + self.offsets[lag], self.args.shape.lanes)

    def squares(self, src: Value) -> Value:
        return src * src

    def write(self, lag: int, result: Callable[[], Value]) -> None:
        shape = self.args.shape
        offset = self.offsets[lag]
        strip = result()
        if not shape.is_flat:  # a NaN must not spread into the padding
            strip = masked(strip, self.mask(lag, 0), mask_lanes(shape))
        # While the pipeline fills, its results go to the stack. LLVM must not make a branch of that.
        target = self.args.result + offset
        discard = stack_array(target.element, shape.lanes)
        address = opaque(select(self.steps_taken >= lag, address_of(target), address_of(discard)))
        store_strip(self.args, pointer_to(address, target.element), strip, target + self.args.prefetch_distance)

    def where_needed(self, lag: int, strips: Callable[[], list[Value]], count: int) -> list[Value]:
        """Every strip lies within the tensors. The masks hide those that stand in for one outside."""
        return strips()

    def window_sum(self, line: Registers, below: int, above: int, lag: int) -> Value:
        shape = self.args.shape
        lanes = mask_lanes(shape)
        centre_age = ceil_div(above, shape.block)

        def strip_at(steps: int) -> Value:
            strip = line[centre_age - steps]
            if not (self.args.whole_strips and steps):
                return strip
            # The lanes that reach the centre from a neighbour are those whose own farthest tap lies in the centre.
            return masked(strip, self.mask(lag - steps, -steps * shape.reach), lanes)

        def values_at(tap: int) -> Value:
            steps, shift = divmod(tap, shape.block)
            return shift_blocks(strip_at(steps), strip_at(steps + 1), shape.block, shift) if shift else strip_at(steps)

        if self.args.whole_strips:
            return add_taps([values_at(tap) for tap in range(-below, above + 1)])
        total = values_at(0)
        for tap in [*range(-below, 0), *range(1, above + 1)]:
            total = add_masked(total, values_at(tap), self.mask(lag, tap), lanes)
        return total


def lead_in(shape: Shape) -> int:
    """Return how many steps a segment takes before that of its first result. Blocked ones start with a pixel."""
    return shape.lead if shape.is_flat else 0


@traced
def run_stream(args: StreamArgs, segment: Pointer) -> None:
    shape = args.shape
    offset = Variable(segment[OFFSET])
    place = Variable(segment[PLACE])
    last_strip = constant(args.last_strip, "s64")
    lines = [Registers(length, splat(0, shape.lanes)) for length in shape.delays]
    offsets = Registers(shape.lag + 1, constant(0, "s64"))
    mask_rows = Registers(shape.lag + 2, constant(0, "s64"))

    def take_step(steps_taken: Value) -> None:
        words = args.places + place.get()
        offsets.push(offset.get().intrinsic("umin", last_strip))  # this clamps negative offsets too
        mask_rows.push(words[MASKS])
        offset.set(offset.get() + (shape.lanes if shape.is_flat else words[TO_NEXT_STRIP]))
        place.set(words[NEXT_PLACE])
        advance(args, StreamStep(args, steps_taken, offsets, mask_rows), lines)

    for_range(-lead_in(shape), segment[RESULT_STEPS] + shape.lag, 1, take_step)


def stream_kernel(args: StreamArgs, task: int, _: int) -> None:
    for index in range(args.first_segments[task], args.first_segments[task + 1]):
        run_stream(args, args.segments + index * SEGMENT_WORDS)
    store_fence()
