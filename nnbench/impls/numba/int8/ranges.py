"""The ranges of the dynamic scheme, and the coding that follows from one."""

from typing import Any, NamedTuple

from nnbench.impls.numba.recurrent.coding import Coding
from nnbench.impls.numba.recurrent.transfer import load_strided
from nnbench.impls.numba.simd.arithmetic import align_down, at_least, at_most, select, splat
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.host import LANES, LINE_FLOATS
from nnbench.impls.numba.simd.memory import Variable, load
from nnbench.impls.numba.simd.shuffles import reduce_lanes
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition
from nnbench.tensors.types import TYPES

SHARE_FLOATS = LINE_FLOATS  # each rank's range of x has a line of its own, which is padded with zeros


class Range:
    """In traced code, the least and the greatest of some numbers and of 0."""

    def __init__(self, lanes: int) -> None:
        self.least = Variable(splat(0, lanes))
        self.greatest = Variable(splat(0, lanes))

    def include(self, values: Value) -> None:
        self.least.set(at_most(self.least.get(), values))
        self.greatest.set(at_least(self.greatest.get(), values))

    def ends(self) -> tuple[Value, Value]:
        return reduce_lanes(self.least.get(), at_most), reduce_lanes(self.greatest.get(), at_least)


def dynamic_coding(numbers: Pointer, rows: Operand, stride: Operand, width: Operand, args: Any) -> Coding:
    """Return the coding of a matrix whose width is a multiple of SHARE_FLOATS. `args` has `levels` and `least_step`.

    Its shift is 0, so its codes are round(value / step), without the zero point.
    """
    extent = Range(SHARE_FLOATS)

    def include_row(row: Value) -> None:
        for_range(0, width, SHARE_FLOATS, lambda k: extent.include(load(numbers + (row * stride + k), SHARE_FLOATS)))

    for_range(0, rows, 1, include_row)
    least, greatest = extent.ends()
    step = at_least((greatest - least) / (args.levels - 1), args.least_step)
    scale = select(step >= TYPES["f32"].tiny, 1 / step, 0)
    least_code = (least * scale).intrinsic("rint")
    return Coding(scale, splat(0, 1), step, least_code, least_code + (args.levels - 1))


class RangeArgs(NamedTuple):
    tensor: Pointer  # [T,N,C]
    time_stride: int
    row_stride: int
    channel_stride: int
    rows: int
    width: int
    order: Pointer  # this and the next are those of the one `Microbatch`
    lens: Pointer
    shares: Pointer  # [rank, SHARE_FLOATS]
    team_size: int


@traced
def measure_share(args: RangeArgs, rank: Any, first: Any, end: Any) -> None:
    extent = Range(LANES)
    whole = select(args.channel_stride == 1, align_down(args.width, LANES), 0)

    def include_row(row: Value) -> None:
        def include_time(time: Value) -> None:
            x = args.tensor + (time * args.time_stride + args.order[row] * args.row_stride)
            for_range(0, whole, LANES, lambda channel: extent.include(load(x + channel, LANES)))
            for_range(whole, args.width, LANES, lambda channel: extent.include(load_rest(x, channel)))

        for_range(first, at_most(end, args.lens[row]), 1, include_time)

    def load_rest(x: Pointer, channel: Value) -> Any:
        return load_strided(
            x + channel * args.channel_stride, args.channel_stride, at_most(args.width - channel, LANES)
        )

    for_range(0, args.rows, 1, include_row)
    for index, extreme in enumerate(extent.ends()):
        args.shares[rank * SHARE_FLOATS + index] = extreme


def range_kernel(args: RangeArgs, _: int, rank: int) -> None:
    """Each rank finds the range of some times of x, within the rows' lengths."""
    first, end = partition(args.lens[0], rank, args.team_size)
    measure_share(args, rank, first, end)
