"""Fills in the kernels' arguments for one scan."""

from functools import lru_cache
from math import inf
from typing import NamedTuple

from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.activations import USUAL, Activation
from nnbench.impls.numba.kernel import BoundKernel, bind, table
from nnbench.impls.numba.lstm.activations import ACTIVATIONS
from nnbench.impls.numba.lstm.buffers import BLOCK, Buffer, allocate, offset_by, strides_of
from nnbench.impls.numba.lstm.cell import COUPLINGS, CellArgs, cell_epilogue, layer_norm_cell_kernel
from nnbench.impls.numba.lstm.costs import L2_FOR_WEIGHTS
from nnbench.impls.numba.lstm.decomposition import Decomposition
from nnbench.impls.numba.lstm.epilogues import AccumulateArgs, BiasArgs, accumulate_epilogue, bias_epilogue
from nnbench.impls.numba.lstm.gemm import GemmArgs, gemm_kernel
from nnbench.impls.numba.lstm.schedule import Microbatch
from nnbench.impls.numba.lstm.transfer import TransferArgs, transfer_kernel
from nnbench.impls.numba.lstm.weights import PackedMatrix, Weights
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import PADDED_WORD
from nnbench.tensors.arrays import DTYPES, Array

ZEROS = Buffer(allocate(BLOCK), row_stride=0, vector_stride=0)  # these strides make it a matrix of any size
ELEMENTS = {dtype: name for name, dtype in DTYPES.items()}


class RowRange(NamedTuple):
    """Tables by step. A transfer takes the rows from `begin` to `end`, which count from `first_row` in the buffer."""

    first_row: Pointer
    begin: Pointer
    end: Pointer


class Placed(NamedTuple):
    """A buffer, and a table of the row at which each step's rows begin in it."""

    buffer: Buffer
    first_row: Pointer


@lru_cache(maxsize=64)
def activation_tables(activations: tuple[Activation, ...]) -> tuple[Pointer, Pointer]:
    indices = table([list(ACTIVATIONS).index(activation.name) for activation in activations])
    parameters = table([activation[1:] for activation in activations], "f32")
    return indices, parameters


class Binder:
    def __init__(
        self,
        problem: Lstm,
        layer: int,
        direction: int,
        weights: Weights,
        microbatch: Microbatch,
        decomposition: Decomposition,
    ) -> None:
        self.problem = problem
        self.layer = layer
        self.direction = direction
        self.weights = weights
        self.microbatch = microbatch
        self.decomposition = decomposition
        self.team_size = decomposition.team_size

    def gather(self, tensor: Array, buffer: Buffer, rows: RowRange, reverse: bool = False) -> BoundKernel:
        return self.transfer(True, tensor, buffer, rows, reverse, adds=False)

    def scatter(
        self, tensor: Array, buffer: Buffer, rows: RowRange, reverse: bool = False, adds: bool = False
    ) -> BoundKernel:
        return self.transfer(False, tensor, buffer, rows, reverse, adds)

    def transfer(
        self, gathers: bool, tensor: Array, buffer: Buffer, rows: RowRange, reverse: bool, adds: bool
    ) -> BoundKernel:
        """A tensor of [T,N,C] is taken a chunk at a time, and one of [N,C] at once. A T or N of 1 is broadcast."""
        strides = strides_of(tensor)
        shape = tensor.shape
        is_sequence = len(shape) == 3
        args = TransferArgs(
            gathers=gathers,
            tensor=Pointer(tensor, ELEMENTS[tensor.dtype]),
            time_stride=strides[0] if is_sequence and shape[0] > 1 else 0,
            row_stride=strides[-2] if shape[-2] > 1 else 0,
            channel_stride=strides[-1],
            width=shape[-1],
            buffer=buffer.data,
            buffer_row_stride=buffer.row_stride,
            buffer_vector_stride=buffer.vector_stride,
            order=self.microbatch.order,
            lens=self.microbatch.lens,
            order_stride=self.microbatch.order_stride,
            step_first_row=rows.first_row,
            begin=rows.begin,
            end=rows.end,
            chunk_steps=self.decomposition.chunk_steps if is_sequence else 1,
            total_steps=self.problem.t if is_sequence else 1,
            reverse=reverse,
            adds=adds,
            team_size=self.team_size,
        )
        return bind(transfer_kernel, args)

    def gemm(
        self, operand: Placed, rows: Pointer, matrix: PackedMatrix, result: Placed | BoundKernel, splits: int = 1
    ) -> BoundKernel:
        """`result` is the buffer that gets the sums, or the epilogue that does."""
        if isinstance(result, Placed):
            sums = result
            epilogue_function = 0
            epilogue_args = 0
        else:
            sums = Placed(ZEROS, operand.first_row)
            epilogue_function, epilogue_args = result.addresses
        args = GemmArgs(
            operand=offset_by(operand.buffer.data, matrix.first_k),
            operand_stride=operand.buffer.row_stride,
            first_row=operand.first_row,
            rows=rows,
            weights=matrix.data,
            panel_width=matrix.microkernel.panel_width,
            depth=matrix.depth,
            first_block=matrix.blocks.start,
            blocks=len(matrix.blocks),
            sums=sums.buffer.data,
            sums_block_stride=sums.buffer.vector_stride,
            sums_first_row=sums.first_row,
            epilogue_function=epilogue_function,
            epilogue_args=epilogue_args,
            prefetches_weights=matrix.whole_bytes > L2_FOR_WEIGHTS * self.team_size,
            went_backwards=allocate(self.team_size * PADDED_WORD, "s64"),
            splits=splits,
            team_size=self.team_size,
        )
        return bind(gemm_kernel, args).keeping(result)

    def accumulate(self, totals: Placed) -> BoundKernel:
        args = AccumulateArgs(totals.buffer.data, totals.buffer.vector_stride, totals.first_row)
        return bind(accumulate_epilogue, args)

    def add_bias(self, name: str, width: int, clip: float, output: Placed) -> BoundKernel:
        bias = self.weights.vector(name)
        args = BiasArgs(width, bias, clip or inf, output.buffer.data, output.buffer.row_stride, output.first_row)
        return bind(bias_epilogue, args)

    def cell_update(self, wx: Buffer, c: Buffer, h: Placed, gates: Buffer) -> BoundKernel:
        p = self.problem
        activations = p.activations(self.direction)
        activation_indices, activation_parameters = activation_tables(activations)
        layer_norm = "ln" in p.with_
        has_peepholes = "peep" in p.with_
        saves_gates = "scratch" in p.out and self.layer == p.l - 1
        args = CellArgs(
            plain=activations == USUAL and p.couple == "none" and not (p.clip or p.cell_clip or saves_gates),
            layer_norm=layer_norm,
            cells=p.dhc,
            active_rows=self.microbatch.active_rows,
            wx_first_row=self.microbatch.first_row,
            wx=wx.data,
            wx_row_stride=wx.row_stride,
            wx_block_stride=wx.vector_stride,
            c=c.data,
            c_block_stride=c.vector_stride,
            h=h.buffer.data,
            h_stride=h.buffer.row_stride,
            h_first_row=h.first_row,
            gates=gates.data,
            gates_block_stride=gates.vector_stride,
            saves_gates=saves_gates,
            bias=self.weights.vector("b"),
            has_peepholes=has_peepholes,
            peepholes=self.weights.vector("peep") if has_peepholes else ZEROS.data,
            gains=self.weights.vector("ln") if layer_norm else ZEROS.data,
            activations=activation_indices,
            activation_parameters=activation_parameters,
            coupling=list(COUPLINGS).index(p.couple),
            clip=p.clip or inf,
            output_gate_clip=p.clip if p.clip and "o" in p.clip_gates else inf,
            cell_clip=p.cell_clip or inf,
            team_size=self.team_size,
        )
        return bind(layer_norm_cell_kernel if layer_norm else cell_epilogue, args)
