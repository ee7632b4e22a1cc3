"""An int8 layer on a GPU. Each product is a launch of tiles.cl, and the vector route's update follows it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls.opencl.int8.encoder import ALL_TIMES, FOLDER, Encoder, Source
from nnbench.impls.opencl.int8.vector import QuantisedLayer
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.levels import SM80
from nnbench.impls.opencl.recurrent.cells import SUMS, in_fours
from nnbench.impls.opencl.recurrent.costs import COSTS
from nnbench.impls.opencl.recurrent.layer import Layer
from nnbench.impls.opencl.recurrent.operands import Format, as_planes, format_for
from nnbench.impls.opencl.recurrent.plan import WARP, Padded, Plan, round_count
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.recurrent.tiles.packing import as_kblocks
from nnbench.impls.opencl.recurrent.tiles.shapes import fitting_shapes, tiles_time
from nnbench.impls.opencl.recurrent.vector import PHASES, PROJECTION, UPDATE
from nnbench.impls.opencl.recurrent.workspace import OperandLayout, Workspace
from nnbench.tensors.layout import round_up

# Of the update: a work-item for each cell. Rows are then padded to whole tiles of any shape.
UPDATE_KNOBS = {"WIDTH": 1, "GROUP": WARP, "ROWS": 1, "GATES": 1, "GROUPS_PER_UNIT": 32}


def tile_format(target: Target) -> Format:
    return format_for("f16", target.product)


def without_wgmma(target: Target) -> Target:
    """Hopper takes the tiles of the level below it."""
    if target.product != "wgmma":
        return target
    return target._replace(product="mma", local_bytes=min(target.local_bytes, SM80.local_bytes))


def tile_plans(target: Target, directions: int, rows: int, columns: int, depth: int) -> Iterator[Plan]:
    format = tile_format(target)
    for shape, defines in fitting_shapes(format, target):
        totals = SUMS * shape.own_rows * shape.own_cells  # the registers of the sums in s32
        fits_registers = shape.registers(format) + totals <= target.registers or shape.items == WARP
        if fits_registers and shape.items <= target.max_items:
            padded = Padded(round_up(rows, shape.rows), columns // SUMS, columns, round_up(depth, format.kblock))
            tiles = padded.rows // shape.rows * (columns // shape.columns)
            yield Plan("inputs", target.product, defines, (tiles, directions, 1), shape.items, padded)


def tile_time(plan: Plan, target: Target) -> float:
    format = tile_format(target)
    tiles = plan.groups[0] * plan.groups[1]
    kblocks = plan.padded.x_width // format.kblock
    in_one_row = plan._replace(groups=(tiles, 1, 1))
    return tiles_time(in_one_row, format, tiles, target.units, kblocks, COSTS[plan.product].input_tile)


class Product(NamedTuple):
    """A matrix that is ready for tiles.cl, with room for the codes that it multiplies."""

    plan: Plan
    weights: cl.Buffer
    scales: cl.Buffer
    offsets: cl.Buffer
    workspace: cl.Buffer
    codes: OperandLayout
    first_column: int


class TiledLayer(QuantisedLayer):
    def __init__(self, layer: Layer, encoder: Encoder, target: Target) -> None:
        self.target = target
        self.format = tile_format(target)
        self.name = f"int8:{target.product}"
        super().__init__(layer, encoder)

    def chosen_knobs(self) -> Values:
        return UPDATE_KNOBS

    def own_defines(self) -> Values:
        return {"QUANTISED": True, "TILED": True}

    def own_arguments(self) -> tuple[object, ...]:
        return self.scheme.struct, None

    def packed(self, name: str) -> cl.Buffer:
        """The update reads no weights. It only asks whether there is a projection."""
        return self.call.scratch(0)

    def choose_plan(self, rows: int, columns: int, depth: int) -> Plan:
        facts = self.layer.facts | {"type": "s8", "product": self.target.product}
        knobs = self.call.device.knobs("lstm_inputs", **facts)
        plans = tile_plans(self.target, self.problem.directions, rows, columns, depth)
        allowed = [plan for plan in plans if plan.agrees_with(knobs)]
        if not allowed:
            raise Unsupported("no tile of the product fits the device and agrees with the knobs")
        return min(allowed, key=lambda plan: tile_time(plan, self.target))

    def product(self, name: str, rows: int, gates: slice = slice(0, None)) -> Product:
        """Its columns are the padded cells of these gates."""
        directions = self.problem.directions
        by_gate = self.weights_and_factors(name)
        weights, factors = (part[:, gates].reshape(directions, -1, part.shape[-1]) for part in by_gate)
        plan = self.choose_plan(rows, *weights.shape[1:])
        _, fours, _, depth = plan.padded
        bits, _ = as_planes(in_fours(weights).astype(np.float16), self.format)
        kblocks = as_kblocks(bits, self.format, fours, depth, plan.defines["COLUMNS"], run=1)
        space = Workspace(directions, self.format, self.encoder.group)
        codes = space.operand(rows, plan.padded.rows, depth, plan.tile_rows)
        packed, scales, offsets = map(self.call.constant, (kblocks, factors[..., 0], factors[..., 1]))
        return Product(plan, packed, scales, offsets, self.call.scratch(2 * space.end), codes, gates.start * self.pitch)

    def multiply(self, source: Source, step: int, product: Product, out: cl.Buffer, start: int, pitch: int) -> None:
        """The directions' results follow one another in `out`, from the value number `start` on."""
        plan = product.plan
        codes = product.workspace, product.codes.struct
        self.encoder.encode(self.arguments, source, step, *codes)
        defines = {"T": self.format.type, "FMA": self.format.is_fma, **plan.defines}
        program = self.call.device.program(FOLDER / "tiles.cl", defines)
        weights = product.weights, product.scales, product.offsets
        results = out, np.uint64((start + product.first_column) // SUMS), pitch // SUMS
        arguments = self.arguments.struct, *codes, source.feeds, source.rows, *weights, *results
        items = plan.groups[0] * plan.items, plan.groups[1]
        self.call.launch(program, "multiply", items, (plan.items, 1), *arguments)

    def launch_steps(self) -> None:
        p = self.problem
        rounds = self.layer.cell.rounds
        sums_pitch = self.gate_count * self.pitch
        self.multiply(self.x_source, ALL_TIMES, self.product("w", p.t * p.mb), self.from_input, 0, sums_pitch)

        # The last gate is for the second of two rounds.
        last = self.gate_count - 1
        gates_by_round = [slice(0, None)] if rounds == 1 else [slice(0, last), slice(last, None)]
        recurrent = [self.product("r", p.mb, gates) for gates in gates_by_round]
        projection = self.product("proj", p.mb) if self.layer.projects else None
        unprojected = Source(self.unprojected, 0, self.pitch, p.dhc, p.directions, p.mb)
        for round in range(round_count(p)):
            step, round_in_step = divmod(round, rounds)
            first = round * PHASES
            h = Source(self.states, round % 2 * p.directions, self.h_pitch, p.sic, p.directions, p.mb)
            self.multiply(h, step, recurrent[round_in_step], self.sums, 0, sums_pitch)
            self.launch_phases(first + UPDATE, first + PROJECTION, shares_cells=not self.gain)
            if projection:
                next_h = (round + 1) % 2 * p.directions * p.mb * self.h_pitch
                self.multiply(unprojected, step, projection, self.states, next_h, self.h_pitch)
                self.launch_phases(first + PROJECTION, first + PHASES, shares_cells=True)
