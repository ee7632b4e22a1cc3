"""Fills in the kernels' arguments for one scan."""

from functools import lru_cache
from math import inf
from typing import NamedTuple

from nnbench.drivers.recurrent.activations import Activation
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.kernel import BoundKernel, bind, table
from nnbench.impls.numba.recurrent.activations import ACTIVATIONS
from nnbench.impls.numba.recurrent.buffers import ZEROS, Buffer, offset_by, strides_of
from nnbench.impls.numba.recurrent.cell import CellArgs
from nnbench.impls.numba.recurrent.costs import L2_FOR_WEIGHTS
from nnbench.impls.numba.recurrent.decomposition import Decomposition
from nnbench.impls.numba.recurrent.epilogues import AccumulateArgs, BiasArgs, accumulate_epilogue, bias_epilogue
from nnbench.impls.numba.recurrent.gemm import GemmArgs, gemm_kernel
from nnbench.impls.numba.recurrent.schedule import Microbatch
from nnbench.impls.numba.recurrent.stages import PLAIN_SLOTS, Stage, span_of
from nnbench.impls.numba.recurrent.transfer import TransferArgs, transfer_kernel
from nnbench.impls.numba.recurrent.weights import PackedMatrix, Weights, weight_bytes_of
from nnbench.impls.numba.simd.host import LANES, LLC_BYTES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import PADDED_WORD
from nnbench.tensors.arrays import DTYPES, Array

NEVER = 1 << 62
LLC_FOR_WEIGHTS = LLC_BYTES * 3 // 4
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


SumsTarget = Placed | BoundKernel  # the buffer that gets a GEMM's sums, or the epilogue that does


@lru_cache(maxsize=64)
def activation_tables(activations: tuple[Activation, ...]) -> tuple[Pointer, Pointer]:
    indices = table([list(ACTIVATIONS).index(activation.name) for activation in activations])
    parameters = table([activation[1:] for activation in activations], "f32")
    return indices, parameters


class Binder:
    coding: Pointer | None = None  # of x and h, under --quant=static

    def __init__(
        self,
        problem: Recurrent,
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
        return self.transfer(True, tensor, buffer, rows, reverse, adds=False, of_h=False)

    def scatter(
        self,
        tensor: Array,
        buffer: Buffer,
        rows: RowRange,
        reverse: bool = False,
        adds: bool = False,
        of_h: bool = False,
    ) -> BoundKernel:
        return self.transfer(False, tensor, buffer, rows, reverse, adds, of_h)

    def transfer(
        self, gathers: bool, tensor: Array, buffer: Buffer, rows: RowRange, reverse: bool, adds: bool, of_h: bool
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
            buffer_rank_stride=buffer.rank_stride if gathers else 0,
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
            is_delayed=self.microbatch.is_delayed,
            rounds=of_h and self.coding is not None,
            coding=self.coding or ZEROS.data,
        )
        return bind(transfer_kernel, args)

    def gemm(
        self, operand: Placed, rows: Pointer, matrix: PackedMatrix, result: SumsTarget, splits: int = 1
    ) -> BoundKernel:
        if isinstance(result, Placed):
            sums = result
            epilogue_function = 0
            epilogue_args = 0
        else:
            sums = self.patch_buffer(matrix)
            epilogue_function, epilogue_args = result.addresses
        args = GemmArgs(
            operand=offset_by(operand.buffer.data, matrix.first_k),
            operand_stride=operand.buffer.row_stride,
            operand_rank_stride=operand.buffer.rank_stride,
            first_row=operand.first_row,
            rows=rows,
            weights=matrix.data,
            microkernel=matrix.microkernel,
            depth=matrix.depth,
            first_block=matrix.blocks.start,
            blocks=len(matrix.blocks),
            sums=sums.buffer.data,
            sums_block_stride=sums.buffer.vector_stride,
            sums_first_row=sums.first_row,
            epilogue_function=epilogue_function,
            epilogue_args=epilogue_args,
            min_prefetching_tiles=self.min_prefetching_tiles(matrix),
            went_backwards=self.weights.arena.allocate(self.team_size * PADDED_WORD, "s64"),
            splits=splits,
            team_size=self.team_size,
        )
        return bind(gemm_kernel, args).keeping(result)

    def patch_buffer(self, matrix: PackedMatrix) -> Placed:
        """Return where the sums wait for an epilogue. With ZEROS, that is the stack."""
        return Placed(ZEROS, self.microbatch.always_zero)

    def min_prefetching_tiles(self, matrix: PackedMatrix) -> int:
        """A lone tile reads at an even rate, which the hardware follows better by itself.

        From the last cache, it keeps up with two tiles as well, and prefetches would only slow them.
        """
        if matrix.whole_bytes <= L2_FOR_WEIGHTS * self.team_size:
            return NEVER
        return 3 if weight_bytes_of(self.problem) <= LLC_FOR_WEIGHTS else 2

    def accumulate(self, stage: Stage, wx: Placed) -> BoundKernel:
        """Return the epilogue that adds a part of R h to the buffer of W x."""
        totals = wx.buffer.from_column(stage.first_r_slot * LANES)
        args = AccumulateArgs(len(stage.r_slots) * LANES, totals.data, totals.vector_stride, wx.first_row)
        return bind(accumulate_epilogue, args)

    def add_bias(self, name: str, width: int, clip: float, output: Placed) -> BoundKernel:
        bias = self.weights.vector(name, PLAIN_SLOTS)
        args = BiasArgs(width, bias, clip or inf, output.buffer.data, output.buffer.row_stride, output.first_row)
        return bind(bias_epilogue, args)

    def cell_args(self, stage: Stage, wx: Buffer, state: Buffer, gates: Buffer, output: Placed) -> CellArgs:
        """Return the arguments that the updates of all kinds of cell have."""
        p = self.problem
        activation_indices, activation_parameters = activation_tables(p.activations(self.direction))
        return CellArgs(
            span=span_of(stage.slots),
            cells=p.dhc,
            first_row=self.microbatch.first_row,
            wx=wx.data,
            wx_row_stride=wx.row_stride,
            wx_block_stride=wx.vector_stride,
            state=state.data,
            state_vector_stride=state.vector_stride,
            gates=gates.data,
            gates_row_stride=gates.row_stride,
            gates_vector_stride=gates.vector_stride,
            output=output.buffer.data,
            output_stride=output.buffer.row_stride,
            output_first_row=output.first_row,
            bias=self.weights.vector("b", stage.slots),
            activations=activation_indices,
            activation_parameters=activation_parameters,
            clip=p.clip or inf,
        )

    @property
    def has_usual_activations(self) -> bool:
        return self.problem.activations(self.direction) == self.problem.usual_act and not self.problem.clip
