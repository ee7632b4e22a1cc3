"""How the GEMM hands its sums to an epilogue, and the two simple epilogues. The others update cells.

An epilogue is a kernel of its own, called through a pointer with the step and the address of a `Patch`. So GEMMs and
epilogues are compiled once each, and not once for each pair.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnbench.impls.numba.recurrent.activations import clamp
from nnbench.impls.numba.recurrent.buffers import BLOCK
from nnbench.impls.numba.recurrent.limbs import store_operand
from nnbench.impls.numba.simd.arithmetic import at_most, mask_tail
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import address_of, load, pointer_to, store
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value


class Patch(NamedTuple):
    """A rectangle of a GEMM's sums, stored as [block, row, BLOCK]. Numba passes it on as a plain tuple."""

    sums: Pointer  # where block 0 would be
    block_stride: Value
    first_row: Value
    end_row: Value
    first_block: Value
    end_block: Value
    to_next_patch: Value  # in blocks

    def for_each(self, body: Callable[[Value, Value, Pointer], None]) -> None:
        """Run `body(row, block, sums)` for each row of each block."""

        def rows_of(block: Value) -> None:
            sums = self.sums + block * self.block_stride
            for_range(self.first_row, self.end_row, 1, lambda row: body(row, block, sums + row * BLOCK))

        for_range(self.first_block, self.end_block, 1, rows_of)


@traced
def patch_address(sums: Pointer, *other_fields: Operand) -> Value:
    """Write a Patch to the stack."""
    words = stack_array("s64", len(Patch._fields))
    for index, word in enumerate((address_of(sums), *other_fields)):
        words[index] = word
    return address_of(words)


@traced
def patch_at(address: Any) -> Patch:
    words = pointer_to(address, "s64")
    return Patch(pointer_to(words[0], "f32"), *(words[index] for index in range(1, len(Patch._fields))))


class AccumulateArgs(NamedTuple):
    width: Constant[int]  # of each block's sums
    totals: Pointer  # stored like a Patch
    block_stride: int
    first_row: Pointer  # by step


@traced
def accumulate_patch(args: AccumulateArgs, step: Operand, patch: Patch) -> None:
    totals = args.totals + args.first_row[step] * BLOCK

    def add_block(row: Value, block: Value, sums: Pointer) -> None:
        target = totals + (block * args.block_stride + row * BLOCK)
        store(target, load(target, args.width) + load(sums, args.width))

    Patch(*patch).for_each(add_block)


def accumulate_epilogue(args: AccumulateArgs, step: int, patch: int) -> None:
    """totals += sums"""
    accumulate_patch(args, step, patch_at(patch))


class BiasArgs(NamedTuple):
    width: int
    bias: Pointer
    clip: float
    output: Pointer
    output_stride: int
    output_first_row: Pointer  # by step


@traced
def add_bias_to_patch(args: BiasArgs, step: Operand, patch: Patch) -> None:
    output = args.output + args.output_first_row[step] * args.output_stride

    def finish_block(row: Value, block: Value, sums: Pointer) -> None:
        def finish_vector(offset: Value) -> None:
            column = block * BLOCK + offset
            value = clamp(load(sums + offset, LANES) + load(args.bias + column, LANES), args.clip)
            store_operand(output + (row * args.output_stride + column), mask_tail(value, args.width - column))

        for_range(0, at_most(args.width - block * BLOCK, BLOCK), LANES, finish_vector)

    Patch(*patch).for_each(finish_block)


def bias_epilogue(args: BiasArgs, step: int, patch: int) -> None:
    """output = clip(sums + bias)"""
    add_bias_to_patch(args, step, patch_at(patch))
