"""The shapes of the tiles that fit a target, and the time that a multiprocessor takes for them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.recurrent.costs import COSTS, SCHEDULERS, UNIT_LOCAL_BYTES, UNIT_REGISTERS
from nnbench.impls.opencl.recurrent.operands import KBLOCK_BYTES, Format
from nnbench.impls.opencl.recurrent.plan import WARP, Plan
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.tensors.layout import ceil_div

WARPGROUP_ROWS = 64
WARPGROUP_ITEMS = 128
MBARRIER_BYTES = 1024  # that Hopper's pipeline leaves for its mbarriers
MOST_STAGES = 6  # of cp.async
SPARE_REGISTERS = 40  # for addresses and the epilogue


class Shape(NamedTuple):
    """As in tiles.cl."""

    rows: int
    columns: int
    own_rows: int
    own_cells: int

    @property
    def items(self) -> int:
        return self.rows * self.columns // (4 * self.own_rows * self.own_cells)

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * KBLOCK_BYTES

    @property
    def defines(self) -> Values:
        return {"TILE_ROWS": self.rows, "COLUMNS": self.columns, "OWN_ROWS": self.own_rows, "OWN_CELLS": self.own_cells}

    def registers(self, format: Format) -> int:
        """Of a work-item in pipeline.cl, roughly."""
        sums = 4 * self.own_rows * self.own_cells
        if format.is_fma:
            prefetched = self.stage_bytes // (4 * self.items)
            return SPARE_REGISTERS + sums + 4 * self.own_rows + prefetched
        fragments = 2 * format.planes * (2 * self.own_rows + 4 * self.own_cells)
        return SPARE_REGISTERS + fragments + (3 * sums if format.is_split else sums)


def shape_of(plan: Plan) -> Shape:
    return Shape(*(plan.defines[name] for name in ("TILE_ROWS", "COLUMNS", "OWN_ROWS", "OWN_CELLS")))


# ---- pipeline.cl

FMA_SHAPES = [
    Shape(128, 128, 8, 2),
    Shape(128, 64, 8, 2),
    Shape(128, 64, 4, 2),
    Shape(64, 64, 4, 2),
    Shape(64, 64, 2, 2),
    Shape(64, 32, 2, 2),
    Shape(32, 32, 2, 2),
    Shape(32, 32, 1, 2),
    Shape(16, 32, 1, 2),
    Shape(8, 32, 1, 2),
]
MMA_SHAPES = [
    Shape(128, 128, 8, 4),
    Shape(128, 128, 4, 4),
    Shape(128, 64, 4, 4),
    Shape(128, 64, 4, 2),
    Shape(64, 64, 4, 2),
    Shape(64, 64, 2, 2),
    Shape(64, 32, 2, 2),
    Shape(32, 64, 2, 2),
    Shape(32, 32, 2, 2),
    Shape(16, 32, 2, 2),
]


def fitting_shapes(format: Format, target: Target) -> Iterator[tuple[Shape, Values]]:
    """Yields the shapes that fit, each with its defines."""
    for shape in FMA_SHAPES if format.is_fma else MMA_SHAPES:
        stages = 1 if format.is_fma else min(MOST_STAGES, target.local_bytes // shape.stage_bytes)
        fits_memory = stages * shape.stage_bytes <= target.local_bytes
        # A single warp's tile is the last resort, even if it spills.
        fits_registers = shape.registers(format) <= target.registers or shape.items == WARP
        if fits_memory and fits_registers:
            yield shape, {**shape.defines, "TMA": False, "STAGES": stages}


def tiles_time(plan: Plan, format: Format, tiles: int, units: int, kblocks: int, tile_cost: float) -> float:
    """For that many tiles of that many k-blocks. Groups that share a multiprocessor hide each other's latencies."""
    cost = COSTS[plan.product]
    shape = shape_of(plan)
    warps = shape.items // WARP
    tiles_each = ceil_div(tiles, units)
    by_registers = UNIT_REGISTERS // (shape.items * shape.registers(format))
    by_memory = UNIT_LOCAL_BYTES // (plan.defines["STAGES"] * shape.stage_bytes)
    together = max(1, min(tiles_each, by_registers, by_memory, ceil_div(plan.groups[0], units)))

    products = shape.rows * shape.columns * (1.5 if format.is_split else 1)  # a split k-block is half as long
    local_loads = warps * (shape.own_rows + (4 if format.is_fma else 2) * shape.own_cells)
    work = cost.product * products + cost.local_load * local_loads + cost.copy * (shape.rows + shape.columns)
    idleness = max(1, SCHEDULERS / (together * warps)) + cost.few_warps / (together * warps)
    kblock_time = math.hypot(cost.kblock, together * work * idleness)
    return float(tiles_each / together * (kblocks * kblock_time + tile_cost))


# ---- tma_pipeline.cl


def tma_kblocks(target: Target) -> int:
    """The rows or columns of one k-block that local memory holds."""
    return (target.local_bytes - MBARRIER_BYTES) // KBLOCK_BYTES


def tma_defines(target: Target, warpgroups: int, columns: int, consumers: int) -> Values:
    shape = Shape(warpgroups * WARPGROUP_ROWS, columns, own_rows=2, own_cells=columns // 16)
    return {**shape.defines, "TMA": not target.is_emulated, "WARPGROUPS": warpgroups, "CONSUMERS": consumers}


def tma_items(defines: Values) -> int:
    """The emulation has one consumer, which loads for itself."""
    if not defines["TMA"]:
        return WARPGROUP_ITEMS * defines["WARPGROUPS"]
    stationary = 2 if defines.get("HELD_KBLOCKS") else 0
    return WARPGROUP_ITEMS * (defines["WARPGROUPS"] * defines["CONSUMERS"] + 1 + stationary)


def wgmma_kblock_time(plan: Plan, format: Format, kept_share: float = 0) -> float:
    cost = COSTS["wgmma"]
    rows, columns, *_ = shape_of(plan)
    multiplying = rows * columns * (cost.split_product if format.is_split else cost.product)
    return float(cost.kblock + multiplying + cost.row * rows + cost.column * columns * (1 - kept_share))
