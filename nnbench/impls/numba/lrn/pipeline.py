"""LRN along one axis, as a software pipeline. That axis is called the channels here.

A strip is a few vectors that are contiguous in memory, and each step takes in the strip of the next block of channels.
So the taps of a window are the strips of nearby steps, shifted within their blocks. Each stage of the formula lags
behind the one before it by as many steps as its window looks ahead, and delay lines hold what it needs until then.

Why it is fast: each element is loaded, converted and squared once, in a single sweep. The vectors of a strip hide each
other's latency, and so do the stages, where each starts from what an earlier step has finished.

slices.py and stream.py walk through the tensors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from nnbench.impls.numba.lrn.formula import Parameters, gradient, gradient_terms, normalise
from nnbench.impls.numba.simd.control import branch
from nnbench.impls.numba.simd.conversions import convert_computed
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import address_of, prefetch, store, store_nontemporal
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.tensors.layout import ceil_div


class Shape(NamedTuple):
    """What the kernel is compiled for. Distances count in steps."""

    lanes: int  # of a strip
    block: int  # channels
    below: int  # taps before the centre of a window
    above: int
    is_flat: bool  # the channels are contiguous, and the block is the whole strip
    backward: bool
    sideways: tuple[int, ...] = ()  # the taps of a window's second axis, without its centre

    @property
    def behind(self) -> int:
        """How far a window reaches back."""
        return ceil_div(self.below, self.block)

    @property
    def ahead(self) -> int:
        return ceil_div(self.above, self.block)

    @property
    def span(self) -> int:
        return self.behind + self.ahead

    @property
    def lead(self) -> int:
        """How far back the inputs of a result begin."""
        return self.span if self.backward else self.behind

    @property
    def is_skewed(self) -> bool:
        """Tell whether the power waits for the step after its sum. That pays unless the sum is just a few loads."""
        return self.backward or self.block > 1 or bool(self.sideways)

    @property
    def power_lag(self) -> int:
        """How far the power lags behind the input."""
        return self.ahead + 1 if self.is_skewed else self.ahead

    @property
    def lag(self) -> int:
        """How far the result lags behind the input."""
        return self.power_lag + self.behind + 1 if self.backward else self.power_lag

    @property
    def idle_steps(self) -> int:
        """How many steps give no result, while the pipeline fills."""
        return self.lead + self.lag

    @property
    def reach(self) -> int:
        return max(self.below, self.above)

    @property
    def delays(self) -> list[int]:
        """The length of each delay line, as `advance` takes them."""
        forward = [max(1, self.lag), self.span + 1, 1]
        return [*forward, self.behind + 1, self.span + 1] if self.backward else forward


class Arguments(Parameters, Protocol):
    """What the arguments of both walks have."""

    @property
    def src(self) -> Pointer: ...
    @property
    def diff_dst(self) -> Pointer: ...
    @property
    def result(self) -> Pointer: ...
    @property
    def nontemporal(self) -> bool: ...
    @property
    def shape(self) -> Shape: ...


class Step(Protocol):
    """One step of a walk. `lag` says how many steps before the newest a strip was taken in.

    Each walk has its own kind of delay line. `line[age]` is the strip after which so many others were pushed.
    """

    def read(self, tensor: Pointer, lag: int, fetches_ahead: bool) -> Value: ...

    def squares(self, src: Value) -> Value:
        """Return what the newest strip adds to a window."""

    def write(self, lag: int, result: Callable[[], Value]) -> None:
        """Store the result, unless the pipeline is still filling."""

    def where_needed(self, lag: int, strips: Callable[[], list[Value]], count: int) -> list[Value]:
        """Return the strips, or zeros for a block that lies outside the tensors."""

    def window_sum(self, line: Any, below: int, above: int, lag: int) -> Value:
        """Sum the latest windows whose taps are all in the line."""


def advance(args: Arguments, step: Step, lines: list[Any]) -> None:
    """Do one step of each stage. The last comes first, so that each finds what the steps before this one have left."""
    shape = args.shape
    sources, squares, sums, *backward_lines = lines
    reloads = args.src.element == "f32"  # without a conversion, that is cheaper than a delay line

    def src_at(lag: int) -> Value:
        if reloads:
            return step.read(args.src, lag, fetches_ahead=False)
        return sources[lag - 1] if lag else src

    def take_in() -> list[Value]:
        src = step.read(args.src, 0, fetches_ahead=True)
        return [src, step.squares(src)]

    def write_dst(total: Value) -> None:
        step.write(shape.lag, lambda: normalise(args, total, src_at(shape.lag))[0])

    def terms() -> list[Value]:
        diff_dst = step.read(args.diff_dst, shape.power_lag, fetches_ahead=True)
        return gradient_terms(args, sums[0], src_at(shape.power_lag), diff_dst)

    def diff_src() -> Value:
        total = step.window_sum(indirects, shape.above, shape.below, shape.lag)
        return gradient(args, src_at(shape.lag), directs[shape.behind], total)

    if shape.backward:
        directs, indirects = backward_lines
        step.write(shape.lag, diff_src)
        direct, indirect = step.where_needed(shape.power_lag, terms, count=2)
        directs.push(direct)
        indirects.push(indirect)
    elif shape.is_skewed:
        write_dst(sums[0])
    src, src_squares = step.where_needed(0, take_in, count=2)
    squares.push(src_squares)
    total = step.window_sum(squares, shape.below, shape.above, shape.ahead)
    if shape.is_skewed:
        sums.push(total)
    else:
        write_dst(total)
    if not reloads:
        sources.push(src)


def prefetch_strip(args: Arguments, strip: Pointer) -> None:
    for lane in range(0, args.shape.lanes, CACHE_LINE // strip.itemsize):
        prefetch(strip + lane)


def store_strip(args: Arguments, target: Pointer, strip: Value, upcoming: Pointer) -> None:
    """The upcoming target is prefetched, unless stores bypass the caches."""
    stored = convert_computed(strip, target.element)
    if args.nontemporal:
        is_aligned = address_of(target) % min(CACHE_LINE, strip.lanes * target.itemsize) == 0
        branch(is_aligned, lambda: store_nontemporal(target, stored), lambda: store(target, stored))
    else:
        prefetch_strip(args, upcoming)
        store(target, stored)
