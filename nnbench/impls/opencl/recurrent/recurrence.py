"""Launches a layer on a GPU: prepare the operands, multiply the inputs, recur. Each route has a subclass."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import Defines
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.recurrent.cells import SUMS, Kind, in_fours
from nnbench.impls.opencl.recurrent.costs import CACHE_BYTES
from nnbench.impls.opencl.recurrent.layer import FOLDER, Layer, LayerArguments, View, padded, tensor_view
from nnbench.impls.opencl.recurrent.operands import format_for
from nnbench.impls.opencl.recurrent.plan import Plan
from nnbench.impls.opencl.recurrent.ptx import for_lone_groups, retargeted
from nnbench.impls.opencl.recurrent.scales import greatest_h0_shift, state_scales
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.recurrent.tiles.packing import as_kblocks
from nnbench.impls.opencl.recurrent.tiles.tensor_map import MAP_BYTES, NO_MAP, tensor_map
from nnbench.impls.opencl.recurrent.update import NormalisingUpdate
from nnbench.impls.opencl.recurrent.workspace import OperandLayout, Workspace
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import round_up

PREPARE_GROUP = 256
UNIT_ITEMS = 2048  # that a multiprocessor runs at once
SCALES = np.dtype([(name, "f4") for name in ("w", "r", "proj", "h", "unprojected", "to_h", "to_unprojected")])


def launch_plan(
    call: ClCall, target: Target, source: str, name: str, plan: Plan, defines: Defines, *arguments: Any
) -> None:
    program = call.device.program(FOLDER / source, {**plan.defines, **defines})
    if plan.defines.get("TMA"):
        program = retargeted(program)
    elif target.has_ptx and not plan.tile_rows and math.prod(plan.groups) <= target.units:
        program = for_lone_groups(program)
    items = plan.groups[0] * plan.items, *plan.groups[1:]
    call.launch(program, name, items, (plan.items, 1, 1), *arguments)


def strip_height(w: cl.Buffer) -> int:
    """Of inputs.cl, where each strip of tiles reads all of W."""
    return 2 if w.size <= CACHE_BYTES else 4


class Recurrence(ABC):
    """`input_plan` is that of inputs.cl, and None if the recurrence is fused."""

    def __init__(self, layer: Layer, target: Target, plan: Plan, input_plan: Plan | None) -> None:
        self.layer = layer
        self.call = layer.call
        self.problem = layer.problem
        self.target = target
        self.plan = plan
        self.input_plan = input_plan
        self.padded = plan.padded
        self.format = format_for(layer.problem.dt, plan.product)
        self.arguments = layer.arguments(self.padded.cells, self.padded.width)
        bias = self.by_cell("b")
        self.gate_bias = layer.packer.buffer(np.zeros_like(bias) if layer.has("ln") else bias)  # it follows a norm
        self.tensor_map = tensor_map(layer, input_plan or plan)
        self.is_mapped = self.tensor_map is not NO_MAP

        # The workspace holds h, then what the groups wait on, then x.
        rows = self.padded.rows
        self.prepare_group = fitted_group(self.call.device, PREPARE_GROUP)
        self.space = Workspace(self.problem.directions, self.format, self.prepare_group)
        self.h = self.space.operand(rows, rows, self.padded.width, plan.tile_rows, self.state_room())
        if self.format.is_split:
            self.h = self.h._replace(greatest_shift=greatest_h0_shift(layer))
        self.signals = self.space.reserve(self.signal_bytes())
        self.x = self.reserve_x()

    # ---- What a route tells

    @abstractmethod
    def state_room(self) -> int:
        """The values that the recurrence hands on in the workspace for each row, h0 included."""

    def signal_bytes(self) -> int:
        """Of what else its groups wait on, for each direction."""
        return 0

    def reset(self) -> tuple[int, int]:
        """From where the workspace must be filled, up to the end of the signals, and with what."""
        return self.signals, 0

    @abstractmethod
    def pack(self, bits: Array, cells: int, depth: int, is_projection: bool) -> Array:
        """Packs one matrix as [direction][whoever needs the same part][the part]."""

    def joined(self, packed: dict[str, Array]) -> Array:
        """Puts the parts of all matrices side by side for whoever needs them."""
        return np.concatenate(list(packed.values()), 2)

    def cached_share(self) -> float:
        return CACHE_BYTES / max(CACHE_BYTES, self.plan.streamed_bytes)

    def own_arguments(self, phase: int) -> Iterator[tuple[Any, ...]]:
        """The kernel's arguments after RECURRENCE_ARGUMENTS, for each launch that begins with this phase."""
        yield ()

    def cell_outputs_at(self, step: int) -> int:
        """Where in the workspace the phase after this step's cell update finds its operand."""
        raise NotImplementedError

    @property
    def phases(self) -> range:
        return range(self.problem.t * self.step_phases)

    @cached_property
    def workspace(self) -> cl.Buffer:
        return self.call.scratch(2 * self.space.end)

    # ---- What all routes share

    @property
    def step_phases(self) -> int:
        return 2 if self.layer.projects else self.layer.cell.rounds

    @property
    def operand_defines(self) -> Defines:
        return {"T": self.problem.dt, "FMA": self.format.is_fma, "CHUNK_ROWS": self.plan.defines.get("CHUNK_ROWS", 8)}

    @property
    def operand_arguments(self) -> tuple[Any, ...]:
        return *self.layer.sources, self.workspace, self.x.struct, self.h.struct

    def by_cell(self, name: str) -> Array:
        """Weights with a value for each sum of each cell. Absent, they are zeros."""
        layer = self.layer
        values = layer.sum_weights(name) if layer.has(name) else np.zeros((self.problem.directions, SUMS, 0))
        return padded(layer.packer.widened(values), self.padded.cells).swapaxes(1, 2)

    def reserve_x(self) -> OperandLayout:
        if self.input_plan:
            step_rows = self.problem.mb
            rows = self.input_plan.padded.rows
        else:
            step_rows = self.padded.rows
            rows = (self.problem.t + 1) * step_rows  # with a spare step, since the resident recurrence looks ahead
        tile_rows = (self.input_plan or self.plan).tile_rows
        if not self.is_mapped:
            return self.space.operand(step_rows, rows, self.padded.x_width, tile_rows)
        place = self.space.reserve(MAP_BYTES)
        return OperandLayout(place, place, step_rows, rows, self.padded.x_width, tile_rows)

    def launch(self, source: str, name: str, plan: Plan, defines: Defines, *arguments: Any) -> None:
        defines = {**self.operand_defines, **defines, **self.layer.tape_defines}
        launch_plan(self.call, self.target, source, name, plan, defines, *arguments)

    def launch_prepare(self) -> None:
        p = self.problem
        program = self.call.device.program(FOLDER / "prepare.cl", {**self.operand_defines, "MAPPED": self.is_mapped})
        if self.is_mapped:
            program = retargeted(program)
        fill_start, fill_value = self.reset()
        fill_end = self.x.scales
        for_src = 1 if self.is_mapped else p.t * p.mb << self.x.log_lanes
        for_cells = p.mb * p.dhc
        for_h0 = max(p.mb << self.h.log_lanes, (fill_end - fill_start) // (16 * p.directions))
        most = UNIT_ITEMS * self.target.units // p.directions
        shares = (round_up(min(count, most), PREPARE_GROUP) for count in (for_src, for_cells, for_h0))
        *firsts, items = accumulate(shares)
        fill = np.uint64(fill_start), np.uint64(fill_end), fill_value
        arguments = *self.arguments, *self.operand_arguments, self.tensor_map, *firsts, *fill
        self.call.launch(program, "prepare", (items, p.directions), (self.prepare_group, 1), *arguments)

    def launch_inputs(self, plan: Plan) -> cl.Buffer:
        """Returns W x + b."""
        p = self.problem
        packer = self.layer.packer
        bits, scale = packer.planes(self.layer.sum_weights("w"), self.format)
        run = 4 // self.format.weight_bytes  # the cells in a store of 16 bytes
        columns = plan.defines["COLUMNS"]
        w = packer.buffer(as_kblocks(bits, self.format, self.padded.cells, self.padded.x_width, columns, run))
        from_input = self.call.scratch(self.format.weight_bytes * p.directions * p.t * p.mb * 4 * self.padded.cells)
        operands = self.workspace, self.x.struct, w, scale, self.gate_bias
        arguments = self.arguments.struct, *operands, from_input, strip_height(w), *self.layer.tape_arguments
        self.launch("tiles/inputs.cl", "multiply_inputs", plan, {"MAPPED": self.is_mapped}, *arguments)
        return from_input

    def packed_weights(self) -> tuple[cl.Buffer, Any]:
        """All matrices of the recurrence, and the structure Scales."""
        layer = self.layer
        _, cells, width, x_width = self.padded
        matrices = {"r": (layer.sum_weights("r"), cells, width)}
        if layer.projects:
            matrices["proj"] = in_fours(layer.weights("proj")), width // 4, cells
        if self.plan.is_fused:
            matrices["w"] = layer.sum_weights("w"), cells, x_width
        packed = {}
        scales = np.ones((), SCALES)
        for name, (matrix, matrix_cells, depth) in matrices.items():
            bits, scales[name] = layer.packer.planes(matrix, self.format)
            packed[name] = self.pack(bits, matrix_cells, depth, is_projection=name == "proj")
        if self.format.is_split:
            scales["h"], scales["unprojected"] = state_scales(layer)
            scales["to_h"] = 1 / scales["h"]
            scales["to_unprojected"] = 1 / scales["unprojected"]
        return layer.packer.buffer(self.joined(packed)), scales[()]

    def with_gates_in(self, gates: View) -> LayerArguments:
        """The layer's arguments for cells/gates.cl."""
        return self.arguments._replace(struct=self.layer.struct(self.padded.cells, cn=gates), cn=gates.buffer)

    def launch_recurrence(self, from_input: cl.Buffer | None) -> None:
        plan = self.plan
        packed, scales = self.packed_weights()
        kind = self.layer.cell.kind
        layer_arguments = self.arguments
        update = None
        if self.layer.cell.part == "gemm":
            kind = Kind.GATES
            layer_arguments = self.with_gates_in(tensor_view(self.call, "gates", "row", "time", "channel"))
        elif plan.updates_apart:
            kind = Kind.GATES
            update = NormalisingUpdate(self.layer, self.arguments, self.padded.cells, self.operand_defines)
            layer_arguments = self.with_gates_in(update.gates)
        defines = {**self.layer.cell.defines, "CELL": int(kind), "MAPPED": self.is_mapped and plan.is_fused}
        weights = self.gate_bias, packed, self.cached_share(), scales
        arguments = *layer_arguments, *self.operand_arguments, from_input, *weights, self.call.gave_up
        source = f"{plan.kernel}/{plan.kernel}.cl"

        at_once = 1 if plan.is_stepwise else len(self.phases)
        for phase in self.phases[::at_once]:
            step, phase_in_step = divmod(max(phase, 0), self.step_phases)
            is_projection = self.layer.projects and phase_in_step == 1
            defines["PROJECTING"] = is_projection
            for own in self.own_arguments(phase):
                last = phase, phase + at_once, *self.layer.tape_arguments, *own
                self.launch(source, "recur", plan, defines, *arguments, *last)
            if update and not is_projection:
                width = self.padded.cells if self.layer.projects else self.padded.width
                out = self.h._replace(values=self.cell_outputs_at(step), width=width)
                update.launch(step, self.workspace, out, scales["to_unprojected"])

    def launch_all(self) -> None:
        if self.plan.needs_preparing:
            self.launch_prepare()
        from_input = self.launch_inputs(self.input_plan) if self.input_plan else None
        self.launch_recurrence(from_input)
