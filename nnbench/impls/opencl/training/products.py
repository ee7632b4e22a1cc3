"""The large products of the backward pass, by the kernels that multiply a layer's inputs."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.drivers.elman.problem import Elman
from nnbench.errors import Unsupported
from nnbench.impls.opencl.device import Defines
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.recurrent.cells import SUMS, WIDEST_TILE, in_fours
from nnbench.impls.opencl.recurrent.layer import Layer, View, add
from nnbench.impls.opencl.recurrent.operands import CHUNK, Format, format_for
from nnbench.impls.opencl.recurrent.plan import WARP, Padded, Plan
from nnbench.impls.opencl.recurrent.ptx import retargeted
from nnbench.impls.opencl.recurrent.recurrence import PREPARE_GROUP, UNIT_ITEMS, launch_plan, strip_height
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.recurrent.tiles.inputs import input_plans, input_time
from nnbench.impls.opencl.recurrent.tiles.packing import as_kblocks
from nnbench.impls.opencl.recurrent.tiles.tensor_map import MAP_BYTES, NO_MAP, tensor_map
from nnbench.impls.opencl.recurrent.workspace import OperandLayout, Workspace
from nnbench.impls.opencl.training.layer import STRIP, Sequence, TrainedLayer
from nnbench.impls.opencl.training.packing import FOLDER
from nnbench.impls.opencl.training.slots import moving_group
from nnbench.impls.opencl.training.vector import VectorKernels
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, round_up
from nnbench.tensors.types import TYPES

NO_VIEW = View()
MOST_GROUPS = 65535  # along a launch's second axis, on NVIDIA's GPUs
# As in transposing.cl.
K_LANES = 8
MEASURED_STRIPS = 2


class Sums(NamedTuple):
    """A product as [direction][row][column]. Each column is still to be multiplied by its scale, if it has one."""

    buffer: cl.Buffer
    rows: int
    columns: int
    scales: cl.Buffer | None = None
    type: str = "f32"


class Rows(NamedTuple):
    """The left side of a product: an operand in the workspace, or a tensor map at its start."""

    workspace: cl.Buffer
    layout: OperandLayout
    is_mapped: bool = False


class Operands(NamedTuple):
    """Both sides of a product, in one workspace."""

    workspace: cl.Buffer
    rows: OperandLayout
    columns: OperandLayout

    def buffer_of(self, operand: OperandLayout) -> cl.Buffer:
        return self.workspace.get_sub_region(2 * operand.values, self.workspace.size - 2 * operand.values)


class Products(ABC):
    name: str  # in the records
    format: Format

    def __init__(self, layer: TrainedLayer) -> None:
        self.layer = layer
        self.call = layer.call
        self.problem = layer.problem

    @abstractmethod
    def times_weights(self, diff_sums: Sequence, matrix: Array, to: View) -> Sums:
        """Multiplies each row of the sequence by W, which comes as [direction, column, k].

        The sums go straight into the dense tensor `to`, if there is one and the product can write it.
        """

    @abstractmethod
    def over_all_steps(self, left: Sequence, x: Sequence, h: Sequence) -> Sums:
        """Sums the outer products of `left` with x, with the h of the step before and with 1, side by side."""

    def new_sums(self, rows: int, columns: int) -> Sums:
        return Sums(self.call.scratch(4 * self.problem.directions * rows * columns), rows, columns)

    @property
    def operand_defines(self) -> Defines:
        return {"T": self.format.type, "FMA": self.format.is_fma}

    @property
    def transposing(self) -> cl.Program:
        short_type = "f16" if self.problem.dt == "f16" else "bf16"
        return self.call.device.program(FOLDER / "transposing.cl", {**self.operand_defines, "SHORT_TYPE": short_type})

    def new_workspace(self) -> Workspace:
        return Workspace(self.problem.directions, self.format, fitted_group(self.call.device, PREPARE_GROUP))

    def new_operands(self, rows: int, columns: int, depth: int, tile_rows: int, tile_columns: int) -> Operands:
        space = self.new_workspace()
        layouts = space.operand(0, rows, depth, tile_rows), space.operand(0, columns, depth, tile_columns)
        return Operands(self.call.scratch(2 * space.end), *layouts)

    def transpose(self, left: Sequence, x: Sequence, h: Sequence, operands: Operands) -> cl.Buffer | None:
        """Fills the operands. Returns the scales of the columns, if they are split."""
        call = self.call
        directions = self.problem.directions
        workspace, rows, columns = operands
        sequences = *left.arguments, *x.arguments, *h.arguments, self.layer.state("h0").buffer
        layer = self.layer.backward_struct, call.buffers.get("lens")
        arguments = *layer, *sequences, workspace, rows.struct, columns.struct
        strips = ceil_div(rows.direction_rows, STRIP) + ceil_div(columns.direction_rows, STRIP)
        scales = None
        if self.format.is_split:
            scales = call.scratch(4 * directions * columns.direction_rows)
            group = fitted_group(call.device, PREPARE_GROUP)
            measuring_items = strips // MEASURED_STRIPS * group, directions
            call.launch(self.transposing, "measure_lines", measuring_items, (group, 1), *arguments, scales)
        items = strips * K_LANES, min(ceil_div(rows.width, STRIP * K_LANES), MOST_GROUPS), directions
        call.launch(self.transposing, "transpose", items, (moving_group(call, "GROUP"), 1, 1), *arguments)
        return scales


class VectorProducts(Products):
    name = "vector"
    format = Format("f32", is_fma=True)

    def __init__(self, layer: TrainedLayer) -> None:
        super().__init__(layer)
        self.kernels = VectorKernels(layer)

    def multiply(self, x: cl.Buffer, x_pitch: int, w: cl.Buffer, depth: int, sums: Sums) -> None:
        knobs = self.kernels.knobs
        slices = ceil_div(sums.rows, knobs["ROWS"] * knobs["TILES"])
        groups = slices, sums.columns // self.kernels.panel, self.problem.directions
        self.kernels.launch("multiply_matrices", groups, x, x_pitch, sums.rows, w, depth, sums.buffer, sums.columns)

    def times_weights(self, diff_sums: Sequence, matrix: Array, to: View) -> Sums:
        p = self.problem
        sums = self.new_sums(p.t * p.mb, round_up(matrix.shape[1], self.kernels.panel))
        w = self.kernels.packed(matrix, sums.columns)
        self.multiply(self.layer.tape_arguments.diff_sums, diff_sums.view.row, w, diff_sums.width, sums)
        return sums

    def over_all_steps(self, left: Sequence, x: Sequence, h: Sequence) -> Sums:
        """Tiles of one row are plain rows."""
        depth = self.problem.t * self.problem.mb
        sums = self.new_sums(left.width, round_up(x.columns + h.columns + 1, self.kernels.panel))
        width = round_up(max(1, depth), CHUNK)
        operands = self.new_operands(sums.rows, sums.columns, width, 1, self.layer.block)
        self.transpose(left, x, h, operands)
        self.multiply(operands.buffer_of(operands.rows), width, operands.buffer_of(operands.columns), width, sums)
        return sums


class TiledProducts(Products):
    def __init__(self, layer: TrainedLayer, target: Target) -> None:
        super().__init__(layer)
        self.target = target._replace(is_backward=True)
        self.name = target.product
        self.format = format_for(self.problem.dt, target.product)

    def posing_layer(self, rows: int, depth: int = 1, src: View = NO_VIEW) -> Layer:
        """One whose input product has that many rows. A plan has its other sizes."""
        problem = Elman(dt=self.problem.dt, dir=self.problem.dir, t=1, mb=rows, sic=1, slc=depth, dhc=1, dic=1)
        return Layer(self.call, problem, 0, src, NO_VIEW)

    def plan_for(self, rows: int, columns: int, depth: int) -> Plan:
        target = self.target
        posing = self.posing_layer(rows).problem
        sizes = Padded(0, round_up(ceil_div(columns, SUMS), WIDEST_TILE), 0, round_up(depth, self.format.kblock))
        knobs = self.call.device.knobs(
            "lstm_gradients", type=self.problem.dt, rows=rows, columns=columns, depth=depth, product=target.product
        )
        plans = [plan for plan in input_plans(posing, target.product, sizes, target) if plan.agrees_with(knobs)]
        if not plans:
            raise Unsupported("no tile of the gradients' products fits the device and agrees with the knobs")
        return min(plans, key=lambda plan: input_time(posing, plan, target))

    def multiply(self, plan: Plan, posing: Layer, x: Rows, w: cl.Buffer, sums: Sums, *tape: Any) -> None:
        """With the arguments of the tape, the columns have the scale of W."""
        call = self.call
        struct = posing.struct(plan.padded.cells, NO_VIEW)
        bias = call.constant(np.zeros((self.problem.directions, sums.columns), np.float32))
        defines = {**self.operand_defines, "CHUNK_ROWS": 8, "RESULT": sums.type}
        defines |= {"MAPPED": x.is_mapped, "TRAINS": bool(tape)}
        arguments = struct, x.workspace, x.layout.struct, w, 1.0, bias, sums.buffer, strip_height(w), *tape
        launch_plan(call, self.target, "tiles/inputs.cl", "multiply_inputs", plan, defines, *arguments)

    def in_own_type(self, sequence: Sequence) -> View:
        """The vector route's gradients are f32."""
        p = self.problem
        if sequence.view.type == p.dt:
            return sequence.view
        buffer = self.call.scratch(TYPES[p.dt].size * p.directions * p.t * p.mb * sequence.width)
        narrowed = self.layer.by_step(buffer, p.dt, sequence.width, sequence.width).view
        add(self.call, narrowed, sequence.view, View(), (p.t, p.mb, p.directions, sequence.width))
        return narrowed

    def mapped_rows(self, plan: Plan, posing: Layer) -> Rows | None:
        source = tensor_map(posing, plan)
        if source is NO_MAP:
            return None
        call = self.call
        workspace = call.scratch(MAP_BYTES)
        program = retargeted(call.device.program(FOLDER / "mapping.cl", {"T": self.problem.dt}))
        call.launch(program, "map_diff_sums", (WARP,), (WARP,), posing.src.buffer, source, workspace)
        layout = OperandLayout(0, 0, self.problem.mb, plan.padded.rows, plan.padded.x_width, plan.tile_rows)
        return Rows(workspace, layout, is_mapped=True)

    def prepared_rows(self, plan: Plan, posing: Layer) -> Rows:
        p = self.problem
        space = self.new_workspace()
        x = space.operand(p.mb, plan.padded.rows, plan.padded.x_width, plan.tile_rows)
        workspace = self.call.scratch(2 * space.end)
        items = min(p.t * p.mb << x.log_lanes, UNIT_ITEMS * self.target.units), p.directions
        group = fitted_group(self.call.device, PREPARE_GROUP), 1
        arguments = self.layer.backward_struct, posing.src.buffer, posing.src.struct, posing.inputs, workspace, x.struct
        self.call.launch(self.transposing, "prepare_diff_sums", items, group, *arguments)
        return Rows(workspace, x)

    def times_weights(self, diff_sums: Sequence, matrix: Array, to: View) -> Sums:
        layer = self.layer
        rows = self.problem.t * self.problem.mb
        plan = self.plan_for(rows, matrix.shape[1], diff_sums.width)
        _, cells, _, depth = plan.padded
        columns = SUMS * cells
        if to.buffer and to.type == self.problem.dt and columns == matrix.shape[1]:
            sums = Sums(to.buffer, rows, columns, type=to.type)
        else:
            sums = self.new_sums(rows, columns)
        bits, _ = layer.packer.planes(in_fours(matrix), self.format)
        run = 4 // TYPES[sums.type].size  # the cells in a store of 16 bytes
        w = layer.packer.buffer(as_kblocks(bits, self.format, cells, depth, plan.defines["COLUMNS"], run))
        posing = self.posing_layer(rows, diff_sums.width, self.in_own_type(diff_sums))
        x = self.mapped_rows(plan, posing) or self.prepared_rows(plan, posing)
        self.multiply(plan, posing, x, w, sums, *(layer.tape_arguments if self.format.is_split else ()))
        return sums

    def over_all_steps(self, left: Sequence, x: Sequence, h: Sequence) -> Sums:
        plan = self.plan_for(left.width, x.columns + h.columns + 1, self.problem.t * self.problem.mb)
        rows, cells, _, depth = plan.padded
        operands = self.new_operands(rows, SUMS * cells, depth, plan.tile_rows, plan.defines["COLUMNS"])
        scales = self.transpose(left, x, h, operands)
        columns = operands.buffer_of(operands.columns)
        sums = self.new_sums(left.width, SUMS * cells)._replace(scales=scales)
        self.multiply(plan, self.posing_layer(left.width), Rows(operands.workspace, operands.rows), columns, sums)
        return sums


def products_for(layer: TrainedLayer) -> Products:
    return TiledProducts(layer, layer.product_target) if layer.product_target else VectorProducts(layer)
