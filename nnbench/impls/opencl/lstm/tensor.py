"""A layer on tensor cores: stage the operands, multiply the inputs, recur."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyopencl as cl

from nnbench.drivers.lstm.problem import Lstm
from nnbench.errors import Unsupported
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice, Defines
from nnbench.impls.opencl.lstm.estimates import CACHE_BYTES, input_time, layer_time
from nnbench.impls.opencl.lstm.layer import FOLDER, HOPPER, Layer, padded
from nnbench.impls.opencl.lstm.operands import as_gates, as_kblocks, split
from nnbench.impls.opencl.lstm.plans import Plan, extras, input_plans, recurrence_plans
from nnbench.impls.opencl.lstm.scales import state_scales, unprojected_reach
from nnbench.impls.opencl.lstm.tiles.tensor_map import MAP_BYTES, NO_MAP, tensor_map
from nnbench.impls.opencl.lstm.workspace import OperandLayout, Workspace
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import round_up
from nnbench.tensors.types import TYPES

PLAIN_UNITS = 8  # few, so that small problems reach the plain forms' loops over bands and tiles
PREPARE_GROUP = 256
SOURCES = {"inputs": "tiles/inputs.cl", **{name: f"{name}/{name}.cl" for name in ("solo", "resident", "streamed")}}
UNIT_ITEMS = 2048  # that a multiprocessor runs at once
SCALES = np.dtype("f4, f4, f4, f4, f4, f4, f4")


class WaitingCall(ClCall):
    """A call whose groups may wait for each other, and give up."""

    @cached_property
    def gave_up(self) -> cl.Buffer:
        return self.constant(np.zeros(1, np.int32))

    @cached_property
    def packed(self) -> dict[Hashable, tuple[cl.Buffer, Any]]:
        """The weights by layer and plan, since the parts of a batch share them."""
        return {}

    def download(self) -> None:
        super().download()
        if "gave_up" in vars(self):
            cl.enqueue_copy(self.queue, flag := np.zeros(1, np.int32), self.gave_up)
            if flag[0]:
                raise RuntimeError("the LSTM's groups did not all run at once: is the GPU shared with other work?")


@cache
def retargeted(program: cl.Program) -> cl.Program:
    """NVIDIA's binaries are PTX. The kernels hide in comments what only the target sm_90a may hold."""
    ptx = program.binaries[0].replace(b"//sm_90a ", b"").replace(b".target sm_90", b".target sm_90a")
    ptx = ptx.replace(b".reqntid", b".minnctapersm 1 .reqntid")  # else the assembler ignores setmaxnreg
    built: cl.Program = cl.Program(program.context, program.devices, [ptx]).build()
    return built


def unit_count(device: ClDevice) -> int:
    """On Hopper a group for each multiprocessor surely runs at once. Elsewhere each stage is a launch."""
    return device.handle.max_compute_units if device.ptx == HOPPER else PLAIN_UNITS


def allowed(layer: Layer, kernel: str, plans: Iterable[Plan]) -> list[Plan]:
    p = layer.problem
    knobs = layer.call.device.knobs(kernel, type=p.dt, batch=p.mb, cells=p.dhc)
    return [plan for plan in plans if plan.agrees_with(knobs)]


def quickest(layer: Layer, plans: list[Plan], time: Callable[[Lstm, Plan, int], float]) -> Plan:
    if not plans:
        raise Unsupported("no tile agrees with the knobs")
    return min(plans, key=lambda plan: time(layer.problem, plan, unit_count(layer.call.device)))


def choose_plan(layer: Layer) -> Plan | None:
    """None where the layer is for the vector units."""
    p, device = layer.problem, layer.call.device
    bounded = p.dt != "f32" or math.isfinite(unprojected_reach(layer))
    if not (device.knobs("lstm", ptx=device.ptx)["TENSOR"] and p.t and bounded):
        return None
    plans = allowed(layer, "lstm_recurrence", recurrence_plans(p, layer.inputs, unit_count(device)))
    return None if "ln" in p.with_ and not plans else quickest(layer, plans, layer_time)


class TensorLayer(ABC):
    """recurrences.py has a subclass for each kernel of the recurrence."""

    first_stage = 0

    def __init__(self, layer: Layer, call: WaitingCall, plan: Plan) -> None:
        self.layer, self.call, self.plan, self.problem, self.device = layer, call, plan, layer.problem, call.device
        p, self.units, self.size = self.problem, unit_count(self.device), TYPES[layer.problem.dt].size
        self.arguments = layer.arguments(plan.cells, plan.width)
        bias = self.by_cell("b")
        self.gate_bias = call.constant(np.zeros_like(bias) if "ln" in p.with_ else bias)  # it follows a norm
        self.space = Workspace(p)
        self.h = self.space.operand(plan.rows, plan.rows, plan.width, plan.tile_rows, self.state_room())
        self.signals = self.space.reserve(self.signal_bytes())
        self.tensor_map = tensor_map(layer, (plan if plan.fused else self.inputs).tile_rows, plan.fused)
        self.mapped = self.tensor_map is not NO_MAP
        self.x = self.reserve_x()

    @abstractmethod
    def state_room(self) -> int:
        """The values that the recurrence hands on in the workspace for each row, h0 included."""

    def signal_bytes(self) -> int:
        """Of what else its groups wait on, for each direction."""
        return 0

    def fill_value(self) -> tuple[int, int]:
        """From where the workspace must be filled, up to the end of the signals, and with what."""
        return self.signals, 0

    @abstractmethod
    def pack(self, bits: Array, cells: int, depth: int, projects: bool) -> Array:
        """One matrix, as [direction][whoever needs the same part][the part]."""

    def joined(self, packed: dict[str, Array]) -> Array:
        """The parts of all matrices, side by side for whoever needs them."""
        return np.concatenate(list(packed.values()), 2)

    def cached_share(self) -> float:
        return CACHE_BYTES / max(CACHE_BYTES, self.plan.streamed_bytes)

    def launches(self) -> Iterator[tuple[Any, ...]]:
        """The recurrence's arguments from `first` on."""
        stages = range(self.first_stage, self.problem.t * (1 + self.layer.projects))
        at_once = len(stages) if self.device.ptx == HOPPER else 1
        return ((first, first + at_once) for first in stages[::at_once])

    def by_cell(self, name: str) -> Array:
        """Weights with a value for each gate of each cell. Absent, they are zeros."""
        p, present = self.problem, f"{name}{self.layer.index}" in self.call.tensors
        values = self.layer.weights(name) if present else np.zeros((p.directions, 4, p.dhc))
        return padded(values.astype(np.float32), self.plan.cells).swapaxes(1, 2)

    @cached_property
    def inputs(self) -> Plan:
        plans = input_plans(self.problem, self.plan, self.units)
        return quickest(self.layer, allowed(self.layer, "lstm_inputs", plans), input_time)

    def reserve_x(self) -> OperandLayout:
        p, plan = self.problem, self.plan
        if plan.fused:  # with a spare step, since the resident recurrence looks ahead
            step_rows, rows, tile_rows = plan.rows, (p.t + 1) * plan.rows, plan.tile_rows
        else:
            step_rows, rows, tile_rows = p.mb, self.inputs.rows, self.inputs.tile_rows
        if self.mapped:
            place = self.space.reserve(MAP_BYTES)
            return OperandLayout(place, place, step_rows, rows, plan.x_width, tile_rows, 0)
        return self.space.operand(step_rows, rows, plan.x_width, tile_rows)

    @cached_property
    def workspace(self) -> cl.Buffer:
        return self.call.scratch(2 * self.space.end)

    @property
    def staging(self) -> tuple[Any, ...]:
        """LAYER_ARGUMENTS and OPERAND_ARGUMENTS."""
        return *self.arguments, *self.layer.sources, self.workspace, self.x.struct, self.h.struct

    def launch(self, name: str, plan: Plan, defines: Defines, *arguments: Any) -> None:
        program = self.device.program(FOLDER / SOURCES[plan.kernel], {"T": self.problem.dt, **plan.defines, **defines})
        if self.device.ptx == HOPPER and plan.tile_rows:
            program = retargeted(program)
        self.call.launch(program, name, (plan.groups[0] * plan.items, *plan.groups[1:]), (plan.items, 1, 1), *arguments)

    def prepare(self) -> None:
        p, (first, fill_value) = self.problem, self.fill_value()
        program = self.device.program(FOLDER / "prepare.cl", {"T": p.dt, "MAPPED": self.mapped})
        for_src = 1 if self.mapped else p.t * p.mb << self.x.sharing
        for_h0 = max(p.mb << self.h.sharing, (self.x.scales - first) // (16 * p.directions))
        most = UNIT_ITEMS * self.units // p.directions
        *bounds, items = accumulate(round_up(min(n, most), PREPARE_GROUP) for n in (for_src, p.mb * p.dhc, for_h0))
        fill = np.uint64(first), np.uint64(self.x.scales), fill_value
        arguments = *self.staging, self.tensor_map, *bounds, *fill
        program = retargeted(program) if self.mapped else program
        self.call.launch(program, "prepare", (items, p.directions), (PREPARE_GROUP, 1), *arguments)

    def packed_once(self, plan: Plan, pack: Callable[[], tuple[cl.Buffer, Any]]) -> tuple[cl.Buffer, Any]:
        key = self.layer.index, plan.kernel, plan.cells, plan.x_width, *plan.defines.items()
        if key not in self.call.packed:
            self.call.packed[key] = pack()
        return self.call.packed[key]

    def pack_for_inputs(self) -> tuple[cl.Buffer, float]:
        plan, (bits, scale) = self.inputs, split(self.layer.weights("w"))
        kblocks = as_kblocks(bits, plan.cells, plan.x_width, plan.defines["COLUMNS"], 4 // self.size)
        return self.call.constant(kblocks), scale

    def multiply_inputs(self) -> cl.Buffer:
        p, plan = self.problem, self.inputs
        packed, scale = self.packed_once(plan, self.pack_for_inputs)
        from_input = self.call.scratch(self.size * p.directions * p.t * p.mb * 4 * plan.cells)
        height = 2 if packed.size <= CACHE_BYTES else 4  # each strip of tiles reads all of W
        operands = self.workspace, self.x.struct, packed, scale, self.gate_bias
        self.launch("multiply_inputs", plan, {"MAPPED": self.mapped}, self.arguments[0], *operands, from_input, height)
        return from_input

    def pack_for_recurrence(self) -> tuple[cl.Buffer, Any]:
        layer, plan = self.layer, self.plan
        matrices = {"r": (layer.weights("r"), plan.cells, plan.width)}
        if layer.projects:
            matrices["proj"] = as_gates(layer.weights("proj")), plan.width // 4, plan.cells
        if plan.fused:
            matrices["w"] = layer.weights("w"), plan.cells, plan.x_width
        packed, scale = {}, dict.fromkeys(("w", "r", "proj"), 1.0)
        for name, (matrix, cells, depth) in matrices.items():
            bits, scale[name] = split(matrix)
            packed[name] = self.pack(bits, cells, depth, name == "proj")
        h, unprojected = state_scales(layer)
        scales = np.array((*scale.values(), h, unprojected, 1 / h, 1 / unprojected), SCALES)[()]
        return self.call.constant(self.joined(packed)), scales

    def recur(self, from_input: cl.Buffer | None) -> None:
        layer, plan = self.layer, self.plan
        packed, scales = self.packed_once(plan, self.pack_for_recurrence)
        arguments = *self.staging, from_input, self.gate_bias, packed, self.cached_share(), scales, self.call.gave_up
        options = {"EXTRAS": extras(self.problem), "PROJECTS": layer.projects, "MAPPED": self.mapped and plan.fused}
        options |= {"PEEPS": "peep" in self.problem.with_, "SCRATCH": "scratch" in self.problem.out}
        for own in self.launches():
            self.launch("recur", plan, options, *arguments, *own)

    def run(self) -> None:
        if self.plan.staged:
            self.prepare()
        self.recur(None if self.plan.fused else self.multiply_inputs())
