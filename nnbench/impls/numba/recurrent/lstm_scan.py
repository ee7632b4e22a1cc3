"""What an LSTM adds to a scan: c, the projection, the layer norm, the saved gates, and the halves of a step."""

from math import inf

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.binder import Binder, Placed, SumsTarget
from nnbench.impls.numba.recurrent.buffers import ZEROS, Buffer, Workspace
from nnbench.impls.numba.recurrent.lstm_cell import COUPLINGS, F, I, O, layer_norm_cell_kernel, lstm_epilogue
from nnbench.impls.numba.recurrent.scan import Scan, calls, with_overhang
from nnbench.impls.numba.recurrent.stages import LSTM, PLAIN_SLOTS
from nnbench.impls.numba.recurrent.stripes import Stripe
from nnbench.impls.numba.recurrent.team import Phase
from nnbench.impls.numba.simd.host import LANES
from nnbench.tensors.arrays import Arrays


def output_gate_clip(p: Lstm) -> float:
    return p.clip if p.clip and "o" in p.clip_gates else inf


class LstmScan(Scan):
    problem: Lstm

    def __init__(self, binder: Binder, views: Arrays, workspace: Workspace) -> None:
        super().__init__(binder, views, workspace)
        p = self.problem
        self.microkernel = self.microkernel_of(LSTM)
        self.c = workspace.by_cell("c", self.batch.rows, p.dhc)
        self.gates = ZEROS
        if "ln" in p.with_ or "scratch" in views:
            self.gates = workspace.blocked("gates", with_overhang(self.batch.rows), LSTM.blocks(p.dhc))

    def phases(self) -> list[Phase]:
        part = self.problem.part
        if part == "full":
            return super().phases()
        half = self.gemm_half() if part == "gemm" else self.elementwise_half()
        return [Phase(calls(kernels)) for kernels in half]

    def load_c(self) -> BoundKernel:
        return self.load_initial("c0", self.problem.dhc, self.c)

    def load_state(self) -> list[BoundKernel]:
        return [*super().load_state(), self.load_c()]

    def cell_update(self, wx: Buffer, output: Placed) -> BoundKernel:
        p = self.problem
        weights = self.binder.weights
        layer_norm = "ln" in p.with_
        has_peepholes = "peep" in p.with_
        saves_gates = "scratch" in self.views
        args = self.binder.cell_args(LSTM, wx, self.c, self.gates, output)._replace(
            plain=self.binder.has_usual_activations and p.couple == "none" and not (p.cell_clip or saves_gates),
            layer_norm=layer_norm,
            active_rows=self.batch.active_rows,
            team_size=self.binder.team_size,
            saves_gates=saves_gates,
            has_peepholes=has_peepholes,
            peepholes=weights.vector("peep", LSTM.slots) if has_peepholes else ZEROS.data,
            gains=weights.vector("ln", LSTM.slots) if layer_norm else ZEROS.data,
            coupling=list(COUPLINGS).index(p.couple),
            output_gate_clip=output_gate_clip(p),
            cell_clip=p.cell_clip or inf,
        )
        return bind(layer_norm_cell_kernel if layer_norm else lstm_epilogue, args)

    def step_kernels(self) -> tuple[list[Stripe], list[Stripe]]:
        p = self.problem
        batch = self.batch
        binder = self.binder
        cell_output = self.new_h
        later_stages = []
        if "proj" in p.with_:
            cell_output = self.step_operand("unprojected")
            add_bias = binder.add_bias("projb", p.dic, p.proj_clip, self.new_h)
            projection = binder.weights.matrix(self.microkernel, PLAIN_SLOTS, "proj")
            later_stages.append(Stripe(binder.gemm(cell_output, batch.active_rows, projection, add_bias)))

        cell_update = self.cell_update(self.wx_of(LSTM), cell_output)
        result: SumsTarget = cell_update
        if "ln" in p.with_:
            result = Placed(self.gates, batch.always_zero)
            later_stages.insert(0, Stripe(cell_update))
        return self.stripes(LSTM, self.old_h, result), later_stages

    def store_state(self) -> list[BoundKernel]:
        """Return the kernels that write cn, and the last step's gates."""
        p = self.problem
        scatter = self.binder.scatter
        kernels = []
        if "cn" in self.views and self.rows_may_end_early and p.empty_state == "zero":
            kernels.append(scatter(self.views["cn"], self.c, self.all_rows._replace(end=self.batch.nonempty_rows)))
            kernels.append(scatter(self.views["cn"], ZEROS, self.all_rows._replace(begin=self.batch.nonempty_rows)))
        elif "cn" in self.views:
            kernels.append(scatter(self.views["cn"], self.c, self.all_rows))
        if "scratch" in self.views:
            i, f, o = (self.gates.from_column(gate * LANES) for gate in (I, F, O))
            buffers = [self.c, f, o] if p.couple == "cifg" else [i, self.c, f, o]
            views = np.split(self.views["scratch"], len(buffers), axis=1)
            kernels += [scatter(view, buffer, self.all_rows) for view, buffer in zip(views, buffers, strict=True)]
        return kernels

    def gemm_half(self) -> list[list[BoundKernel]]:
        """Return the kernels of each phase of --part=gemm."""
        binder = self.binder
        width = len(LSTM.slots) * self.problem.dhc
        gates = self.workspace.row_major("gates", self.batch.rows, width)
        add_bias = binder.add_bias("b", width, clip=0, output=Placed(gates, self.batch.always_zero))
        w_and_r = binder.weights.matrix(self.microkernel, PLAIN_SLOTS, "w", "r")
        gemm = binder.gemm(self.step_x, self.batch.active_rows, w_and_r, add_bias)
        return [
            [self.load_h(), *self.load_inputs()],
            [gemm],
            [binder.scatter(self.views["gates"], gates, self.all_rows)],
        ]

    def elementwise_half(self) -> list[list[BoundKernel]]:
        """Return those of --part=elt. The given gates stand in for W x, and a GEMM of depth 0 for R h."""
        p = self.problem
        binder = self.binder
        wx = self.workspace.blocked("wx", self.batch.rows, LSTM.blocks(p.dhc))
        load_gates = [
            binder.gather(view, wx.from_column(LSTM.slots.index(gate) * LANES), self.all_rows)
            for gate, view in zip(p.gates, np.split(self.views["gates"], len(p.gates), axis=1), strict=True)
        ]
        no_weights = binder.weights.matrix(self.microkernel, LSTM.slots)
        gemm = binder.gemm(self.old_h, self.batch.active_rows, no_weights, self.cell_update(wx, self.new_h))
        return [[self.load_c(), *load_gates], [gemm], self.store_h() + self.store_state()]
