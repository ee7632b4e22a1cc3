"""The solo recurrence: a group holds all weights and takes a few rows through all steps. See solo.cl."""

import math
from collections.abc import Iterator

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.recurrent.cells import cell_of
from nnbench.impls.opencl.recurrent.costs import COSTS
from nnbench.impls.opencl.recurrent.operands import CHUNK, format_for
from nnbench.impls.opencl.recurrent.plan import WARP, Padded, Plan, has_few_places, round_count
from nnbench.impls.opencl.recurrent.recurrence import Recurrence
from nnbench.impls.opencl.recurrent.resident.packing import as_mma_fragments
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, round_up

ROWS = 4
MOST_CHUNKS = {(1, 1): 4, (1, 2): 3, (4, 1): 8, (4, 2): 4}  # of h that fit into the registers, by outputs and planes
MOST_X_CHUNKS = {1: 6, 2: 8, 3: 4, 4: 1}  # that fit beside that many chunks of h


def plans(p: Recurrent, inputs: int, target: Target) -> Iterator[Plan]:
    format = format_for(p.dt, target.product)
    cell = cell_of(p)
    cells = cell.padded_count(CHUNK)
    chunks = cells * cell.outputs // CHUNK
    if format.is_fma or chunks > MOST_CHUNKS[cell.outputs, format.planes] or not has_few_places(p, inputs, format):
        return
    if p.sic != p.dhc or "proj" in p.with_:
        return
    groups = ceil_div(p.mb, ROWS), 1, p.directions
    padded = Padded(round_up(p.mb, 8), cells, chunks * CHUNK, round_up(inputs, format.kblock))
    defines = {"CHUNKS": chunks, "X_CHUNKS": 0, "FUSED": False, "STEPWISE": False}
    plan = Plan("solo", "mma", defines, groups, ROWS * cells, padded)
    yield plan
    x_chunks = ceil_div(inputs, CHUNK)
    if cell.outputs == 1 and not format.is_split and 0 < x_chunks <= MOST_X_CHUNKS[chunks]:
        yield plan._replace(padded=padded._replace(x_width=x_chunks * CHUNK)).with_defines(
            X_CHUNKS=x_chunks, FUSED=True
        )


def time(p: Recurrent, plan: Plan, target: Target) -> float:
    cost = COSTS["solo"]
    chunks = plan.defines["CHUNKS"]
    waves = ceil_div(math.prod(plan.groups), target.units)
    cell_chunks = plan.padded.cells // CHUNK
    products = cell_chunks * (chunks * format_for(p.dt, plan.product).planes + cost.x_chunk * plan.defines["X_CHUNKS"])
    step = cost.step + (cost.chunk + cost.extra_wave * (waves - 1)) * cell_chunks + cost.product * waves * products
    if plan.is_fused:
        return float(cost.fused_start + round_count(p) * (step + cost.fused_step))
    return float(cost.start + round_count(p) * step)


class Solo(Recurrence):
    def state_room(self) -> int:
        return self.padded.width

    def pack(self, bits: Array, cells: int, depth: int, is_projection: bool) -> Array:
        """Each warp has the fragments of a resident group of one warp and eight cells."""
        by_warp = as_mma_fragments(bits, cells, depth, own_cells=8, warps=1)
        directions, warps, _ = by_warp.shape
        return by_warp.reshape(directions, warps, -1, WARP * 8).swapaxes(1, 2).reshape(directions, 1, -1)
