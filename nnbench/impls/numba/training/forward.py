"""The scans of inference, with their buffers on a tape and their updates recorded."""

from collections.abc import Hashable
from functools import cached_property

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.compiler import Kernel
from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.binder import Binder, Placed, SumsTarget
from nnbench.impls.numba.recurrent.buffers import ZEROS, Buffer, Workspace
from nnbench.impls.numba.recurrent.cell import CellArgs
from nnbench.impls.numba.recurrent.gru_scan import GruScan
from nnbench.impls.numba.recurrent.lstm_scan import LstmScan
from nnbench.impls.numba.recurrent.microkernels import MicroKernel
from nnbench.impls.numba.recurrent.scan import Scan
from nnbench.impls.numba.recurrent.stages import LSTM, Stage
from nnbench.impls.numba.recurrent.stripes import Stripe
from nnbench.impls.numba.recurrent.weights import PackedMatrix
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.training.narrowing import NarrowingArgs, narrowing_gemm_kernel
from nnbench.impls.numba.training.tape import RecordArgs, Tape, recording_epilogue, recording_rows_kernel
from nnbench.impls.numba.training.weights import training_microkernel
from nnbench.tensors.arrays import Arrays


class RecordingBinder(Binder):
    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.weights.arena)

    def gemm(
        self, operand: Placed, rows: Pointer, matrix: PackedMatrix, result: SumsTarget, splits: int = 1
    ) -> BoundKernel:
        """The unit dot finds only x on the tape in bf16. Other operands have one step's rows, or two with stripes."""
        type = matrix.microkernel.operand_type
        if operand.buffer.data.element == type:
            return super().gemm(operand, rows, matrix, result, splits)
        assert splits == 1
        most_rows = min(2, self.decomposition.stripes) * self.microbatch.rows
        copy = self.workspace.row_major("narrowed", most_rows, matrix.depth, type, copies=self.team_size)
        gemm = super().gemm(Placed(copy, self.microbatch.always_zero), rows, matrix._replace(first_k=0), result)
        source = operand.buffer.from_column(matrix.first_k)
        args = NarrowingArgs(
            *gemm.addresses,
            operand=source.data,
            operand_stride=source.row_stride,
            first_row=operand.first_row,
            rows=rows,
            depth=matrix.depth,
            copy=copy.data,
            copy_stride=copy.row_stride,
            copy_rank_stride=copy.rank_stride,
        )
        return bind(narrowing_gemm_kernel, args).keeping(gemm)

    @property
    def is_plain(self) -> bool:
        """Whether each slope follows from its gate's value, and nothing else of the gate's input is needed."""
        p = self.problem
        has_extras = isinstance(p, Lstm) and (p.couple != "none" or p.cell_clip or "ln" in p.with_)
        return self.has_usual_activations and not has_extras

    def cell_args(self, stage: Stage, wx: Buffer, state: Buffer, gates: Buffer, output: Placed) -> CellArgs:
        has_gates = bool(self.problem.gate_functions)  # Elman's cell has only h, which is on the tape anyway
        return super().cell_args(stage, wx, state, gates, output)._replace(keeps_gates=self.is_plain and has_gates)


class RecordingScan(Scan):
    """After it, the buffer of W x holds the gates of all steps if they are plain, and else W x + R h."""

    binder: RecordingBinder

    def __init__(self, binder: RecordingBinder, views: Arrays, tape: Tape, part: int) -> None:
        self.tape = tape
        self.part = part
        super().__init__(binder, views, Workspace(tape.workspace.arena))

    def microkernel_of(self, stage: Stage) -> MicroKernel:
        steps = 2 if self.binder.decomposition.stripes > 1 else 1
        return training_microkernel(self.problem.dt, steps * self.batch.rows, len(stage.r_slots))

    def input_microkernel_of(self, stage: Stage) -> MicroKernel:
        return training_microkernel(self.problem.dt, self.rows_per_band, len(stage.w_slots))

    def on_tape(self, purpose: Hashable, width: int, element: str = "f32") -> Buffer:
        return self.tape.part(self.tape.add(purpose, width, element), self.part)

    def chunk_operand(self, purpose: Hashable, width: int, microkernel: MicroKernel, is_only_gathered: bool) -> Buffer:
        """x is exact in any type of operand. The slopes need h as it was computed."""
        return self.on_tape(purpose, width, microkernel.operand_type if purpose == "x" else "f32")

    def step_operand(self, purpose: str) -> Placed:
        return Placed(self.on_tape(purpose, self.problem.dhc), self.batch.first_row)

    def stripes(self, stage: Stage, operand: Placed, result: SumsTarget) -> list[Stripe]:
        if isinstance(result, BoundKernel):
            result = self.recorded(recording_epilogue, stage, result)
        return super().stripes(stage, operand, result)

    def recorded(self, kernel: Kernel, stage: Stage, update: BoundKernel) -> BoundKernel:
        args = self.record_args(stage, update)
        return bind(kernel, args).keeping(update) if args.width or args.kept_c_stride else update

    def record_args(self, stage: Stage, update: BoundKernel) -> RecordArgs:
        totals = self.wx_of(stage).from_column(stage.first_r_slot * LANES)
        return RecordArgs(
            *update.addresses,
            width=0 if self.binder.is_plain else len(stage.r_slots) * LANES,
            totals=totals.data,
            block_stride=totals.vector_stride,
            first_row=self.batch.first_row,
            c=ZEROS.data,
            c_vector_stride=0,
            kept_c=ZEROS.data,
            kept_c_stride=0,
            next_first_row=self.batch.next_first_row,
            sums=ZEROS.data,
            sums_block_stride=0,
            blocks=stage.blocks(self.problem.dhc),
            active_rows=self.batch.active_rows,
            team_size=self.binder.team_size,
        )


class RecordingGruScan(RecordingScan, GruScan):
    pass


class RecordingLstmScan(RecordingScan, LstmScan):
    @property
    def kept_c(self) -> Buffer:
        return self.on_tape("c", self.problem.dhc)

    def load_state(self) -> list[BoundKernel]:
        return [*super().load_state(), self.load_initial("c0", self.problem.dhc, self.kept_c)]

    def cell_update(self, wx: Buffer, output: Placed) -> BoundKernel:
        update = super().cell_update(wx, output)
        return self.recorded(recording_rows_kernel, LSTM, update) if "ln" in self.problem.with_ else update

    def record_args(self, stage: Stage, update: BoundKernel) -> RecordArgs:
        args = super().record_args(stage, update)
        return args._replace(
            c=self.c.data,
            c_vector_stride=self.c.vector_stride,
            kept_c=self.kept_c.data,
            kept_c_stride=self.kept_c.row_stride,
            sums=self.gates.data,
            sums_block_stride=self.gates.vector_stride,
        )


RECORDING_SCANS = {"lstm": RecordingLstmScan, "gru": RecordingGruScan, "elman": RecordingScan}
