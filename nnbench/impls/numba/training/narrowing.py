"""Lets a step's GEMM multiply in bf16, though its operand is on the tape in f32. Each thread rounds a copy first."""

from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import call_kernel
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.conversions import convert_computed
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, store
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value


class NarrowingArgs(NamedTuple):
    gemm_function: int
    gemm_args: int
    operand: Pointer
    operand_stride: int
    first_row: Pointer  # by step
    rows: Pointer  # by step
    depth: int
    copy: Pointer
    copy_stride: int
    copy_rank_stride: int


@traced
def narrow_row(source: Pointer, target: Pointer, count: Any) -> None:
    def narrow_vector(column: Value) -> None:
        store(target + column, convert_computed(load(source + column, LANES), target.element))

    for_range(0, count, LANES, narrow_vector)


def narrowing_gemm_kernel(args: NarrowingArgs, step: int, rank: int) -> None:
    operand = args.operand + args.first_row[step] * args.operand_stride
    copy = args.copy + rank * args.copy_rank_stride
    for row in range(args.rows[step]):
        narrow_row(operand + row * args.operand_stride, copy + row * args.copy_stride, args.depth)
    call_kernel(args.gemm_function, args.gemm_args, step, rank)
