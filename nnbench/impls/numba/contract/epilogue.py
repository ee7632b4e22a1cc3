"""The epilogue finishes a group's accumulators, converts them and stores them.

It is a kernel of its own, called through a pointer, so that the reducing kernels need not be compiled for each type
of dst.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.contract.operations import UNCHANGED, apply_finish, decode, register_lanes
from nnbench.impls.numba.kernel import table
from nnbench.impls.numba.simd.arithmetic import align_down
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.memory import load, pointer_to, store, store_masked
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import BITS, Pointer, Value

RESULT_LANES = 16
COUNT_WORD = -1  # a kernel takes only two integers, so the number of accumulators lies in the s64 before them
NO_TARGET = table([0], "f32")


class EpilogueArgs(NamedTuple):
    accumulator: Constant[str]
    decoding: Constant[str]  # this and the next six are those of a `Finish`
    key_shift: int
    kind: int
    divisor: int
    addend: float
    floor: float
    exponent: float
    # The results go to the target, or to the chain of post-ops.
    target: Pointer = NO_TARGET
    chain_function: int = 0
    chain_args: int = 0


def store_all(target: Pointer, count: Any, results_at: Callable[[Value], Value], lanes: int = RESULT_LANES) -> None:
    tail = align_down(count, lanes)
    for_range(0, tail, lanes, lambda offset: store(target + offset, results_at(offset)))
    branch(tail < count, lambda: store_masked(target + tail, results_at(tail), count - tail))


@traced
def store_results(args: EpilogueArgs, accumulators: Pointer, target: Pointer, count: Any) -> None:
    lanes = max(RESULT_LANES, register_lanes(accumulators.element))

    def unchanged(offset: Value) -> Value:
        return convert(decode(args, load(accumulators + offset, lanes, accumulators.element)), target.element)

    def finished(offset: Value) -> Value:
        totals = load(accumulators + offset, lanes, "f32" if accumulators.element == "f32" else "f64")
        return convert(apply_finish(args, totals), target.element)

    only_compares = bool(args.decoding) or BITS[accumulators.element] < 32
    store_each = partial(store_all, target, count, lanes=lanes)
    branch(only_compares or args.kind == UNCHANGED, lambda: store_each(unchanged), lambda: store_each(finished))


def epilogue_kernel(args: EpilogueArgs, accumulators_address: int, first_result: int) -> None:
    count = pointer_to(accumulators_address, "s64")[COUNT_WORD]
    accumulators = pointer_to(accumulators_address, args.accumulator)
    store_results(args, accumulators, args.target + first_result, count)
