"""Turns a GEMM's operand into codes, in the form that its micro-kernel reads, and then runs the GEMM.

Each rank makes a copy of its own, and finds the dynamic range of h by itself. So quantising needs no barrier.
"""

import operator
from typing import Any, NamedTuple

from nnbench.impls.numba.int8.ranges import SHARE_FLOATS, dynamic_coding
from nnbench.impls.numba.kernel import call_kernel
from nnbench.impls.numba.recurrent.coding import Coding, load_coding
from nnbench.impls.numba.recurrent.int8_microkernels import (
    CENTRE,
    CODE_GROUP,
    FRACTION,
    INITIAL_SUMS,
    STEP,
    UNITS,
    WHOLE,
)
from nnbench.impls.numba.simd.arithmetic import at_least, at_most, splat
from nnbench.impls.numba.simd.control import for_range, switch
from nnbench.impls.numba.simd.memory import Variable, load, reinterpret, store
from nnbench.impls.numba.simd.shuffles import reduce_lanes
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import BITS, Pointer, Value
from nnbench.tensors.layout import ceil_div

# Where the coding comes from: the static table, the range of the rows at hand, or the ranks' shares of the range of x.
STATIC, OWN_RANGE, SHARED_RANGE = range(3)


class CodesArgs(NamedTuple):
    unit: Constant[str]
    operand: Pointer  # this and the next five are as in `GemmArgs`
    operand_stride: int
    operand_rank_stride: int
    first_row: Pointer
    rows: Pointer
    depth: int
    codes: Pointer
    codes_stride: int
    codes_rank_stride: int
    origin: int  # of the coding
    coding: Pointer  # the table, or the shares
    levels: float
    least_step: float
    gemm_function: int
    gemm_args: int
    splits: int
    team_size: int


def row_elements(unit: str, depth: int) -> int:
    """Return the room that a row of codes needs, with its trailer."""
    traits = UNITS[unit]
    return depth + (INITIAL_SUMS + ceil_div(depth, traits.span)) * 32 // BITS[traits.code_type]


def store_codes(unit: str, target: Pointer, codes: Value) -> Value:
    """Store codes from 0 to 255. Return what the micro-kernel's sums will lack for each of them."""
    if unit == "packed":
        negated = CENTRE - codes
        store(target, negated.cast("s16"))
        return negated * -CENTRE  # each packed weight has 128 too much
    if unit == "signs":
        centred = codes - CENTRE
        store(reinterpret(target, "u8"), abs(centred).cast("u8"))
        store(reinterpret(target, "s8") + CODE_GROUP, (centred >> 31).cast("s8"))
        return at_least(-centred, 0)  # |x| (-w - 1) is x w - |x|
    store(target, codes.cast("u8"))
    return splat(0, CODE_GROUP, "s32")


@traced
def quantise_rows(args: CodesArgs, operand: Pointer, rows: Any, target: Pointer) -> None:
    origins = (
        lambda: list(load_coding(args.coding)),
        lambda: list(dynamic_coding(operand, rows, args.operand_stride, args.depth, args)),
        lambda: list(dynamic_coding(args.coding, args.team_size, SHARE_FLOATS, SHARE_FLOATS, args)),
    )
    coding = Coding(*switch(args.origin, origins))
    whole = coding.saturate(coding.shift).intrinsic("rint") - coding.least
    centre = CENTRE if args.unit in ("packed", "signs") else 0
    span = UNITS[args.unit].span

    def quantise_row(row: Value) -> None:
        values = operand + row * args.operand_stride
        codes = target + row * args.codes_stride
        trailer = reinterpret(codes + args.depth, "s32")

        def quantise_span(first: Value) -> None:
            lacking = Variable(splat(0, CODE_GROUP, "s32"))

            def quantise_group(k: Value) -> None:
                from_zero = coding.code_of(load(values + k, CODE_GROUP)) - coding.least
                lacking.set(lacking.get() + store_codes(args.unit, codes + k, from_zero.cast("s32")))

            for_range(first, at_most(first + span, args.depth), CODE_GROUP, quantise_group)
            trailer[INITIAL_SUMS + first // span] = reduce_lanes(lacking.get(), operator.add)

        for_range(0, args.depth, span, quantise_span)
        trailer[WHOLE] = whole - centre
        reinterpret(trailer, "f32")[FRACTION] = coding.shift - (whole + coding.least)
        reinterpret(trailer, "f32")[STEP] = coding.step

    for_range(0, rows, 1, quantise_row)


def quantised_gemm_kernel(args: CodesArgs, call: int, rank: int) -> None:
    """Of a GEMM that takes several calls, the first one makes the codes."""
    step, split = divmod(call, args.splits)
    if split == 0:
        operand = args.operand + (rank * args.operand_rank_stride + args.first_row[step] * args.operand_stride)
        quantise_rows(args, operand, args.rows[step], args.codes + rank * args.codes_rank_stride)
    call_kernel(args.gemm_function, args.gemm_args, call, rank)
