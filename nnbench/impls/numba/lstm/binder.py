"""Binds the kernels for one group of rows in one direction of one layer."""

from functools import lru_cache
from math import inf
from typing import NamedTuple

from nnbench.drivers.lstm.activations import USUAL, Activation
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.kernel import Step, bind, table
from nnbench.impls.numba.lstm.activations import FUNCTIONS
from nnbench.impls.numba.lstm.buffers import BLOCK, Buffer, advanced, allocate, strides_of
from nnbench.impls.numba.lstm.cells import COUPLINGS, Affine, Cells, Totals, accumulate, add_bias, update, update_rows
from nnbench.impls.numba.lstm.division import ROOM, Division
from nnbench.impls.numba.lstm.movers import Move, move
from nnbench.impls.numba.lstm.products import Product, multiply
from nnbench.impls.numba.lstm.schedule import Group
from nnbench.impls.numba.lstm.weights import Matrix, Weights
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import LINE
from nnbench.tensors.arrays import DTYPES, Array

ZEROS = Buffer(allocate(BLOCK), 0, 0)  # of any size
ELEMENTS = {dtype: name for name, dtype in DTYPES.items()}


class Rows(NamedTuple):
    """Tables, by step, of the buffer row where a move starts and of the rows that it takes."""

    at: Pointer
    begin: Pointer
    end: Pointer


class Kept(NamedTuple):
    """Where a product leaves its sums: a buffer, and by step the row."""

    buffer: Buffer
    at: Pointer


@lru_cache(maxsize=64)
def activation_tables(activations: tuple[Activation, ...]) -> tuple[Pointer, Pointer]:
    functions = table([list(FUNCTIONS).index(activation.name) for activation in activations])
    return functions, table([activation[1:] for activation in activations], "f32")


class Binder:
    def __init__(
        self, problem: Lstm, layer: int, direction: int, weights: Weights, group: Group, division: Division
    ) -> None:
        self.p, self.layer, self.direction, self.weights = problem, layer, direction, weights
        self.group, self.division, self.members = group, division, division.members

    def mover(
        self, tensor: Array, buffer: Buffer, rows: Rows, inward: bool = False, reverse: bool = False, adds: bool = False
    ) -> Step:
        """A tensor with a time axis is moved a chunk at a time. A lone step or row stands for any number."""
        strides, timed, group = strides_of(tensor), tensor.ndim == 3, self.group
        time_stride = strides[0] if timed and len(tensor) > 1 else 0
        row_stride = strides[-2] if tensor.shape[-2] > 1 else 0
        where = Pointer(tensor, ELEMENTS[tensor.dtype]), time_stride, row_stride, strides[-1], tensor.shape[-1]
        when = (self.division.chunk, self.p.t) if timed else (1, 1)
        order = group.order, group.lens, group.spacing
        return bind(move, Move(inward, *where, *buffer, *order, *rows, *when, reverse, adds, self.members))

    def product(
        self, matrix: Matrix, operand: Buffer, at: Pointer, rows: Pointer, then: Kept | Step, pieces: int = 1
    ) -> Step:
        """`then` keeps the sums, or is the kernel that finishes them."""
        (sums, sums_at), finish = (then, (0, 0)) if isinstance(then, Kept) else (Kept(ZEROS, at), then.addresses)
        plan = Product(
            operand=advanced(operand.data, matrix.start),
            operand_stride=operand.row_stride,
            at=at,
            rows=rows,
            weights=matrix.data,
            columns=matrix.engine.columns,
            depth=matrix.depth,
            first_block=matrix.blocks.start,
            blocks=len(matrix.blocks),
            sums=sums.data,
            sums_stride=sums.vector_stride,
            sums_at=sums_at,
            finish=finish[0],
            finish_plan=finish[1],
            far=matrix.whole_bytes > ROOM * self.members,
            turns=allocate(self.members * LINE, "s64"),
            pieces=pieces,
            members=self.members,
        )
        return bind(multiply, plan)._replace(plan=(plan, then))

    def totals(self, inputs: Buffer) -> Step:
        return bind(accumulate, Totals(inputs.data, inputs.vector_stride, self.group.at))

    def cells(self, inputs: Buffer, c: Buffer, output: Buffer, output_at: Pointer, gates: Buffer) -> Step:
        p, vector, activations = self.p, self.weights.vector, self.p.activations(self.direction)
        functions, parameters = activation_tables(activations)
        normed, keeps_gates = "ln" in p.with_, "scratch" in p.out and self.layer == p.l - 1
        plan = Cells(
            usual=activations == USUAL and p.couple == "none" and not (p.clip or p.cell_clip or keeps_gates),
            normed=normed,
            cells=p.dhc,
            live=self.group.live,
            input_at=self.group.at,
            inputs=inputs.data,
            input_row_stride=inputs.row_stride,
            input_block_stride=inputs.vector_stride,
            c=c.data,
            c_block_stride=c.vector_stride,
            output=output.data,
            output_stride=output.row_stride,
            output_at=output_at,
            gates=gates.data,
            gates_block_stride=gates.vector_stride,
            keeps_gates=keeps_gates,
            bias=vector("b"),
            has_peepholes="peep" in p.with_,
            peepholes=vector("peep") if "peep" in p.with_ else ZEROS.data,
            gains=vector("ln") if normed else ZEROS.data,
            functions=functions,
            parameters=parameters,
            coupling=list(COUPLINGS).index(p.couple),
            clip=p.clip or inf,
            output_clip=(p.clip if "o" in p.clip_gates else 0) or inf,
            cell_clip=p.cell_clip or inf,
            members=self.members,
        )
        return bind(update_rows if normed else update, plan)

    def affine(self, bias: str, width: int, clip: float, output: Buffer, output_at: Pointer) -> Step:
        plan = Affine(width, self.weights.vector(bias), clip or inf, output.data, output.row_stride, output_at)
        return bind(add_bias, plan)
