"""The vector route, for CPUs: packs the weights for vector.cl, and plans its launches."""

import numpy as np
import pyopencl as cl

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.recurrent.layer import FOLDER, Layer, View, add, padded, tensor_view
from nnbench.impls.opencl.recurrent.plan import round_count
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, round_up

PRODUCT, UPDATE, PROJECTION, PHASES = range(4)  # of a round
QUARTERS = 4  # of a panel
FEW_ROWS = 4  # below this, reading the weights is what takes a step's time


def as_panels(matrix: Array, block: int) -> Array:
    """From [direction, gate, cell, k], with whole panels of cells."""
    directions, gates, _, depth = matrix.shape
    if gates == QUARTERS:
        panels = matrix.reshape(directions, QUARTERS, -1, block, depth).swapaxes(1, 2)
    else:
        panels = matrix.reshape(directions, -1, QUARTERS, block, depth)
    return panels.swapaxes(3, 4)


def vector_knobs(problem: Recurrent, device: ClDevice) -> Values:
    weights = len(problem.gates) * problem.dhc * problem.sic
    is_dynamic = isinstance(problem, Quantisable) and problem.quant == "dynamic"
    separate_rows = 1 if is_dynamic else problem.mb  # a dynamic range covers all rows
    return device.knobs(
        "lstm_vector",
        weights=weights,
        work=weights * max(FEW_ROWS, problem.mb),
        rows_per_unit=problem.directions * separate_rows // device.compute_units,
        lanes=device.lanes,
    )


def sharing_groups(layer: Layer, knobs: Values, spans: int, row_shares: int) -> tuple[int, int, int]:
    """The rows are dealt out among the groups as far as that many spans of cells leave compute units idle."""
    directions = layer.problem.directions
    wanted = ceil_div(layer.call.device.compute_units * knobs["GROUPS_PER_UNIT"], directions)
    across = min(wanted, spans)
    return across, min(row_shares, ceil_div(wanted, across)), directions


class VectorLayer:
    """A subclass may replace the products."""

    name = "vector"  # in the records

    def __init__(self, layer: Layer) -> None:
        p = layer.problem
        call = layer.call
        device = call.device
        self.layer = layer
        self.problem = p
        self.call = call
        self.gate_count = len(p.gates)
        self.knobs = self.chosen_knobs()
        self.group = fitted_group(device, self.knobs["GROUP"])
        tile = {name: self.knobs[name] for name in ("WIDTH", "ROWS", "GATES")}
        self.span = 1 if self.gate_count == QUARTERS else QUARTERS
        cell = {"GATE_COUNT": self.gate_count, "SPAN": self.span, **layer.cell.kind_defines}
        defines = {"T": p.dt, "GROUP": self.group, **tile, **cell, **self.own_defines()}
        self.program = device.program(FOLDER / "vector/vector.cl", defines)

        self.block = tile["WIDTH"] * self.group
        self.pitch = round_up(p.dhc, self.span * self.block)
        self.x_pitch = self.odd_blocks(layer.inputs)
        if layer.projects:
            self.h_pitch = round_up(max(p.sic, p.dic), QUARTERS * self.block)
        else:
            self.h_pitch = self.odd_blocks(max(p.sic, self.pitch))

        rows = p.directions * p.mb
        self.arguments = layer.arguments(self.pitch, self.h_pitch)
        self.x = call.scratch(4 * layer.feeds * p.t * p.mb * self.x_pitch)
        self.from_input = call.scratch(4 * p.t * rows * self.gate_count * self.pitch)
        self.sums = call.scratch(4 * rows * self.gate_count * self.pitch)
        self.states = call.scratch(4 * 2 * rows * self.h_pitch)
        self.unprojected = call.scratch(4 * rows * self.pitch)
        self.gain = layer.vectors("ln", self.pitch)
        self.r = None if layer.cell.part == "elt" else self.packed("r")
        self.proj = self.packed("proj") if layer.projects else None

    def chosen_knobs(self) -> Values:
        return vector_knobs(self.problem, self.call.device)

    def own_defines(self) -> Values:
        return self.layer.tape_defines

    def own_arguments(self) -> tuple[object, ...]:
        """Those that end the list of `recur`."""
        return self.layer.tape_arguments

    def odd_blocks(self, width: int) -> int:
        """Pads a row to an odd number of blocks, which keeps the rows of a tile in different cache sets."""
        return (ceil_div(width, self.block) | 1) * self.block

    def by_gate(self, name: str, weights: Array) -> Array:
        """Pads a matrix to [direction, gate, cell, k]. A projection's outputs go in quarters, as if they were gates."""
        depth = weights.shape[-1]
        if name == "proj":
            return padded(weights, self.h_pitch, depth).reshape(self.problem.directions, QUARTERS, -1, depth)
        return padded(weights, self.pitch, depth)

    def matrix(self, name: str) -> Array:
        return self.by_gate(name, self.layer.weights(name))

    def packed(self, name: str) -> cl.Buffer:
        return self.layer.packer.buffer(as_panels(self.matrix(name), self.block))

    def launch(self, name: str, groups: tuple[int, int, int], *arguments: object) -> None:
        self.call.launch(self.program, name, (groups[0] * self.group, *groups[1:]), (self.group, 1, 1), *arguments)

    def launch_start(self) -> None:
        p = self.problem
        buffers = self.x, self.x_pitch, self.states, self.h_pitch
        groups = (p.t + 1) * p.mb, p.directions, 1
        self.launch("start", groups, *self.arguments, *self.layer.sources, *buffers)

    def launch_inputs(self, x: cl.Buffer) -> None:
        p = self.problem
        w = self.packed("w")
        slices = ceil_div(p.t * p.mb, self.knobs["ROWS"] * self.knobs["TILES"])
        groups = slices, self.gate_count * self.pitch // (QUARTERS * self.block), p.directions
        self.launch("multiply_inputs", groups, self.arguments.struct, x, self.x_pitch, w, self.from_input)

    def row_shares(self, shares_cells: bool) -> int:
        """The most groups among which the rows may be dealt out."""
        return ceil_div(self.problem.mb, self.knobs["ROWS"] if shares_cells else 1)

    def launch_phases(self, first: int, end: int, shares_cells: bool) -> None:
        spans = self.pitch // (self.span * self.block) if shares_cells else 1
        buffers = self.gain, self.r, self.proj, self.from_input, self.sums, self.states, self.h_pitch, self.unprojected
        groups = sharing_groups(self.layer, self.knobs, spans, self.row_shares(shares_cells))
        self.launch("recur", groups, *self.arguments, *buffers, first, end, *self.own_arguments())

    def launch_steps(self) -> None:
        phases = round_count(self.problem) * PHASES
        self.launch_inputs(self.x)
        if not self.knobs["STEPWISE"]:
            self.launch_phases(0, phases, shares_cells=False)
            return
        for first in range(0, phases, PHASES):
            self.launch_phases(first + PRODUCT, first + (UPDATE if self.gain else PROJECTION), shares_cells=True)
            if self.gain:
                self.launch_phases(first + UPDATE, first + PROJECTION, shares_cells=False)
            if self.proj:
                self.launch_phases(first + PROJECTION, first + PHASES, shares_cells=True)

    def gate_rows(self, buffer: cl.Buffer) -> View:
        """The gates stand on the axis of the directions."""
        return View(buffer, row=4 * self.pitch, direction=self.pitch)

    def launch_gemm(self) -> None:
        call = self.call
        self.launch_inputs(self.x)
        self.launch_phases(PRODUCT, UPDATE, shares_cells=True)
        sums = self.gate_rows(self.sums)
        dims = 1, self.problem.mb, 4, self.problem.dhc
        add(call, sums, sums, self.gate_rows(self.from_input), dims)
        gates = tensor_view(call, "gates", "row", "direction", "channel")
        add(call, gates, sums, tensor_view(call, "b0", "time", "direction", "channel"), dims)

    def launch_elt(self) -> None:
        p = self.problem
        self.from_input = self.call.constant(np.zeros(p.mb * 4 * self.pitch, np.float32))
        gates = tensor_view(self.call, "gates", "row", "direction", "channel")
        for stored, gate in enumerate(p.gates):
            to = self.gate_rows(self.sums)._replace(offset="ifzo".index(gate) * self.pitch)
            add(self.call, to, gates._replace(offset=stored * gates.direction), View(), (1, p.mb, 1, p.dhc))
        self.launch_phases(UPDATE, PROJECTION, shares_cells=True)

    def launch_all(self) -> None:
        self.launch_start()
        parts = {"full": self.launch_steps, "gemm": self.launch_gemm, "elt": self.launch_elt}
        parts[self.layer.cell.part]()
