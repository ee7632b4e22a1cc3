"""The phases that take one group of rows through one direction of one layer."""

import numpy as np

from nnbench.impls.numba.kernel import Step
from nnbench.impls.numba.lstm.binder import ZEROS, Binder, Rows
from nnbench.impls.numba.lstm.buffers import Workspace, advanced
from nnbench.impls.numba.lstm.cells import F, I, O
from nnbench.impls.numba.lstm.division import fuses
from nnbench.impls.numba.lstm.team import Phase
from nnbench.impls.numba.lstm.tiles import engine_for
from nnbench.impls.numba.lstm.weights import padded_width
from nnbench.impls.numba.simd.amx import TILE_ROWS
from nnbench.impls.numba.simd.host import LANES
from nnbench.tensors.arrays import DTYPES, Array, Arrays


def with_overhang(rows: int) -> int:
    """Tiles are read and written whole, unless there is only one."""
    return rows + TILE_ROWS * (rows > TILE_ROWS)


class Pass:
    """`views` holds what the pass has of the tensors: src and dst as [T,N,C], and the states as [N,C]."""

    def __init__(self, binder: Binder, views: Arrays, space: Workspace) -> None:
        p, group = binder.p, binder.group
        self.bind, self.views, self.space, self.p, self.group = binder, views, space, p, group
        self.engine = engine_for(p.dt, group.rows)
        self.reverse, self.ragged = p.is_reverse(binder.direction), "lens" in p.with_ or p.t == 0
        self.after = advanced(group.at, 1)  # where each step leaves its h
        self.every_row = Rows(group.none, group.none, group.every)
        self.c = space.cells("c", group.rows, p.dhc, 1)
        needs_gates = "ln" in p.with_ or "scratch" in views
        self.gates = space.cells("gates", with_overhang(group.rows), p.dhc, 4) if needs_gates else ZEROS
        self.fused = fuses(p, binder.layer, group.rows, binder.members)
        width, steps = p.input_width(binder.layer), min(binder.chunk, p.t)
        room, h_width = with_overhang((steps + 1) * group.rows), max(p.sic, p.dic)
        if self.fused:
            h_column = padded_width(width, self.engine)
            self.x = space.rows(("x and h", width), room, h_column + h_width, self.engine.operand)
            self.h, self.inputs = self.x.from_column(h_column), ZEROS
        else:
            self.input_engine = engine_for(p.dt, steps * group.rows)
            self.x = space.rows("x", room, width, self.input_engine.operand)
            self.h = space.rows("h", room, h_width, self.engine.operand)
            self.inputs = space.cells("inputs", room, p.dhc, 4)

    def phases(self) -> list[Phase]:
        if self.p.part == "gemm":
            return [(kernel, 0) for kernel in self.gemm_half()]
        if self.p.part == "elt":
            opening, entering, each_step = self.elementwise_half()
        else:
            opening, entering, each_step = self.starting_states(), self.entering_chunk(), self.step()
        phases, leaving = [(kernel, 0) for kernel in opening], self.leaving_chunk()
        for first in range(0, self.p.t, self.bind.chunk):
            steps = range(first, min(first + self.bind.chunk, self.p.t))
            phases += [(kernel, first) for kernel in entering]
            phases += [(kernel, step) for step in steps for kernel in each_step]
            phases += [(kernel, first) for kernel in leaving]
        return phases + [(kernel, 0) for kernel in self.final_states()]

    def given(self, name: str, width: int) -> Array:
        if name in self.views:
            return self.views[name]
        return np.broadcast_to(np.zeros(width, DTYPES[self.p.dt]), (self.p.mb, width))

    def load_h(self) -> Step:
        return self.bind.mover(self.given("h0", self.p.sic), self.h, self.every_row, inward=True)

    def load_c(self) -> Step:
        return self.bind.mover(self.given("c0", self.p.dhc), self.c, self.every_row, inward=True)

    def load_x(self) -> Step:
        rows = Rows(self.group.at, self.group.none, self.group.live)
        return self.bind.mover(self.views["src"], self.x, rows, inward=True, reverse=self.reverse)

    def starting_states(self) -> list[Step]:
        kernels = [self.load_h(), self.load_c()]
        if self.ragged and "hn" in self.views:
            empty_rows = Rows(self.group.none, self.group.live, self.group.every)
            state = self.h if self.p.empty_state == "keep" else ZEROS
            kernels += [self.bind.mover(self.views["hn"], state, empty_rows)]
        return kernels

    def entering_chunk(self) -> list[Step]:
        if self.fused:
            return [self.load_x()]
        w = self.bind.weights.matrix(self.input_engine, "w")
        return [self.load_x(), self.bind.product(w, self.x, self.group.at, self.group.filled, self.inputs)]

    def step(self) -> list[Step]:
        p, group, bind = self.p, self.group, self.bind
        output, output_at, projection = self.h, self.after, []
        if "proj" in p.with_:
            output = self.space.rows("unprojected", with_overhang(group.rows), p.dhc, self.engine.operand)
            output_at = group.none
            finish = bind.affine("projb", p.dic, p.proj_clip, self.h, self.after)
            projection = [bind.product(bind.weights.matrix(self.engine, "proj"), output, output_at, group.live, finish)]
        update = bind.cells(self.inputs, self.c, output, output_at, self.gates)
        matrix = bind.weights.matrix(self.engine, *(("w", "r") if self.fused else ("r",)))
        operand = self.x if self.fused else self.h
        if "ln" in p.with_:
            return [bind.product(matrix, operand, group.at, group.live, self.gates), update, *projection]
        return [bind.product(matrix, operand, group.at, group.live, update), *projection]

    def leaving_chunk(self) -> list[Step]:
        p, group, mover, kernels = self.p, self.group, self.bind.mover, []
        if "dst" in self.views:
            last = self.bind.layer == p.l - 1
            adds = last and p.dir == "bisum" and self.reverse
            by_time = self.reverse and not (last and p.rev_out == "step")
            rows = Rows(self.after, group.none, group.live)
            kernels += [mover(self.views["dst"], self.h, rows, reverse=by_time, adds=adds)]
            if self.ragged and last and not adds:
                kernels += [mover(self.views["dst"], ZEROS, Rows(group.none, group.live, group.every))]
        if "hn" in self.views:
            ending_rows = Rows(self.after, advanced(group.live, 1), group.live)
            kernels += [mover(np.broadcast_to(self.views["hn"], (p.t, p.mb, p.dic)), self.h, ending_rows)]
        return kernels

    def final_states(self) -> list[Step]:
        p, group, mover, kernels = self.p, self.group, self.bind.mover, []
        if "cn" in self.views:
            kernels += [mover(self.views["cn"], self.c, self.every_row)]
            if self.ragged and p.empty_state == "zero":
                kernels += [mover(self.views["cn"], ZEROS, Rows(group.none, group.live, group.every))]
        if "scratch" in self.views:
            i, f, o = (self.gates.from_column(gate * LANES) for gate in (I, F, O))
            parts = [i, self.c, f, o][p.couple == "cifg" :]
            places = np.split(self.views["scratch"], len(parts), 1)
            kernels += [mover(place, part, self.every_row) for place, part in zip(places, parts, strict=True)]
        return kernels

    def gemm_half(self) -> list[Step]:
        p, group, bind = self.p, self.group, self.bind
        gates = self.space.rows("gates", group.rows, 4 * p.dhc)
        finish = bind.affine("b", 4 * p.dhc, 0, gates, group.none)
        product = bind.product(bind.weights.matrix(self.engine, "w", "r"), self.x, group.at, group.live, finish)
        return [self.load_h(), self.load_x(), product, bind.mover(self.views["gates"], gates, self.every_row)]

    def elementwise_half(self) -> tuple[list[Step], list[Step], list[Step]]:
        """The given gates stand in for W x, and a product of no depth for R h."""
        p, group, bind = self.p, self.group, self.bind
        inputs = self.space.cells("inputs", group.rows, p.dhc, 4)
        loads = [
            bind.mover(gate, inputs.from_column("ifzo".index(name) * LANES), self.every_row, inward=True)
            for name, gate in zip(p.gates, np.split(self.views["gates"], 4, 1), strict=True)
        ]
        update = bind.cells(inputs, self.c, self.h, self.after, self.gates)
        product = bind.product(bind.weights.matrix(self.engine), self.h, group.at, group.live, update)
        return [self.load_c()], loads, [product]
