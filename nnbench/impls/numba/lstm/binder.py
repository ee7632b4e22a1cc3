"""Binds the kernels for one group of rows in one direction of one layer."""

from math import inf
from typing import NamedTuple

from nnbench.drivers.lstm.activations import USUAL
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.kernel import Step, bind, table
from nnbench.impls.numba.lstm.activations import FUNCTIONS
from nnbench.impls.numba.lstm.buffers import BLOCK, Buffer, allocate
from nnbench.impls.numba.lstm.cells import COUPLINGS, Affine, Cells, add_bias, update, update_rows
from nnbench.impls.numba.lstm.division import fits_cache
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


class Binder:
    def __init__(
        self, problem: Lstm, layer: int, direction: int, weights: Weights, group: Group, members: int, chunk: int
    ) -> None:
        self.p, self.layer, self.direction, self.weights = problem, layer, direction, weights
        self.group, self.members, self.chunk = group, members, chunk

    def mover(
        self, tensor: Array, buffer: Buffer, rows: Rows, inward: bool = False, reverse: bool = False, adds: bool = False
    ) -> Step:
        """A tensor with a time axis is moved a chunk at a time."""
        strides = [stride // tensor.itemsize for stride in tensor.strides]
        timed, group = tensor.ndim == 3, self.group
        where = Pointer(tensor, ELEMENTS[tensor.dtype]), strides[0] * timed, strides[-2], strides[-1], tensor.shape[-1]
        when = (self.chunk, self.p.t) if timed else (1, 1)
        order = group.order, group.lens, group.spacing
        return bind(move, Move(inward, *where, *buffer, *order, *rows, *when, reverse, adds, self.members))

    def product(self, matrix: Matrix, operand: Buffer, at: Pointer, rows: Pointer, then: Buffer | Step) -> Step:
        """`then` keeps the sums, or is the kernel that finishes them."""
        ending = (then.data, then.vector_stride, 0, 0) if isinstance(then, Buffer) else (ZEROS.data, 0, *then.addresses)
        weights = matrix.data, matrix.engine.columns, matrix.depth, matrix.blocks
        far = not fits_cache(matrix.data.code.nbytes // self.members)
        turns = allocate(self.members * LINE, "s64")
        plan = Product(operand.data, operand.row_stride, at, rows, *weights, *ending, far, turns, self.members)
        return bind(multiply, plan)._replace(plan=(plan, then))

    def cells(self, inputs: Buffer, c: Buffer, output: Buffer, output_at: Pointer, gates: Buffer) -> Step:
        p, vectors, activations = self.p, self.weights.vectors, self.p.activations(self.direction)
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
            bias=vectors["b"],
            has_peepholes="peep" in p.with_,
            peepholes=vectors["peep"],
            gains=vectors["ln"],
            functions=table([list(FUNCTIONS).index(activation.name) for activation in activations]),
            parameters=table([activation[1:] for activation in activations], "f32"),
            coupling=list(COUPLINGS).index(p.couple),
            clip=p.clip or inf,
            output_clip=(p.clip if "o" in p.clip_gates else 0) or inf,
            cell_clip=p.cell_clip or inf,
            members=self.members,
        )
        return bind(update_rows if normed else update, plan)

    def affine(self, bias: str, width: int, clip: float, output: Buffer, output_at: Pointer) -> Step:
        plan = Affine(width, self.weights.vectors[bias], clip or inf, output.data, output.row_stride, output_at)
        return bind(add_bias, plan)
