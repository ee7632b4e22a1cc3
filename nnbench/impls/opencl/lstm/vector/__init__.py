"""Packs the weights for vector.cl, and plans its launches."""

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.lstm.layer import FOLDER, Layer, View, add, padded, tensor_view
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, round_up

PRODUCT, UPDATE, PROJECTION, STAGES = range(4)


class VectorLayer:
    def __init__(self, layer: Layer) -> None:
        p, call = self.problem, self.call = layer.problem, layer.call
        self.layer, device = layer, call.device
        work = 4 * p.dhc * p.sic * max(4, p.mb)  # of a step; below four rows, reading the weights is what counts
        self.knobs = device.knobs("lstm_vector", work=work, lanes=device.handle.native_vector_width_float)
        tile = {name: self.knobs[name] for name in ("WIDTH", "GROUP", "ROWS", "GATES")}
        self.program = device.program(FOLDER / "vector/vector.cl", {"T": p.dt, **tile})
        self.group, self.block = tile["GROUP"], tile["WIDTH"] * tile["GROUP"]
        self.pitch = round_up(p.dhc, self.block)
        # An odd number of blocks keeps the rows of a tile in different cache sets.
        self.x_pitch = round_up(layer.inputs, 2 * self.block) + self.block
        self.h_pitch = round_up(max(p.sic, p.dic), (4 if layer.projects else 1) * self.block)
        self.h_pitch += 0 if layer.projects or self.h_pitch // self.block % 2 else self.block
        self.arguments = layer.arguments(self.pitch, self.h_pitch)
        rows = p.directions * p.mb
        self.x = call.scratch(4 * layer.feeds * p.t * p.mb * self.x_pitch)
        self.from_input = call.scratch(4 * p.t * rows * 4 * self.pitch)
        self.sums = call.scratch(4 * rows * 4 * self.pitch)
        self.states = call.scratch(4 * 2 * rows * self.h_pitch)
        self.unprojected = call.scratch(4 * rows * self.pitch)
        self.gain = layer.vectors("ln", self.pitch)
        self.r = None if p.part == "elt" else self.pack(layer.weights("r"), self.pitch)
        self.proj = None
        if layer.projects:  # its outputs go in four quarters, as if they were gates
            quarters = padded(layer.weights("proj"), self.h_pitch, p.dhc).reshape(p.directions, 4, -1, p.dhc)
            self.proj = self.pack(quarters, self.h_pitch // 4)

    def pack(self, weights: Array, pitch: int) -> cl.Buffer:
        directions, gates, _, depth = weights.shape
        blocks = padded(weights, pitch, depth).reshape(directions, gates, -1, self.block, depth)
        return self.call.constant(blocks.transpose(0, 2, 1, 4, 3))

    def launch(self, name: str, groups: tuple[int, int, int], *arguments: object) -> None:
        self.call.launch(self.program, name, (groups[0] * self.group, *groups[1:]), (self.group, 1, 1), *arguments)

    def start(self) -> None:
        p, buffers = self.problem, (self.x, self.x_pitch, self.states, self.h_pitch)
        groups = ((p.t + 1) * p.mb, p.directions, 1)
        self.launch("start", groups, *self.arguments, *self.layer.sources, *buffers)

    def multiply_inputs(self) -> None:
        p, w = self.problem, self.pack(self.layer.weights("w"), self.pitch)
        slices = ceil_div(p.t * p.mb, self.knobs["ROWS"] * self.knobs["TILES"])
        groups = slices, self.pitch // self.block, p.directions
        self.launch("multiply_inputs", groups, self.arguments[0], self.x, self.x_pitch, w, self.from_input)

    def recur(self, first: int, end: int, shared: bool) -> None:
        """`shared` deals the cells out among the groups. The rows are dealt out as far as that leaves units idle."""
        p, wanted = self.problem, self.call.device.handle.max_compute_units * self.knobs["GROUPS_PER_UNIT"]
        wanted = ceil_div(wanted, p.directions)
        across = min(wanted, self.pitch // self.block) if shared else 1
        tiles = ceil_div(p.mb, self.knobs["ROWS"] if shared else 1)
        buffers = self.gain, self.r, self.proj, self.from_input, self.sums, self.states, self.h_pitch, self.unprojected
        groups = across, min(tiles, ceil_div(wanted, across)), p.directions
        self.launch("recur", groups, *self.arguments, *buffers, first, end)

    def run(self) -> None:
        p = self.problem
        self.start()
        self.multiply_inputs()
        if not self.knobs["STEPWISE"]:
            self.recur(0, p.t * STAGES, shared=False)
            return
        for step in range(0, p.t * STAGES, STAGES):
            self.recur(step + PRODUCT, step + (UPDATE if self.gain else PROJECTION), shared=True)
            if self.gain:
                self.recur(step + UPDATE, step + PROJECTION, shared=False)
            if self.proj:
                self.recur(step + PROJECTION, step + STAGES, shared=True)

    def gate_rows(self, buffer: cl.Buffer) -> View:
        """The gates stand on the axis of the directions."""
        return View(buffer, row=4 * self.pitch, direction=self.pitch)

    def run_gemm(self) -> None:
        p, call = self.problem, self.call
        self.start()
        self.multiply_inputs()
        self.recur(PRODUCT, UPDATE, shared=True)
        sums, dims = self.gate_rows(self.sums), (1, p.mb, 4, p.dhc)
        add(call, sums, sums, self.gate_rows(self.from_input), dims)
        gates = tensor_view(call, "gates", "row", "direction", "channel")
        add(call, gates, sums, tensor_view(call, "b0", "time", "direction", "channel"), dims)

    def run_elt(self) -> None:
        p, call = self.problem, self.call
        self.from_input = call.constant(np.zeros(p.mb * 4 * self.pitch, np.float32))
        gates, sums = tensor_view(call, "gates", "row", "direction", "channel"), self.gate_rows(self.sums)
        self.start()
        for stored, gate in enumerate(p.gates):
            to = sums._replace(offset="ifzo".index(gate) * self.pitch)
            add(call, to, gates._replace(offset=stored * gates.direction), View(), (1, p.mb, 1, p.dhc))
        self.recur(UPDATE, PROJECTION, shared=True)
