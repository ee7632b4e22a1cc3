"""What the backward updates of all kinds of cell share. An update is the epilogue of a GEMM with R transposed.

It gets the gradient of a step's h, and gives those of the gates' inputs, which are the operand of the next GEMM. The
tape has plain gates, and the inputs of all others, which the update activates again. `d_x` is the gradient of x.
"""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import call_kernel
from nnbench.impls.numba.recurrent.buffers import BLOCK, ZEROS
from nnbench.impls.numba.recurrent.cell import GATE
from nnbench.impls.numba.recurrent.epilogues import Patch, patch_at
from nnbench.impls.numba.recurrent.stages import Stage, span_of
from nnbench.impls.numba.simd.arithmetic import at_most, mask_tail, select, splat
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.host import LANES, LINE_FLOATS
from nnbench.impls.numba.simd.memory import address_of, load, prefetch, store
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.training.slopes import SLOPES, unless_clipped, value_and_slope


class GradientArgs(NamedTuple):
    """A section is some columns of the buffer of gradients. It has [vector of cells, gate, lane] in each row."""

    span: int  # the vectors of cells in a block of the sums
    cells: int
    first_row: Pointer  # by step
    summed_rows: Pointer  # by step, the rows that have a later step, and so sums
    h: Pointer  # on the tape
    h_stride: int
    carry: Pointer  # by cell: the gradient of hn, and then what reaches a GRU's h past R
    carry_vector_stride: int
    stride: int  # of the sections' rows
    d_dst: Pointer  # a section, whose rows are those of h
    d_gates: Pointer  # a section
    gates: Pointer = ZEROS.data  # on the tape, in the blocks of the forward pass
    gates_block_stride: int = 0
    bias: Pointer = ZEROS.data
    plain: Constant[bool] = False  # sigmoid and tanh; no clip, coupling or layer norm
    slope_function: int = 0  # for all other activations
    slope_args: int = 0
    clip: float = inf

    # A GRU's own.
    d_recurrent: Pointer = ZEROS.data  # a section, for the gates whose R multiplies h
    d_candidate: Pointer = ZEROS.data  # a section, for the one whose R multiplies r * h
    candidate: Pointer = ZEROS.data  # that gate on the tape
    candidate_block_stride: int = 0
    candidate_bias: Pointer = ZEROS.data
    attention: Pointer = ZEROS.data
    attention_stride: int = 0  # 0 if there is none
    attention_terms: Pointer = ZEROS.data  # a section

    # An LSTM's own.
    c: Pointer = ZEROS.data  # on the tape
    c_stride: int = 0
    d_c: Pointer = ZEROS.data  # by cell
    d_projection: Pointer = ZEROS.data  # a section
    is_projected: int = 0  # then the sums are all of the gradient
    has_peepholes: int = 0
    peepholes: Pointer = ZEROS.data
    peephole_terms: Pointer = ZEROS.data  # a section
    coupling: int = 0  # an index into COUPLINGS
    output_gate_clip: float = inf
    cell_clip: float = inf
    layer_norm: Constant[bool] = False
    gains: Pointer = ZEROS.data
    gain_terms: Pointer = ZEROS.data  # a section
    bias_terms: Pointer = ZEROS.data  # a section
    sums: Pointer = ZEROS.data  # those of a whole step, stored like a Patch
    sums_block_stride: int = 0
    active_rows: Pointer = ZEROS.data  # by step
    team_size: int = 1


class Cells(NamedTuple):
    """One vector of cells in one row, in traced code."""

    args: GradientArgs
    row: Value  # of the microbatch
    old_row: Value  # on the tape, of the step's x, its gates and the state that it reads
    new_row: Value  # of the state that it writes
    has_sums: Value
    vector: Value
    block: Value
    offset: Value  # in the block of the sums
    sums: Pointer
    blocks_ahead: Value  # to the same place in the next patch, which is prefetched
    rows_ahead: Value  # on the tape, likewise

    @property
    def ahead(self) -> Value:
        return self.blocks_ahead * self.args.span

    @property
    def in_next_patch(self) -> "Cells":
        return self._replace(vector=self.vector + self.ahead, block=self.block + self.blocks_ahead)

    def at(self, buffer: Pointer, stride: Operand, row: Value, slots: int = 1) -> Pointer:
        return buffer + (row * stride + self.vector * (slots * LANES))

    def load_row(self, buffer: Pointer, stride: Operand, row: Value) -> Value:
        place = self.at(buffer, stride, row)
        prefetch(place + (self.ahead * LANES + self.rows_ahead * stride), level=2)
        return load(place, LANES)

    def section(self, section: Pointer, slots: int = 1) -> Pointer:
        return self.at(section, self.args.stride, self.old_row, slots)

    def store_slot(self, section: Pointer, slots: int, slot: int, value: Value) -> None:
        place = self.section(section, slots) + slot * LANES
        if slot * LANES % LINE_FLOATS == 0:
            prefetch(place + (self.ahead * (slots * LANES) + self.rows_ahead * self.args.stride), level=2)
        store(place, self.masked(value))

    def by_cell(self, buffer: Pointer) -> Pointer:
        return buffer + (self.vector * self.args.carry_vector_stride + self.row * LANES)

    def masked(self, value: Value) -> Value:
        """Zero the lanes beyond the last cell."""
        return mask_tail(value, self.args.cells - self.vector * LANES)

    def d_h(self) -> Value:
        """Return the gradient of the step's h, from dst, from the later step and from hn. This clears the carry."""
        args = self.args
        carry = self.by_cell(args.carry)
        total = self.load_row(args.d_dst, args.stride, self.new_row) + load(carry, LANES)
        store(carry, splat(0, LANES))
        return total + select(self.has_sums, load(self.sums, LANES), 0)

    def recorded(self, gates: Pointer, block_stride: Operand, column: Callable[["Cells"], Value]) -> Value:
        """Load a gate from the tape. `column` finds some cells in the blocks of the forward pass."""

        def place(cells: Cells, row: Value) -> Pointer:
            return gates + (column(cells) // BLOCK * block_stride + row * BLOCK + column(cells) % BLOCK)

        prefetch(place(self.in_next_patch, self.old_row + self.rows_ahead), level=2)
        return load(place(self, self.old_row), LANES)

    def activate(self, which: int, x: Value, clip: Operand = inf) -> list[Value]:
        """Return the value and the slope of one of the problem's activations."""
        if self.args.plain:
            return value_and_slope(usual_activation(which), x)
        vectors = stack_array("f32", 2 * LANES)
        store(vectors, x)
        store(vectors + LANES, splat(clip, LANES))
        call_kernel(self.args.slope_function, self.args.slope_args, which, address_of(vectors))
        return [load(vectors, LANES), load(vectors + LANES, LANES)]

    def gate(self, which: int, recorded: Value, preactivation: Callable[[], Value], clip: Operand) -> list[Value]:
        """Return a gate's value and slope. The tape has the value of a plain one."""
        if self.args.plain:
            return [recorded, SLOPES[usual_activation(which)](recorded, recorded, 0, 0)]
        return self.activate(which, preactivation(), clip)


def usual_activation(which: int) -> str:
    return "sigmoid" if which == GATE else "tanh"


def single_gate_column(cells: Cells) -> Value:
    """A stage with one gate has the same blocks in both passes."""
    return cells.block * BLOCK + cells.offset


def gate_column(stage: Stage, gate: str) -> Callable[[Cells], Value]:
    return lambda cells: cells.vector * (BLOCK // span_of(stage.slots)) + stage.slots.index(gate) * LANES


def sweep(args: GradientArgs, step: Value, patch: Patch, body: Callable[[Cells], None]) -> None:
    """Run `body` on each vector of cells of a patch."""
    first_row = args.first_row[step]
    next_first_row = args.first_row[step + 1]
    summed_rows = args.summed_rows[step]
    vectors = (args.cells + (LANES - 1)) // LANES
    # The step before goes through its patches the other way, so it begins with the blocks of the last one here.
    rows_ahead = (patch.first_row - patch.end_row) * (patch.to_next_patch == 0)

    def visit_block(block: Value) -> None:
        def visit_rows(vector: Value) -> None:
            offset = (vector - block * args.span) * LANES

            def visit(row: Value) -> None:
                sums = patch.sums + (block * patch.block_stride + row * BLOCK + offset)
                rows = row, first_row + row, next_first_row + row
                body(
                    Cells(args, *rows, row < summed_rows, vector, block, offset, sums, patch.to_next_patch, rows_ahead)
                )

            for_range(patch.first_row, patch.end_row, 1, visit)

        for_range(block * args.span, at_most((block + 1) * args.span, vectors), 1, visit_rows)

    for_range(patch.first_block, patch.end_block, 1, visit_block)


@traced
def update_elman_patch(args: GradientArgs, step: Any, fields: tuple[Any, ...]) -> None:
    def update(cells: Cells) -> None:
        if args.plain:
            h = cells.load_row(args.h, args.h_stride, cells.new_row)
            slope = SLOPES["tanh"](h, h, 0, 0)
        else:
            x = cells.recorded(args.gates, args.gates_block_stride, single_gate_column)
            _, slope = cells.activate(0, x + load(args.bias + single_gate_column(cells), LANES), args.clip)
        cells.store_slot(args.d_gates, 1, 0, cells.d_h() * slope)

    sweep(args, step, Patch(*fields), update)


def elman_gradient_epilogue(args: GradientArgs, step: int, patch: int) -> None:
    update_elman_patch(args, step, patch_at(patch))


@traced
def update_projection_patch(args: GradientArgs, step: Any, fields: tuple[Any, ...]) -> None:
    def update(cells: Cells) -> None:
        h = cells.load_row(args.h, args.h_stride, cells.new_row)
        cells.store_slot(args.d_projection, 1, 0, unless_clipped(cells.d_h(), h, args.clip))

    sweep(args, step, Patch(*fields), update)


def projection_gradient_epilogue(args: GradientArgs, step: int, patch: int) -> None:
    """Take d_h back through the clip of a projection."""
    update_projection_patch(args, step, patch_at(patch))


@traced
def add_patch_to_carry(args: GradientArgs, step: Any, fields: tuple[Any, ...]) -> None:
    def add(cells: Cells) -> None:
        carry = cells.by_cell(args.carry)
        store(carry, load(carry, LANES) + load(cells.sums, LANES))

    sweep(args, step, Patch(*fields), add)


def carry_epilogue(args: GradientArgs, step: int, patch: int) -> None:
    """carry += sums, which after the first step is the gradient of h0."""
    add_patch_to_carry(args, step, patch_at(patch))
