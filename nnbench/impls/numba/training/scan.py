"""A backward scan takes one microbatch through the steps of one direction of one layer, from the last to the first."""

from math import inf
from typing import Any

import numpy as np

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.compiler import Kernel
from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.binder import Placed, RowRange, SumsTarget, activation_tables
from nnbench.impls.numba.recurrent.buffers import ZEROS, Buffer
from nnbench.impls.numba.recurrent.lstm_cell import COUPLINGS
from nnbench.impls.numba.recurrent.lstm_scan import output_gate_clip
from nnbench.impls.numba.recurrent.scan import calls
from nnbench.impls.numba.recurrent.stages import LSTM, Stage, single_gate_stage, span_of
from nnbench.impls.numba.recurrent.team import Phase
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.training.cell import (
    GradientArgs,
    carry_epilogue,
    elman_gradient_epilogue,
    projection_gradient_epilogue,
)
from nnbench.impls.numba.training.forward import RecordingGruScan, RecordingLstmScan, RecordingScan
from nnbench.impls.numba.training.gru_cell import (
    blend_gradient_epilogue,
    linear_before_reset_gradient_epilogue,
    reset_gradient_epilogue,
)
from nnbench.impls.numba.training.lstm_cell import layer_norm_gradient_kernel, lstm_gradient_epilogue
from nnbench.impls.numba.training.sections import sections_of
from nnbench.impls.numba.training.slopes import SlopeArgs, slope_kernel
from nnbench.impls.numba.training.weights import ChangingWeights, training_microkernel
from nnbench.tensors.arrays import Array, Arrays


class BackwardScan:
    """That of Elman's cell, which those of the other cells extend.

    `views` holds this scan's part of the gradients, under the names of the forward pass's tensors.
    """

    recurrent_section = "d_gates"  # the one that R takes back to h

    def __init__(
        self, forward: RecordingScan, weights: ChangingWeights, views: Arrays, sections: dict[str, Buffer]
    ) -> None:
        p = forward.problem
        self.problem = p
        self.forward = forward
        self.binder = forward.binder
        self.batch = forward.batch
        self.weights = weights
        self.views = views
        self.axes = {name: section.axis for name, section in sections_of(p).items()}
        self.sections = {name: forward.tape.part(buffer, forward.part) for name, buffer in sections.items()}
        self.carry = self.by_cell("carry", p.dic)
        self.d_h0 = self.carry if p.sic == p.dic else self.by_cell("d_h0", p.sic)

    def by_cell(self, purpose: str, cells: int) -> Buffer:
        return self.forward.workspace.by_cell(purpose, self.batch.rows, cells)

    def stage(self, cells: int) -> Stage:
        return single_gate_stage("h", cells, self.binder.team_size)

    def phases(self) -> list[Phase]:
        p = self.problem
        phases = [Phase(calls([self.load_d_dst(), *self.load_state()]))]
        if p.t:
            result, later_stages = self.step_kernels()
            # Nothing comes through R to the last step.
            last_gemm = self.recurrent_gemm(p.dic, self.batch.next_first_row, result, is_empty=True)
            gemm = self.recurrent_gemm(p.dic, self.batch.next_first_row, result) if p.t > 1 else last_gemm
            for step in reversed(range(p.t)):
                stages = [last_gemm if step == p.t - 1 else gemm, *later_stages]
                phases += [Phase([(kernel, step)]) for kernel in stages]
        if p.t and "h0" in self.views:
            add = bind(carry_epilogue, self.shared_args(p.sic)._replace(carry=self.d_h0.data))
            phases.append(Phase(calls([self.recurrent_gemm(p.sic, self.batch.first_row, add)])))
        return [*phases, Phase(calls(self.store_state()))]

    def given(self, name: str, *shape: int) -> Array:
        return self.views[name] if name in self.views else np.zeros(shape, np.float32)

    def load_d_dst(self) -> BoundKernel:
        p = self.problem
        batch = self.batch
        is_by_step = self.binder.layer == p.l - 1 and p.rev_out == "step"
        rows = RowRange(batch.next_first_row, begin=batch.always_zero, end=batch.active_rows)
        reverse = self.forward.reverse and not is_by_step
        return self.binder.gather(self.given("dst", 1, 1, p.dic), self.sections["d_dst"], rows, reverse)

    def load_final(self, name: str, width: int, buffer: Buffer) -> list[BoundKernel]:
        """Gather the gradient of a final state."""
        gather = self.binder.gather
        all_rows = self.forward.all_rows
        if not (self.forward.rows_may_end_early and self.problem.empty_state == "zero"):
            return [gather(self.given(name, 1, width), buffer, all_rows)]
        return [
            gather(self.given(name, 1, width), buffer, all_rows._replace(end=self.batch.active_rows)),
            gather(np.zeros((1, width), np.float32), buffer, self.forward.ended_rows),
        ]

    def load_state(self) -> list[BoundKernel]:
        p = self.problem
        kernels = self.load_final("hn", p.dic, self.carry)
        if self.d_h0 is not self.carry:
            kernels.append(self.binder.gather(np.zeros((1, p.sic), np.float32), self.d_h0, self.forward.all_rows))
        return kernels

    def store_initial(self, name: str, buffer: Buffer) -> list[BoundKernel]:
        return [self.binder.scatter(self.views[name], buffer, self.forward.all_rows)] if name in self.views else []

    def store_state(self) -> list[BoundKernel]:
        return self.store_initial("h0", self.d_h0)

    def gemm(self, operand: Placed, name: str, section: str, cells: int, result: SumsTarget, depth: int) -> BoundKernel:
        """Multiply so many columns of a section by the named weights, which gives the gradient of their input."""
        stage = self.stage(cells)
        microkernel = training_microkernel(self.problem.dt, self.batch.rows, len(stage.slots))
        blocks = range(stage.blocks(cells))
        matrix = self.weights.backward_matrix(microkernel, name, self.axes[section], blocks, range(depth))
        return self.binder.gemm(operand, self.batch.active_rows, matrix, result)

    def recurrent_gemm(self, cells: int, first_row: Pointer, result: SumsTarget, is_empty: bool = False) -> BoundKernel:
        section = self.recurrent_section
        depth = 0 if is_empty else self.axes[section].size
        return self.gemm(Placed(self.sections[section], first_row), "r", section, cells, result, depth)

    def later_gemm(self, name: str, section: str, result: SumsTarget) -> BoundKernel:
        """Return the GEMM of a step's second stage."""
        operand = Placed(self.sections[section], self.batch.first_row)
        return self.gemm(operand, name, section, self.problem.dhc, result, self.axes[section].size)

    def shared_args(self, cells: int) -> GradientArgs:
        """Return the arguments of an epilogue that applies no activation."""
        d_dst = self.sections["d_dst"]
        sections: dict[str, Any] = {name: buffer.data for name, buffer in self.sections.items()}
        return GradientArgs(
            span=span_of(self.stage(cells).slots),
            cells=cells,
            first_row=self.batch.first_row,
            summed_rows=self.batch.next_active_rows,
            h=self.forward.h.data,
            h_stride=self.forward.h.row_stride,
            carry=self.carry.data,
            carry_vector_stride=self.carry.vector_stride,
            stride=d_dst.row_stride,
            **sections,
        )

    def cell_args(self) -> GradientArgs:
        p = self.problem
        stage = self.forward.stages[0]
        gates = self.forward.wx_of(stage)
        return self.shared_args(p.dhc)._replace(
            gates=gates.data,
            gates_block_stride=gates.vector_stride,
            bias=self.weights.vector("b", stage.slots),
            plain=self.binder.is_plain,
            clip=p.clip or inf,
        )

    def bind_update(self, kernel: Kernel, args: GradientArgs) -> BoundKernel:
        if args.plain:
            return bind(kernel, args)
        slopes = bind(slope_kernel, SlopeArgs(*activation_tables(self.problem.activations(self.binder.direction))))
        function, slope_args = slopes.addresses
        return bind(kernel, args._replace(slope_function=function, slope_args=slope_args)).keeping(slopes)

    def step_kernels(self) -> tuple[SumsTarget, list[BoundKernel]]:
        """Return what gets the sums of a step's GEMM with R, and the kernel of each later phase of the step."""
        return self.bind_update(elman_gradient_epilogue, self.cell_args()), []


class BackwardGruScan(BackwardScan):
    problem: Gru
    forward: RecordingGruScan
    recurrent_section = "d_recurrent"

    def step_kernels(self) -> tuple[SumsTarget, list[BoundKernel]]:
        attention = self.forward.attention
        args = self.cell_args()._replace(attention=attention.data, attention_stride=attention.row_stride)
        if self.problem.lbr:
            return self.bind_update(linear_before_reset_gradient_epilogue, args), []
        stage = self.forward.stages[1]
        candidate = self.forward.wx_of(stage)
        args = args._replace(
            candidate=candidate.data,
            candidate_block_stride=candidate.vector_stride,
            candidate_bias=self.weights.vector("b", stage.slots),
        )
        reset = self.later_gemm("r", "d_candidate", self.bind_update(reset_gradient_epilogue, args))
        return self.bind_update(blend_gradient_epilogue, args), [reset]


class BackwardLstmScan(BackwardScan):
    problem: Lstm
    forward: RecordingLstmScan

    @property
    def d_c(self) -> Buffer:
        return self.by_cell("d_c", self.problem.dhc)

    def load_state(self) -> list[BoundKernel]:
        return super().load_state() + self.load_final("cn", self.problem.dhc, self.d_c)

    def store_state(self) -> list[BoundKernel]:
        return super().store_state() + self.store_initial("c0", self.d_c)

    def cell_args(self) -> GradientArgs:
        p = self.problem
        args = super().cell_args()
        has_peepholes = "peep" in p.with_
        return args._replace(
            c=self.forward.kept_c.data,
            c_stride=self.forward.kept_c.row_stride,
            d_c=self.d_c.data,
            is_projected="proj" in p.with_,
            has_peepholes=has_peepholes,
            peepholes=self.weights.vector("peep", LSTM.slots) if has_peepholes else ZEROS.data,
            coupling=list(COUPLINGS).index(p.couple),
            output_gate_clip=output_gate_clip(p),
            cell_clip=p.cell_clip or inf,
        )

    def cell_kernels(self) -> tuple[SumsTarget, list[BoundKernel]]:
        if "ln" not in self.problem.with_:
            return self.bind_update(lstm_gradient_epilogue, self.cell_args()), []
        sums = self.forward.gates  # the forward pass has no more use for it
        args = self.cell_args()._replace(
            layer_norm=True,
            gains=self.weights.vector("ln", LSTM.slots),
            sums=sums.data,
            sums_block_stride=sums.vector_stride,
            active_rows=self.batch.active_rows,
            team_size=self.binder.team_size,
        )
        return Placed(sums, self.batch.always_zero), [self.bind_update(layer_norm_gradient_kernel, args)]

    def step_kernels(self) -> tuple[SumsTarget, list[BoundKernel]]:
        p = self.problem
        result, later_stages = self.cell_kernels()
        if "proj" not in p.with_:
            return result, later_stages
        unclip = bind(projection_gradient_epilogue, self.shared_args(p.dic)._replace(clip=p.proj_clip or inf))
        return unclip, [self.later_gemm("proj", "d_projection", result), *later_stages]


BACKWARD_SCANS: dict[str, type[BackwardScan]] = {
    "lstm": BackwardLstmScan,
    "gru": BackwardGruScan,
    "elman": BackwardScan,
}
