"""A scan takes one microbatch through all steps of one direction of one layer. This builds its list of phases."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from nnbench.impls.numba.call import route_name
from nnbench.impls.numba.kernel import BoundKernel
from nnbench.impls.numba.lstm.binder import ZEROS, Binder, Placed, RowRange
from nnbench.impls.numba.lstm.buffers import GATE_ORDER, GATES, F, I, O, Workspace
from nnbench.impls.numba.lstm.decomposition import fuses_input, recurrent_microkernel, stripe_bounds
from nnbench.impls.numba.lstm.microkernels import microkernel_for
from nnbench.impls.numba.lstm.stripes import OffDiagonal, Stripe, chunk_phases
from nnbench.impls.numba.lstm.team import KernelCall, Phase
from nnbench.impls.numba.lstm.weights import padded_width
from nnbench.impls.numba.simd.amx import TILE_ROWS
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.arrays import DTYPES, Array, Arrays


def with_overhang(rows: int) -> int:
    """Return the rows that a buffer needs. AMX reads and writes whole tiles, unless there is only one."""
    return rows + TILE_ROWS if rows > TILE_ROWS else rows


def calls(kernels: Iterable[BoundKernel], step: int = 0) -> list[KernelCall]:
    return [(kernel, step) for kernel in kernels]


class Scan:
    """`views` holds this scan's part of the tensors: src and dst as [T,N,C], and the states as [N,C]."""

    def __init__(self, binder: Binder, views: Arrays, workspace: Workspace) -> None:
        p = binder.problem
        batch = binder.microbatch
        decomposition = binder.decomposition
        self.problem = p
        self.batch = batch
        self.binder = binder
        self.views = views
        self.workspace = workspace
        self.microkernel = recurrent_microkernel(p, batch.rows, decomposition.stripes)
        self.reverse = p.is_reverse(binder.direction)
        self.rows_may_end_early = "lens" in p.with_ or p.t == 0
        self.all_rows = RowRange(batch.always_zero, begin=batch.always_zero, end=batch.always_all_rows)
        self.ended_rows = RowRange(batch.always_zero, begin=batch.active_rows, end=batch.always_all_rows)

        self.c = workspace.blocked("c", batch.rows, p.dhc, 1)
        self.gates = ZEROS
        if "ln" in p.with_ or "scratch" in views:
            self.gates = workspace.blocked("gates", with_overhang(batch.rows), p.dhc, GATES)

        x_width = p.input_width(binder.layer)
        h_width = max(p.sic, p.dic)
        # The buffers hold the rows of a chunk's steps, and those of the h that its last step writes.
        chunk_rows = with_overhang((min(decomposition.chunk_steps, p.t) + 1) * batch.rows)
        operand_type = self.microkernel.operand_type
        self.fused = fuses_input(p, binder.layer, batch.rows, binder.team_size)
        if self.fused:
            h_column = padded_width(x_width, self.microkernel)
            self.x = workspace.row_major(("x and h", x_width), chunk_rows, h_column + h_width, operand_type)
            self.h = self.x.from_column(h_column)
            self.wx = ZEROS
            self.stripe_bounds = []
        else:
            self.input_microkernel = microkernel_for(p.dt, min(decomposition.band_steps, p.t) * batch.rows)
            self.x = workspace.row_major("x", chunk_rows, x_width, self.input_microkernel.operand_type)
            self.h = workspace.row_major("h", chunk_rows, h_width, operand_type)
            self.wx = workspace.blocked("wx", chunk_rows, p.dhc, GATES)
            self.stripe_bounds = stripe_bounds(p, self.microkernel, decomposition)
        self.step_x = Placed(self.x, batch.first_row)
        self.old_h = Placed(self.h, batch.first_row)
        self.new_h = Placed(self.h, batch.next_first_row)

    def route_name(self) -> str:
        decomposition = self.binder.decomposition
        return route_name(
            "amx" if self.microkernel.uses_amx else "fma",
            fused=self.fused,
            stripes=len(self.stripe_bounds) > 2,
            bands=not self.fused and decomposition.band_steps < min(decomposition.chunk_steps, self.problem.t),
            teams=decomposition.teams > 1,
            barriers=decomposition.team_size > 1,
        )

    def phases(self) -> list[Phase]:
        p = self.problem
        if p.part != "full":
            half = self.gemm_half() if p.part == "gemm" else self.elementwise_half()
            return [Phase(calls(kernels)) for kernels in half]
        decomposition = self.binder.decomposition
        pending = calls(self.load_state())
        load_x = self.load_x()
        stripes, after_stripes = self.step_kernels()
        store_h = self.store_h()
        phases = []
        for first in range(0, p.t, decomposition.chunk_steps):
            steps = range(first, min(first + decomposition.chunk_steps, p.t))
            # The transfers between two chunks need not wait for one another, so they share a phase.
            phases.append(Phase([*pending, (load_x, first)]))
            phases += chunk_phases(stripes, after_stripes, steps, decomposition)
            pending = calls(store_h, first)
        phases.append(Phase(pending + calls(self.store_state())))
        return phases

    def view_or_zeros(self, name: str, width: int) -> Array:
        return self.views[name] if name in self.views else np.zeros((1, width), DTYPES[self.problem.dt])

    def load_h(self) -> BoundKernel:
        return self.binder.gather(self.view_or_zeros("h0", self.problem.sic), self.h, self.all_rows)

    def load_c(self) -> BoundKernel:
        return self.binder.gather(self.view_or_zeros("c0", self.problem.dhc), self.c, self.all_rows)

    def load_x(self) -> BoundKernel:
        rows = RowRange(self.batch.first_row, begin=self.batch.always_zero, end=self.batch.active_rows)
        return self.binder.gather(self.views["src"], self.x, rows, self.reverse)

    def load_state(self) -> list[BoundKernel]:
        kernels = [self.load_h(), self.load_c()]
        if self.rows_may_end_early and "hn" in self.views:
            # Rows of length 0 keep this hn. It needs no barrier, since a thread stores the rows that it has loaded.
            state = self.h if self.problem.empty_state == "keep" else ZEROS
            kernels.append(self.binder.scatter(self.views["hn"], state, self.all_rows))
        return kernels

    def step_kernels(self) -> tuple[list[Stripe], list[BoundKernel]]:
        """Return a step's stripes, and the kernels that follow them, each in a phase of its own."""
        p = self.problem
        batch = self.batch
        binder = self.binder
        cell_output = self.new_h
        after_stripes = []
        if "proj" in p.with_:
            operand_type = self.microkernel.operand_type
            unprojected = self.workspace.row_major("unprojected", with_overhang(batch.rows), p.dhc, operand_type)
            cell_output = Placed(unprojected, batch.always_zero)
            add_bias = binder.add_bias("projb", p.dic, p.proj_clip, self.new_h)
            projection = binder.weights.matrix(self.microkernel, "proj")
            after_stripes.append(binder.gemm(cell_output, batch.active_rows, projection, add_bias))

        cell_update = binder.cell_update(self.wx, self.c, cell_output, self.gates)
        result: Placed | BoundKernel = cell_update
        if "ln" in p.with_:
            result = Placed(self.gates, batch.always_zero)
            after_stripes.insert(0, cell_update)

        if self.fused:
            w_and_r = binder.weights.matrix(self.microkernel, "w", "r")
            return [Stripe(binder.gemm(self.step_x, batch.active_rows, w_and_r, result))], after_stripes
        return [self.stripe(range(first, end), result) for first, end in pairwise(self.stripe_bounds)], after_stripes

    def stripe(self, blocks: range, result: Placed | BoundKernel) -> Stripe:
        """`result` gets the sums of the diagonal GEMM."""
        p = self.problem
        batch = self.batch
        binder = self.binder
        wx = Placed(self.wx, batch.first_row)

        def recurrent_gemm(k_range: range, rows: Pointer, result: Placed | BoundKernel) -> BoundKernel:
            r = binder.weights.matrix(self.microkernel, "r", blocks=blocks, k_range=k_range)
            return binder.gemm(self.old_h, rows, r, result)

        def off_diagonal(k_range: range) -> OffDiagonal | None:
            if not k_range:
                return None
            add_to_wx = binder.accumulate(wx)
            return OffDiagonal(
                two_steps=recurrent_gemm(k_range, batch.two_step_rows, add_to_wx),
                one_step=recurrent_gemm(k_range, batch.active_rows, add_to_wx),
            )

        # The stripe's own columns of h. The last stripe takes all that remain.
        first_k = blocks.start * LANES
        end_k = blocks.stop * LANES if blocks.stop * LANES < p.dhc else p.sic
        w = binder.weights.matrix(self.input_microkernel, "w", blocks=blocks)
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
            kernels.append(scatter(self.views["dst"], self.h, active, reverse, adds))
            if self.rows_may_end_early and is_last_layer and not adds:
                kernels.append(scatter(self.views["dst"], ZEROS, self.ended_rows))
        if "hn" in self.views:
            ending = RowRange(batch.next_first_row, begin=batch.next_active_rows, end=batch.active_rows)
            kernels.append(scatter(self.views["hn"][np.newaxis], self.h, ending))
        return kernels

    def store_state(self) -> list[BoundKernel]:
        """Return the kernels that write cn, and the last step's gates. They are called with step 0."""
        p = self.problem
        scatter = self.binder.scatter
        kernels = []
        if "cn" in self.views and self.rows_may_end_early and p.empty_state == "zero":
            kernels.append(scatter(self.views["cn"], self.c, self.all_rows._replace(end=self.batch.active_rows)))
            kernels.append(scatter(self.views["cn"], ZEROS, self.ended_rows))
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
        width = GATES * self.problem.dhc
        gates = self.workspace.row_major("gates", self.batch.rows, width)
        add_bias = binder.add_bias("b", width, clip=0, output=Placed(gates, self.batch.always_zero))
        w_and_r = binder.weights.matrix(self.microkernel, "w", "r")
        gemm = binder.gemm(self.step_x, self.batch.active_rows, w_and_r, add_bias)
        return [[self.load_h(), self.load_x()], [gemm], [binder.scatter(self.views["gates"], gates, self.all_rows)]]

    def elementwise_half(self) -> list[list[BoundKernel]]:
        """Return those of --part=elt. The given gates stand in for W x, and a GEMM of depth 0 for R h."""
        p = self.problem
        binder = self.binder
        wx = self.workspace.blocked("wx", self.batch.rows, p.dhc, GATES)
        load_gates = [
            binder.gather(view, wx.from_column(GATE_ORDER.index(gate) * LANES), self.all_rows)
            for gate, view in zip(p.gates, np.split(self.views["gates"], GATES, axis=1), strict=True)
        ]
        cell_update = binder.cell_update(wx, self.c, self.new_h, self.gates)
        gemm = binder.gemm(self.old_h, self.batch.active_rows, binder.weights.matrix(self.microkernel), cell_update)
        return [[self.load_c(), *load_gates], [gemm], self.store_h() + self.store_state()]
