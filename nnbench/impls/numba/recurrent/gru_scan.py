"""What a GRU adds to a scan: the attention, and a second stage if the reset comes before the product."""

from nnbench.drivers.gru.problem import Gru
from nnbench.impls.numba.compiler import Kernel
from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.binder import Binder, Placed
from nnbench.impls.numba.recurrent.buffers import ZEROS, Workspace
from nnbench.impls.numba.recurrent.gru_cell import gru_gates_epilogue, gru_state_epilogue, linear_before_reset_epilogue
from nnbench.impls.numba.recurrent.scan import Scan
from nnbench.impls.numba.recurrent.stages import Stage
from nnbench.impls.numba.recurrent.stripes import Stripe
from nnbench.tensors.arrays import Arrays


class GruScan(Scan):
    problem: Gru

    def __init__(self, binder: Binder, views: Arrays, workspace: Workspace) -> None:
        super().__init__(binder, views, workspace)
        p = self.problem
        self.own_h = workspace.by_cell("own h", self.batch.rows, p.dhc)  # in f32, for the blend
        self.u = ZEROS if p.lbr else workspace.by_cell("u", self.batch.rows, p.dhc)
        self.attention = workspace.row_major("attention", self.chunk_rows, 1) if "attention" in views else ZEROS

    def load_state(self) -> list[BoundKernel]:
        return [*super().load_state(), self.load_initial("h0", self.problem.dhc, self.own_h)]

    def load_inputs(self) -> list[BoundKernel]:
        attention = [self.load_sequence("attention", self.attention)] if "attention" in self.views else []
        return super().load_inputs() + attention

    def stage_kernels(self, stage: Stage, operand: Placed, epilogue: Kernel, output: Placed) -> list[Stripe]:
        args = self.binder.cell_args(stage, self.wx_of(stage), self.own_h, self.u, output)._replace(
            plain=self.binder.has_usual_activations,
            attention=self.attention.data,
            attention_stride=self.attention.row_stride,
        )
        return self.stripes(stage, operand, bind(epilogue, args))

    def step_kernels(self) -> tuple[list[Stripe], list[Stripe]]:
        if self.problem.lbr:
            return self.stage_kernels(self.stages[0], self.old_h, linear_before_reset_epilogue, self.new_h), []
        gates_stage, state_stage = self.stages
        reset_h = self.step_operand("reset h")
        return (
            self.stage_kernels(gates_stage, self.old_h, gru_gates_epilogue, reset_h),
            self.stage_kernels(state_stage, reset_h, gru_state_epilogue, self.new_h),
        )
