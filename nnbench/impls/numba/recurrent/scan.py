"""A scan takes one microbatch through all steps of one direction of one layer. This builds its list of phases."""

from collections.abc import Hashable, Iterable
from itertools import pairwise

import numpy as np

from nnbench.impls.numba.call import route_name
from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.binder import Binder, Placed, RowRange, SumsTarget
from nnbench.impls.numba.recurrent.buffers import ZEROS, Buffer, Workspace
from nnbench.impls.numba.recurrent.cell import elman_epilogue
from nnbench.impls.numba.recurrent.decomposition import microkernel_of, recurrent_microkernel, stripe_bounds
from nnbench.impls.numba.recurrent.microkernels import MicroKernel
from nnbench.impls.numba.recurrent.stages import Stage, stages_of
from nnbench.impls.numba.recurrent.stripes import OffDiagonal, Stripe, chunk_phases
from nnbench.impls.numba.recurrent.team import KernelCall, Phase
from nnbench.impls.numba.recurrent.weights import padded_width
from nnbench.impls.numba.simd.amx import TILE_ROWS
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.arrays import DTYPES, Arrays


def with_overhang(rows: int) -> int:
    """Return the rows that a buffer needs. AMX reads and writes whole tiles, unless there is only one."""
    return rows + TILE_ROWS if rows > TILE_ROWS else rows


def calls(kernels: Iterable[BoundKernel], step: int = 0) -> list[KernelCall]:
    return [(kernel, step) for kernel in kernels]


class Scan:
    """The scan of the simplest cell, Elman's, which those of the other cells extend.

    `views` holds this scan's part of the tensors: the sequences as [T,N,C], and the states as [N,C].
    """

    def __init__(self, binder: Binder, views: Arrays, workspace: Workspace) -> None:
        p = binder.problem
        batch = binder.microbatch
        decomposition = binder.decomposition
        self.problem = p
        self.batch = batch
        self.binder = binder
        self.views = views
        self.workspace = workspace
        self.stages = stages_of(p, binder.team_size)
        self.reverse = p.is_reverse(binder.direction)
        self.rows_may_end_early = "lens" in p.with_ or p.t == 0
        self.all_rows = RowRange(batch.always_zero, begin=batch.always_zero, end=batch.always_all_rows)
        self.ended_rows = RowRange(batch.always_zero, begin=batch.active_rows, end=batch.always_all_rows)
        # The buffers hold the rows of a chunk's steps, and those of the h that its last step writes.
        self.chunk_rows = with_overhang((min(decomposition.chunk_steps, p.t) + 1) * batch.rows)

        self.rows_per_band = min(decomposition.band_steps, p.t) * batch.rows
        x_width = p.input_width(binder.layer)
        h_width = max(p.sic, p.dic)
        microkernel = self.microkernel_of(self.stages[0])
        self.fused = decomposition.fused
        h_is_only_gathered = p.t == 1 and not self.rows_may_end_early
        if self.fused:
            h_column = padded_width(x_width, microkernel)
            self.x = self.chunk_operand(("x and h", x_width), h_column + h_width, microkernel, h_is_only_gathered)
            self.h = self.x.from_column(h_column)
        else:
            self.x = self.chunk_operand("x", x_width, self.input_microkernel_of(self.stages[0]), is_only_gathered=True)
            self.h = self.chunk_operand("h", h_width, microkernel, h_is_only_gathered)
        self.step_x = Placed(self.x, batch.first_row)
        self.old_h = Placed(self.h, batch.first_row)
        self.new_h = Placed(self.h, batch.next_first_row)

    def microkernel_of(self, stage: Stage) -> MicroKernel:
        """The stages of a scan differ only in the width of their panels."""
        return recurrent_microkernel(self.problem, stage, self.batch.rows, self.binder.decomposition.stripes)

    def input_microkernel_of(self, stage: Stage) -> MicroKernel:
        return microkernel_of(self.problem, self.rows_per_band, len(stage.w_slots))

    def chunk_operand(self, purpose: Hashable, width: int, microkernel: MicroKernel, is_only_gathered: bool) -> Buffer:
        """Each rank gets a copy of its own if it can, since gathering is quicker than reading another core's lines.

        AMX multiplies so quickly that the copying would cost more.
        """
        copies = self.binder.team_size if is_only_gathered and not microkernel.uses_amx else 1
        return self.workspace.row_major(purpose, self.chunk_rows, width, microkernel.operand_type, copies)

    def step_operand(self, purpose: str) -> Placed:
        """Return a buffer in which one stage of a step hands a number for each cell to the next stage's GEMM."""
        rows = with_overhang(self.batch.rows)
        buffer = self.workspace.row_major(purpose, rows, self.problem.dhc, self.h.data.element)
        return Placed(buffer, self.batch.always_zero)

    def wx_of(self, stage: Stage) -> Buffer:
        if self.fused:
            return ZEROS
        return self.workspace.blocked(("wx", stage), self.chunk_rows, stage.blocks(self.problem.dhc))

    def stripe_bounds(self, stage: Stage) -> list[int]:
        return stripe_bounds(self.problem, stage, self.microkernel_of(stage), self.binder.decomposition)

    def route_name(self) -> str:
        decomposition = self.binder.decomposition
        return route_name(
            self.microkernel_of(self.stages[0]).unit,
            fused=self.fused,
            stripes=len(self.stripe_bounds(self.stages[0])) > 2,
            bands=decomposition.band_steps < min(decomposition.chunk_steps, self.problem.t),
            teams=decomposition.teams > 1,
            barriers=decomposition.team_size > 1,
        )

    def phases(self) -> list[Phase]:
        p = self.problem
        decomposition = self.binder.decomposition
        pending = calls(self.load_state())
        load_inputs = self.load_inputs()
        stripes, later_stages = self.step_kernels()
        store_h = self.store_h()
        phases = []
        for first in range(0, p.t, decomposition.chunk_steps):
            steps = range(first, min(first + decomposition.chunk_steps, p.t))
            # The transfers between two chunks need not wait for one another, so they share a phase.
            phases.append(Phase(pending + calls(load_inputs, first)))
            phases += chunk_phases(stripes, later_stages, steps, decomposition)
            pending = calls(store_h, first)
        phases.append(Phase(pending + calls(self.store_state())))
        return phases

    def load_initial(self, name: str, width: int, buffer: Buffer) -> BoundKernel:
        state = self.views[name] if name in self.views else np.zeros((1, width), DTYPES[self.problem.dt])
        return self.binder.gather(state, buffer, self.all_rows)

    def load_h(self) -> BoundKernel:
        return self.load_initial("h0", self.problem.sic, self.h)

    def load_state(self) -> list[BoundKernel]:
        kernels = [self.load_h()]
        if self.rows_may_end_early and "hn" in self.views:
            # Rows of length 0 keep this hn. It needs no barrier, since a thread stores what it has loaded.
            keeps = self.problem.empty_state == "keep"
            kernels.append(self.binder.scatter(self.views["hn"], self.h if keeps else ZEROS, self.all_rows, of_h=keeps))
        return kernels

    def load_sequence(self, name: str, buffer: Buffer) -> BoundKernel:
        rows = RowRange(self.batch.first_row, begin=self.batch.always_zero, end=self.batch.active_rows)
        return self.binder.gather(self.views[name], buffer, rows, self.reverse)

    def load_inputs(self) -> list[BoundKernel]:
        """Return the kernels that gather what a chunk's steps read."""
        return [self.load_sequence("src", self.x)]

    def step_kernels(self) -> tuple[list[Stripe], list[Stripe]]:
        """Return the stripes of a step's first stage, and the stages that follow them."""
        (stage,) = self.stages
        args = self.binder.cell_args(stage, self.wx_of(stage), state=ZEROS, gates=ZEROS, output=self.new_h)
        return self.stripes(stage, self.old_h, bind(elman_epilogue, args)), []

    def stripes(self, stage: Stage, operand: Placed, result: SumsTarget) -> list[Stripe]:
        """Return the GEMMs of a stage that multiplies `operand` by R. `result` gets the diagonal ones' sums."""
        if self.fused:
            w_and_r = self.binder.weights.matrix(self.microkernel_of(stage), stage.slots, "w", "r")
            return [Stripe(self.binder.gemm(self.step_x, self.batch.active_rows, w_and_r, result))]
        return [self.stripe(stage, range(*bounds), operand, result) for bounds in pairwise(self.stripe_bounds(stage))]

    def stripe(self, stage: Stage, blocks: range, operand: Placed, result: SumsTarget) -> Stripe:
        p = self.problem
        batch = self.batch
        binder = self.binder
        microkernel = self.microkernel_of(stage)
        wx = Placed(self.wx_of(stage), batch.first_row)

        def recurrent_gemm(k_range: range, rows: Pointer, result: SumsTarget) -> BoundKernel:
            r = binder.weights.matrix(microkernel, stage.r_slots, "r", blocks=blocks, k_range=k_range)
            return binder.gemm(operand, rows, r, result)

        def off_diagonal(k_range: range) -> OffDiagonal | None:
            if not k_range:
                return None
            add_to_wx = binder.accumulate(stage, wx)
            return OffDiagonal(
                two_steps=recurrent_gemm(k_range, batch.two_step_rows, add_to_wx),
                one_step=recurrent_gemm(k_range, batch.active_rows, add_to_wx),
            )

        # The stripe's own columns of h. The last stripe takes all that remain.
        first_k = blocks.start * stage.cells_per_block
        end_k = blocks.stop * stage.cells_per_block if blocks.stop < stage.blocks(p.dhc) else p.sic
        w = binder.weights.matrix(self.input_microkernel_of(stage), stage.w_slots, "w", blocks=blocks)
        return Stripe(
            input_gemm=binder.gemm(self.step_x, batch.band_rows, w, wx, binder.decomposition.input_splits),
            lower=off_diagonal(range(first_k)),
            upper=off_diagonal(range(end_k, p.sic)),
            diagonal=recurrent_gemm(range(first_k, end_k), batch.active_rows, result),
        )

    def store_h(self) -> list[BoundKernel]:
        """Return the kernels that write a chunk's h to dst, and to hn for the rows that end in it."""
        p = self.problem
        batch = self.batch
        scatter = self.binder.scatter
        kernels = []
        if "dst" in self.views:
            is_last_layer = self.binder.layer == p.l - 1
            adds = is_last_layer and p.dir == "bisum" and self.reverse
            reverse = self.reverse and not (is_last_layer and p.rev_out == "step")
            active = RowRange(batch.next_first_row, begin=batch.always_zero, end=batch.active_rows)
            kernels.append(scatter(self.views["dst"], self.h, active, reverse, adds, of_h=True))
            if self.rows_may_end_early and is_last_layer and not adds:
                kernels.append(scatter(self.views["dst"], ZEROS, self.ended_rows))
        if "hn" in self.views:
            ending = RowRange(batch.next_first_row, begin=batch.next_active_rows, end=batch.active_rows)
            kernels.append(scatter(self.views["hn"][np.newaxis], self.h, ending, of_h=True))
        return kernels

    def store_state(self) -> list[BoundKernel]:
        """Return the kernels that write the final state, other than hn. They are called with step 0."""
        return []
