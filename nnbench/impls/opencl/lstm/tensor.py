"""Plans a layer's launches on tensor cores: stage, multiply the inputs, recur."""

import math
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyopencl as cl

from nnbench.drivers.lstm.activations import USUAL, Activation
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import Defines
from nnbench.impls.opencl.lstm.layer import FOLDER, Layer, padded
from nnbench.impls.opencl.lstm.operands import as_fragments, as_gates, as_lines, line_length, scale_for, split
from nnbench.impls.opencl.lstm.plans import Plan, best, input_plans, recurrence_plans
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import TYPES

HOPPER = 90
PLAIN_UNITS = 8  # few, so that small problems reach the plain forms' loops over bands and tiles
STAGE_GROUP = 64
COUNTER_BYTES = 128
SCALES = np.dtype("f4, f4, f4, f4, f4, f4")


class WaitingCall(ClCall):
    """A call whose groups may wait for each other, and give up."""

    @cached_property
    def gave_up(self) -> cl.Buffer:
        return self.constant(np.zeros(1, np.int32))

    def download(self) -> None:
        super().download()
        if "gave_up" in vars(self):
            cl.enqueue_copy(self.queue, flag := np.zeros(1, np.int32), self.gave_up)
            if flag[0]:
                raise RuntimeError("the LSTM's groups did not all run at once: is the GPU shared with other work?")


@cache
def retargeted(program: cl.Program) -> cl.Program:
    """NVIDIA's binaries are PTX. hopper.cl hides in comments what only the target sm_90a may hold."""
    ptx = program.binaries[0].replace(b"//sm_90a ", b"").replace(b".target sm_90", b".target sm_90a")
    built: cl.Program = cl.Program(program.context, program.devices, [ptx]).build()
    return built


def reach(activation: Activation) -> float:
    """Its greatest magnitude."""
    if activation.name == "scaledtanh":
        return abs(activation.alpha)
    return 1 if activation.name in ("sigmoid", "tanh", "softsign", "hardsigmoid") else math.inf


def unprojected_reach(layer: Layer) -> float:
    activations = map(layer.problem.activations, range(layer.problem.directions))
    return max(reach(gates) * reach(cell) for gates, _, cell in activations)


def extras(p: Lstm) -> int:
    """cell.cl's EXTRAS."""
    if not p.activations(0) == p.activations(1) == USUAL:
        return 2
    return int(any(("peep" in p.with_, p.clip, p.cell_clip, p.proj_clip, p.couple != "none")))


def suits_tensor_cores(layer: Layer) -> bool:
    """Layer norm needs whole rows in one group. Split f32 needs to know how large h may grow."""
    p, device = layer.problem, layer.call.device
    wanted = device.knobs("lstm", ptx=device.ptx)["TENSOR"]
    return bool(wanted and p.t and "ln" not in p.with_ and (p.dt != "f32" or math.isfinite(unprojected_reach(layer))))


def state_scales(layer: Layer) -> tuple[float, float]:
    """Of h and of what the projection takes, from the most that they can be."""
    p = layer.problem
    if p.dt != "f32":
        return 1, 1
    most = unprojected = unprojected_reach(layer)
    if layer.projects:
        sums = unprojected * np.abs(layer.weights("proj")).sum(-1, np.float64)
        sums += np.abs(layer.weights("projb")) if "projb" in p.with_ else 0
        most = min(sums.max(where=np.isfinite(sums), initial=0), p.proj_clip or math.inf)
    return scale_for(most), scale_for(unprojected)


class TensorLayer:
    def __init__(self, layer: Layer, call: WaitingCall) -> None:
        self.layer, self.call, self.problem, self.device = layer, call, layer.problem, call.device
        p, knobs = self.problem, partial(self.device.knobs, type=layer.problem.dt, batch=layer.problem.mb)
        # On Hopper a group for each multiprocessor surely runs at once. Elsewhere each stage is a launch.
        self.persistent = self.device.ptx == HOPPER
        units = self.device.handle.max_compute_units if self.persistent else PLAIN_UNITS
        plan = self.plan = best(recurrence_plans(p, units), knobs("lstm_recurrence", cells=p.dhc))
        self.inputs = best(input_plans(p, layer.inputs, plan.cells, units), knobs("lstm_inputs", cells=p.dhc))
        self.resident, self.arguments = plan.kernel == "resident", layer.arguments(plan.cells, plan.width)
        size, x_rows, h_rows = TYPES[p.dt].size, layer.feeds * self.inputs.rows, p.directions * plan.rows
        self.x, self.x_scales = call.scratch(size * x_rows * self.inputs.width), call.scratch(4 * x_rows)
        self.from_input = call.scratch(size * p.directions * p.t * p.mb * 4 * plan.cells)
        self.h_bytes, unprojected = size * h_rows * plan.width, size * h_rows * plan.cells * layer.projects
        places = (p.t + 1) * (self.h_bytes + unprojected) if self.resident else 2 * self.h_bytes + unprojected
        self.h, self.h_scales = call.scratch(places), call.scratch(4 * h_rows)
        self.counters = [] if self.resident else [call.scratch(COUNTER_BYTES * h_rows // plan.tile_rows)]

    def launch(self, name: str, plan: Plan, defines: Defines, *arguments: Any) -> None:
        program = self.device.program(FOLDER / f"{plan.kernel}.cl", {"T": self.problem.dt, **plan.defines, **defines})
        if self.persistent and plan.tile_rows:
            program = retargeted(program)
        self.call.launch(program, name, (plan.groups[0] * plan.items, *plan.groups[1:]), (plan.items, 1, 1), *arguments)

    def stage(self) -> None:
        p, inputs, plan = self.problem, self.inputs, self.plan
        x = self.x, self.x_scales, inputs.rows, inputs.width, inputs.tile_rows
        h = self.h, self.h_scales, plan.rows, plan.width, plan.tile_rows
        signals, first, silence = (self.h, self.h_bytes, -1) if self.resident else (self.counters[0], 0, 0)
        fill = signals, np.int64(first // 16), np.int64(signals.size // 16), silence
        program = self.device.program(FOLDER / "stage.cl", {"T": p.dt})
        items = p.mb * ((p.t + 1) * STAGE_GROUP + max(plan.cells, p.dic)), p.directions
        self.call.launch(program, "stage", items, (STAGE_GROUP, 1), *self.arguments, *self.layer.sources, *x, *h, *fill)

    def multiply_inputs(self) -> None:
        p, plan, call = self.problem, self.inputs, self.call
        w, columns = split(self.layer.weights("w")), plan.defines["COLUMNS"]
        packed = call.constant(as_lines(w.bits, plan.cells, plan.width, columns, run=4 // TYPES[p.dt].size))
        bias = self.layer.weights("b") if "bias" in p.with_ else np.zeros((p.directions, 4, p.dhc))
        by_cell = call.constant(padded(bias.astype(np.float32), plan.cells).swapaxes(1, 2))
        x = self.x, self.x_scales, plan.rows // plan.tile_rows, plan.width // line_length(p.dt)
        weights = packed, w.scale, 4 * plan.cells // columns, by_cell
        self.launch("multiply_inputs", plan, {}, self.arguments[0], *x, *weights, self.from_input)

    def pack(self, weights: Array, cells: int, depth: int, own_cells: int | None = None) -> tuple[cl.Buffer, float]:
        (bits, scale), defines = split(weights), self.plan.defines
        if self.resident:
            packed = as_fragments(bits, cells, depth, own_cells or defines["CELLS"], defines["WARPS"])
        else:
            packed = as_lines(bits, cells, depth, defines["COLUMNS"], run=4)
        return self.call.constant(packed), scale

    def recur(self) -> None:
        p, layer, plan = self.problem, self.layer, self.plan
        r, r_scale = self.pack(layer.weights("r"), plan.cells, plan.width)
        proj, proj_scale = None, 1.0
        if layer.projects:
            proj, proj_scale = self.pack(as_gates(layer.weights("proj")), plan.width // 4, plan.cells, own_cells=8)
        h, unprojected = state_scales(layer)
        scales = np.array((r_scale, proj_scale, h, unprojected, 1 / h, 1 / unprojected), SCALES)[()]
        state = scales, self.h_scales, self.h, plan.width, plan.rows, self.call.gave_up
        arguments = *self.arguments, self.from_input, r, proj, *state
        defines, stages = {"EXTRAS": extras(p), "PROJECTS": layer.projects}, p.t * (1 + layer.projects)
        at_once = stages if self.persistent else 1
        for first in range(0, stages, at_once):
            self.launch("recur", plan, defines, *arguments, first, first + at_once, *self.counters)

    def run(self) -> None:
        self.stage()
        self.multiply_inputs()
        self.recur()
