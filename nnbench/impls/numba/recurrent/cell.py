"""What the updates of all kinds of cell share. An update is the epilogue of a recurrent GEMM.

Why it is fast: the sums are still in L1. An update takes several short sweeps over its cells, so that the processor
can overlap the long dependency chains of several vectors.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from nnbench.impls.numba.recurrent.activations import ACTIVATIONS, clamp, sigmoid, tanh
from nnbench.impls.numba.recurrent.buffers import BLOCK, SLOTS, ZEROS
from nnbench.impls.numba.recurrent.epilogues import Patch, patch_at
from nnbench.impls.numba.recurrent.limbs import store_operand
from nnbench.impls.numba.simd.arithmetic import at_most, mask_tail
from nnbench.impls.numba.simd.control import for_range, switch
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, prefetch, store
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value

# What each of a problem's activations applies to.
GATE, CANDIDATE, CELL = range(3)


class CellArgs(NamedTuple):
    """The bias, the peepholes and the gains lie in blocks, as one row of sums does. A clip that is off is infinite."""

    span: Constant[int]  # the vectors of cells in a block
    cells: int
    first_row: Pointer  # by step, of W x and the attention
    wx: Pointer  # zeros if the GEMM includes W x
    wx_row_stride: int
    wx_block_stride: int
    state: Pointer  # an LSTM's c, or a GRU's h in f32
    state_vector_stride: int
    gates: Pointer  # those that outlast the update; with layer norm, first all of a step's sums
    gates_row_stride: int
    gates_vector_stride: int
    output: Pointer  # the operand of the next GEMM, which is h as a rule
    output_stride: int
    output_first_row: Pointer  # by step
    bias: Pointer
    activations: Pointer  # indices into ACTIVATIONS
    activation_parameters: Pointer  # alpha and beta for each
    clip: float
    plain: Constant[bool] = False  # sigmoid and tanh; no clip, coupling or saved gates, which cost a little to test for
    keeps_gates: Constant[bool] = False  # a plain update leaves them in place of W x, for a backward pass

    # A GRU's own.
    attention: Pointer = ZEROS.data
    attention_stride: int = 0
    rounds_state: Constant[bool] = False  # the old h counts as the value of its code
    coding: Pointer = ZEROS.data

    # An LSTM's own.
    layer_norm: Constant[bool] = False
    active_rows: Pointer = ZEROS.data  # by step
    team_size: int = 1
    saves_gates: int = 0
    has_peepholes: int = 0
    peepholes: Pointer = ZEROS.data
    gains: Pointer = ZEROS.data
    coupling: int = 0  # an index into COUPLINGS
    output_gate_clip: float = inf
    cell_clip: float = inf


class CellVector(NamedTuple):
    """One vector of cells in one row, in traced code. Its slots count from its own first one in the block."""

    args: CellArgs
    buffer_row: Value  # where the step's x lies
    first_cell: Value
    column: Value  # of its first slot
    sums: Pointer
    wx: Pointer
    next_wx: Pointer  # of the next patch, to be prefetched
    state: Pointer
    gates: Pointer
    output: Pointer

    def load_weight(self, weights: Pointer, slot: int) -> Value:
        return load(weights + (self.column + slot * LANES), LANES)

    def load_sum(self, slot: int) -> Value:
        return load(self.sums + slot * LANES, LANES)

    def load_wx(self, slot: int) -> Value:
        prefetch(self.next_wx + slot * LANES, level=2)
        return load(self.wx + slot * LANES, LANES)

    def biased_wx(self, slot: int) -> Value:
        return self.load_wx(slot) + self.load_weight(self.args.bias, slot)

    def keep(self, slot: int, value: Value) -> Value:
        if self.args.keeps_gates:
            store(self.wx + slot * LANES, value)
        return value

    def masked(self, value: Value) -> Value:
        """Zero the lanes beyond the last cell."""
        return mask_tail(value, self.args.cells - self.first_cell)

    def store_output(self, value: Value) -> None:
        store_operand(self.output, self.masked(value))

    def activate(self, which: int, value: Value, clip: Operand = inf) -> Any:
        """Apply one of the problem's activations."""
        if self.args.plain:
            return (sigmoid if which == GATE else tanh)(value).value
        x = clamp(value, clip)
        alpha = self.args.activation_parameters[2 * which]
        beta = self.args.activation_parameters[2 * which + 1]
        cases = [partial(activation, x, alpha, beta) for activation in ACTIVATIONS.values()]
        return switch(self.args.activations[which], cases)


def sweep(args: CellArgs, step: Value, patch: Patch, body: Callable[[CellVector], None]) -> None:
    """Run `body` on each vector of cells of a patch."""
    first_row = args.first_row[step]
    step_output = args.output + args.output_first_row[step] * args.output_stride
    # The next step goes through its patches backwards, so it begins with the blocks of the last one here.
    to_next_step = (patch.end_row - patch.first_row) * args.wx_row_stride
    to_next_wx = patch.to_next_patch * args.wx_block_stride + to_next_step * (patch.to_next_patch == 0)

    def visit_rows(vector: Value) -> None:
        block = vector // args.span
        offset = vector % args.span * (SLOTS // args.span * LANES)

        def visit(row: Value) -> None:
            wx = args.wx + (block * args.wx_block_stride + (first_row + row) * args.wx_row_stride + offset)
            cells = CellVector(
                args,
                buffer_row=first_row + row,
                first_cell=vector * LANES,
                column=block * BLOCK + offset,
                sums=patch.sums + (block * patch.block_stride + row * BLOCK + offset),
                wx=wx,
                next_wx=wx + to_next_wx,
                state=args.state + (vector * args.state_vector_stride + row * LANES),
                gates=args.gates + (vector * args.gates_vector_stride + row * args.gates_row_stride),
                output=step_output + (row * args.output_stride + vector * LANES),
            )
            body(cells)

        for_range(patch.first_row, patch.end_row, 1, visit)

    end_vector = at_most(patch.end_block * args.span, (args.cells + (LANES - 1)) // LANES)
    for_range(patch.first_block * args.span, end_vector, 1, visit_rows)


@traced
def update_elman_patch(args: CellArgs, step: Any, fields: tuple[Any, ...]) -> None:
    def update(cells: CellVector) -> None:
        cells.store_output(cells.activate(0, cells.load_sum(0) + cells.biased_wx(0), args.clip))

    sweep(args, step, Patch(*fields), update)


def elman_epilogue(args: CellArgs, step: int, patch: int) -> None:
    """h = activation(sums + W x + bias). The cell has one slot, and one activation."""
    update_elman_patch(args, step, patch_at(patch))
