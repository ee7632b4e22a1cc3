"""The plans of inputs.cl, and their estimated times."""

from collections.abc import Iterator

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.recurrent.costs import COSTS, MEMORY_RATE
from nnbench.impls.opencl.recurrent.operands import Format, Product, format_for
from nnbench.impls.opencl.recurrent.plan import Padded, Plan
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.recurrent.tiles.shapes import (
    fitting_shapes,
    tiles_time,
    tma_defines,
    tma_items,
    tma_kblocks,
    wgmma_kblock_time,
)
from nnbench.tensors.layout import ceil_div, round_up

MOST_TMA_STAGES = 8


def tile_count(p: Recurrent, padded: Padded, tile_rows: int, columns: int) -> int:
    return p.directions * (padded.rows // tile_rows) * (4 * padded.cells // columns)


def wgmma_plans(p: Recurrent, recurrence: Padded, target: Target) -> Iterator[Plan]:
    # Each is warpgroups, columns and consumers. Split sums take three times the registers.
    large = [(2, 64, 1)] if p.dt == "f32" else [(2, 128, 1), (2, 128, 2)]
    if target.is_backward and p.dt != "f32":  # its long k hides the epilogue, and leaves few tiles to a wave
        large += [(3, 128, 1), (4, 128, 1)]
    for warpgroups, columns, consumers in (1, 64, 1), (1, 128, 1), *large:
        defines = tma_defines(target, warpgroups, columns, consumers)
        tile_rows = defines["TILE_ROWS"]
        defines["STAGES"] = min(MOST_TMA_STAGES, tma_kblocks(target) // (tile_rows + columns))
        padded = recurrence._replace(rows=round_up(p.t * p.mb, tile_rows))
        groups = min(tile_count(p, padded, tile_rows, columns), target.units)
        yield Plan("inputs", "wgmma", defines, (groups, 1, 1), tma_items(defines), padded)


def cooperative_plans(p: Recurrent, recurrence: Padded, target: Target) -> Iterator[Plan]:
    format = format_for(p.dt, target.product)
    for shape, defines in fitting_shapes(format, target):
        padded = recurrence._replace(rows=round_up(p.t * p.mb, shape.rows))
        groups = tile_count(p, padded, shape.rows, shape.columns)
        yield Plan("inputs", target.product, defines, (groups, 1, 1), shape.items, padded)


def input_plans(p: Recurrent, product: Product, recurrence: Padded, target: Target) -> list[Plan]:
    """They take x in the format in which the recurrence's product takes h, since one kernel prepares both."""
    if product == "fma":
        target = target._replace(product="fma")
    plans = wgmma_plans if target.product == "wgmma" else cooperative_plans
    return [plan for plan in plans(p, recurrence, target) if plan.items <= target.max_items]


def reading_time(p: Recurrent, padded: Padded, format: Format) -> float:
    return p.directions * 4 * padded.cells * padded.x_width * format.weight_bytes / MEMORY_RATE


def input_time(p: Recurrent, plan: Plan, target: Target) -> float:
    cost = COSTS[plan.product]
    format = format_for(p.dt, plan.product)
    columns = plan.defines["COLUMNS"]
    tiles = tile_count(p, plan.padded, plan.tile_rows, columns)
    kblocks = plan.padded.x_width // format.kblock
    storing = cost.store * plan.tile_rows * columns * format.weight_bytes / 2
    reading = reading_time(p, plan.padded, format)
    if plan.product != "wgmma":
        multiplying = tiles_time(plan, format, tiles, target.units, kblocks, cost.input_tile + storing)
        return float(cost.input_start + max(multiplying, reading))
    waves = ceil_div(tiles, target.units)
    multiplying = waves * (cost.input_tile + kblocks * wgmma_kblock_time(plan, format))
    exposed_epilogues = waves if plan.defines["CONSUMERS"] == 1 else 1
    return float(cost.input_start + max(multiplying, reading) + exposed_epilogues * storing)
