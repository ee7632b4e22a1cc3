"""The phases that take one group of rows through one direction of one layer."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from nnbench.impls.numba.kernel import Step
from nnbench.impls.numba.lstm.binder import ZEROS, Binder, Kept, Rows
from nnbench.impls.numba.lstm.buffers import Workspace
from nnbench.impls.numba.lstm.cells import F, I, O
from nnbench.impls.numba.lstm.division import fuses, stage_cuts, step_engine
from nnbench.impls.numba.lstm.stages import Side, Stage, step_phases
from nnbench.impls.numba.lstm.team import Call, Phase
from nnbench.impls.numba.lstm.tiles import engine_for
from nnbench.impls.numba.lstm.weights import padded_width
from nnbench.impls.numba.simd.amx import TILE_ROWS
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.arrays import DTYPES, Array, Arrays


def with_overhang(rows: int) -> int:
    """Tiles are read and written whole, unless there is only one."""
    return rows + TILE_ROWS * (rows > TILE_ROWS)


def calls(kernels: Iterable[Step], step: int = 0) -> list[Call]:
    return [(kernel, step) for kernel in kernels]


class Pass:
    """`views` holds what the pass has of the tensors: src and dst as [T,N,C], and the states as [N,C]."""

    def __init__(self, binder: Binder, views: Arrays, space: Workspace) -> None:
        p, group, division = binder.p, binder.group, binder.division
        self.bind, self.views, self.space, self.p, self.group = binder, views, space, p, group
        self.engine = step_engine(p, group.rows, division.stages)
        self.reverse, self.ragged = p.is_reverse(binder.direction), "lens" in p.with_ or p.t == 0
        self.every_row = Rows(group.none, group.none, group.every)
        self.ended_rows = Rows(group.none, group.live, group.every)
        self.c = space.cells("c", group.rows, p.dhc, 1)
        needs_gates = "ln" in p.with_ or "scratch" in views
        self.gates = space.cells("gates", with_overhang(group.rows), p.dhc, 4) if needs_gates else ZEROS
        self.fused = fuses(p, binder.layer, group.rows, binder.members)
        width, h_width = p.input_width(binder.layer), max(p.sic, p.dic)
        room = with_overhang((min(division.chunk, p.t) + 1) * group.rows)
        if self.fused:
            h_column = padded_width(width, self.engine)
            self.x = space.rows(("x and h", width), room, h_column + h_width, self.engine.operand)
            self.h, self.inputs = self.x.from_column(h_column), ZEROS
        else:
            self.input_engine = engine_for(p.dt, min(division.band, p.t) * group.rows)
            self.x = space.rows("x", room, width, self.input_engine.operand)
            self.h = space.rows("h", room, h_width, self.engine.operand)
            self.inputs = space.cells("inputs", room, p.dhc, 4)

    def phases(self) -> list[Phase]:
        """Moves between two chunks need not wait for one another, so they share a phase."""
        if self.p.part == "gemm":
            return [Phase(calls(kernels)) for kernels in self.gemm_half()]
        if self.p.part == "elt":
            return [Phase(calls(kernels)) for kernels in self.elementwise_half()]
        phases, moves, division = [], calls(self.starting_states()), self.bind.division
        entering, (stages, closing), leaving = self.load_x(), self.step(), self.leaving_chunk()
        for first in range(0, self.p.t, division.chunk):
            steps = range(first, min(first + division.chunk, self.p.t))
            phases += [Phase([*moves, (entering, first)]), *step_phases(stages, closing, steps, division)]
            moves = calls(leaving, first)
        return [*phases, Phase(moves + calls(self.final_states()))]

    def given(self, name: str, width: int) -> Array:
        return self.views[name] if name in self.views else np.zeros((1, width), DTYPES[self.p.dt])

    def load_h(self) -> Step:
        return self.bind.mover(self.given("h0", self.p.sic), self.h, self.every_row, inward=True)

    def load_c(self) -> Step:
        return self.bind.mover(self.given("c0", self.p.dhc), self.c, self.every_row, inward=True)

    def load_x(self) -> Step:
        rows = Rows(self.group.at, self.group.none, self.group.live)
        return self.bind.mover(self.views["src"], self.x, rows, inward=True, reverse=self.reverse)

    def starting_states(self) -> list[Step]:
        """Rows of no length keep this hn. A member moves out the very rows that it has just moved in."""
        kernels = [self.load_h(), self.load_c()]
        if self.ragged and "hn" in self.views:
            state = self.h if self.p.empty_state == "keep" else ZEROS
            kernels += [self.bind.mover(self.views["hn"], state, self.every_row)]
        return kernels

    def step(self) -> tuple[list[Stage], list[Step]]:
        """Its stages, and the kernels that follow them, each in a phase of its own."""
        p, group, bind = self.p, self.group, self.bind
        output, output_at, closing = self.h, group.after, []
        if "proj" in p.with_:
            output = self.space.rows("unprojected", with_overhang(group.rows), p.dhc, self.engine.operand)
            output_at = group.none
            finish = bind.affine("projb", p.dic, p.proj_clip, self.h, group.after)
            closing = [bind.product(bind.weights.matrix(self.engine, "proj"), output, output_at, group.live, finish)]
        update = bind.cells(self.inputs, self.c, output, output_at, self.gates)
        ending, closing = (Kept(self.gates, group.none), [update, *closing]) if "ln" in p.with_ else (update, closing)
        if self.fused:
            both = bind.weights.matrix(self.engine, "w", "r")
            return [Stage(bind.product(both, self.x, group.at, group.live, ending))], closing
        cuts = stage_cuts(p, self.engine, bind.division)
        return [self.stage(range(*ends), ending) for ends in pairwise(cuts)], closing

    def stage(self, blocks: range, ending: Kept | Step) -> Stage:
        p, group, bind = self.p, self.group, self.bind
        is_last = blocks.stop * LANES >= p.dhc
        low, high = blocks.start * LANES, p.sic if is_last else blocks.stop * LANES  # its own columns of h

        def recurrence(terms: range, rows: Pointer, then: Kept | Step) -> Step:
            matrix = bind.weights.matrix(self.engine, "r", blocks=blocks, terms=terms)
            return bind.product(matrix, self.h, group.at, rows, then)

        def side(terms: range) -> Side:
            adding = bind.totals(self.inputs)
            return Side(recurrence(terms, group.paired, adding), recurrence(terms, group.live, adding))

        w, kept = bind.weights.matrix(self.input_engine, "w", blocks=blocks), Kept(self.inputs, group.at)
        inputs = bind.product(w, self.x, group.at, group.filled, kept, bind.division.pieces)
        lower, upper = (side(terms) if terms else None for terms in (range(low), range(high, p.sic)))
        return Stage(recurrence(range(low, high), group.live, ending), inputs, lower, upper)

    def leaving_chunk(self) -> list[Step]:
        p, group, mover, kernels = self.p, self.group, self.bind.mover, []
        if "dst" in self.views:
            last = self.bind.layer == p.l - 1
            adds = last and p.dir == "bisum" and self.reverse
            by_time = self.reverse and not (last and p.rev_out == "step")
            rows = Rows(group.after, group.none, group.live)
            kernels += [mover(self.views["dst"], self.h, rows, reverse=by_time, adds=adds)]
            if self.ragged and last and not adds:
                kernels += [mover(self.views["dst"], ZEROS, self.ended_rows)]
        if "hn" in self.views:
            kernels += [mover(self.views["hn"][np.newaxis], self.h, Rows(group.after, group.going_on, group.live))]
        return kernels

    def final_states(self) -> list[Step]:
        p, mover, kernels = self.p, self.bind.mover, []
        if "cn" in self.views and self.ragged and p.empty_state == "zero":
            kernels += [mover(self.views["cn"], self.c, self.every_row._replace(end=self.group.live))]
            kernels += [mover(self.views["cn"], ZEROS, self.ended_rows)]
        elif "cn" in self.views:
            kernels += [mover(self.views["cn"], self.c, self.every_row)]
        if "scratch" in self.views:
            i, f, o = (self.gates.from_column(gate * LANES) for gate in (I, F, O))
            parts = [i, self.c, f, o][p.couple == "cifg" :]
            places = np.split(self.views["scratch"], len(parts), 1)
            kernels += [mover(place, part, self.every_row) for place, part in zip(places, parts, strict=True)]
        return kernels

    def gemm_half(self) -> list[list[Step]]:
        p, group, bind = self.p, self.group, self.bind
        gates = self.space.rows("gates", group.rows, 4 * p.dhc)
        finish = bind.affine("b", 4 * p.dhc, 0, gates, group.none)
        product = bind.product(bind.weights.matrix(self.engine, "w", "r"), self.x, group.at, group.live, finish)
        return [[self.load_h(), self.load_x()], [product], [bind.mover(self.views["gates"], gates, self.every_row)]]

    def elementwise_half(self) -> list[list[Step]]:
        """The given gates stand in for W x, and a product of no depth for R h."""
        p, group, bind = self.p, self.group, self.bind
        inputs = self.space.cells("inputs", group.rows, p.dhc, 4)
        loads = [
            bind.mover(gate, inputs.from_column("ifzo".index(name) * LANES), self.every_row, inward=True)
            for name, gate in zip(p.gates, np.split(self.views["gates"], 4, 1), strict=True)
        ]
        update = bind.cells(inputs, self.c, self.h, group.after, self.gates)
        product = bind.product(bind.weights.matrix(self.engine), self.h, group.at, group.live, update)
        return [[self.load_c(), *loads], [product], self.leaving_chunk() + self.final_states()]
