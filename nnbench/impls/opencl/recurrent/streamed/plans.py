"""Lists the streamed recurrence's plans. There is one for every layer and target."""

from collections.abc import Iterator
from itertools import product

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.recurrent.cells import cell_of
from nnbench.impls.opencl.recurrent.operands import KBLOCK_BYTES, format_for
from nnbench.impls.opencl.recurrent.plan import Padded, Plan, deal_rows, padded_width
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.recurrent.tiles.shapes import (
    WARPGROUP_ROWS,
    fitting_shapes,
    tma_defines,
    tma_items,
    tma_kblocks,
)
from nnbench.tensors.layout import ceil_div, round_up

MOST_OWN_CELLS = 16  # in all rows, that the epilogue has registers for
MOST_TMA_STAGES = 12
HELD_KBLOCKS = 18  # that fit into the weight-stationary warpgroups' registers
EXCHANGE_KBLOCKS = 256  # rows of local memory, for their sums
STATIONARY_STAGES = range(8, 17, 2)
K_PARTS = (1, 2, 4, 8)


def padded_for(p: Recurrent, x_width: int, tile_rows: int, columns: int, kblock: int) -> Padded:
    width_multiple = max(columns, kblock) if "proj" in p.with_ else kblock
    cells = cell_of(p).padded_count(kblock)
    return Padded(round_up(p.mb, tile_rows), cells, padded_width(p, cells, width_multiple), x_width)


def tile_counts(p: Recurrent, padded: Padded, tile_rows: int, columns: int, parts: int) -> tuple[int, int]:
    """The tiles of the cells, each counted once for each part of k, and those of the projection."""
    row_tiles = p.directions * padded.rows // tile_rows
    output_columns = padded.width // columns if "proj" in p.with_ else 0
    return parts * row_tiles * (4 * padded.cells // columns), row_tiles * output_columns


def cooperative_plans(p: Recurrent, x_width: int, target: Target, parts: int) -> Iterator[Plan]:
    """Plans for pipeline.cl. Without tensor cores a step is long enough to hide one launch, though not two."""
    format = format_for(p.dt, target.product)
    shapes = fitting_shapes(format, target)
    for (shape, tile_defines), is_fused in product(shapes, (False, True)):
        if shape.own_rows * shape.own_cells > MOST_OWN_CELLS:
            continue
        padded = padded_for(p, x_width, shape.rows, shape.columns, format.kblock)
        tiles, proj_tiles = tile_counts(p, padded, shape.rows, shape.columns, parts)
        depth = padded.width + (x_width if is_fused else 0)
        streamed_bytes = p.directions * 4 * padded.cells * depth * format.weight_bytes
        defines = {**tile_defines, "FUSED": is_fused, "LAPS": False, "KEPT": 0, "HELD_KBLOCKS": 0, "CONSUMERS": 1}
        defines["K_PARTS"] = parts
        groups = max(tiles, proj_tiles), 1, 1
        plan = Plan("streamed", target.product, defines, groups, shape.items, padded, streamed_bytes)
        yield plan.with_defines(STEPWISE=True)
        if target.may_wait and (not format.is_fma or (parts > 1 and target.has_ptx)):
            groups = min(tiles + proj_tiles, target.units), 1, 1
            yield plan._replace(groups=groups).with_defines(STEPWISE=False)


def kept_kblocks(p: Recurrent, target: Target, tile_rows: int, columns: int, kblocks: int) -> tuple[int, bool]:
    """How many of a column's k-blocks can stay in local memory beside the pipeline, and whether those are all."""
    least_stages = 8 if tile_rows + columns <= 128 else 6
    if "proj" not in p.with_ and least_stages * tile_rows + kblocks * columns <= tma_kblocks(target):
        return kblocks, True
    room = (tma_kblocks(target) - least_stages * (tile_rows + columns)) // columns
    return min(kblocks, room), False


def wgmma_plans(p: Recurrent, x_width: int, target: Target, parts: int) -> Iterator[Plan]:
    format = format_for(p.dt, "wgmma")
    # Each is warpgroups and columns. Split sums take three times the registers, which leaves room for two warpgroups.
    shapes = [(1, 64), (2, 64)] if format.is_split else [(1, 64), (2, 64), (3, 64), (1, 128), (2, 128)]
    for (warpgroups, columns), is_fused, in_laps in product(shapes, (False, True), (False, True)):
        tile_rows = warpgroups * WARPGROUP_ROWS
        padded = padded_for(p, x_width, tile_rows, columns, kblock=64)
        tiles, proj_tiles = tile_counts(p, padded, tile_rows, columns, parts)
        groups = min(tiles + proj_tiles, target.units)
        if in_laps:
            column_count = tiles * tile_rows // padded.rows
            if proj_tiles or not column_count <= target.units < tiles:
                continue
            laps, sharers = deal_rows(p, tile_rows, column_count, target.units)
            groups = column_count * sharers
            padded = padded._replace(rows=tile_rows * laps * sharers)

        kblocks = ceil_div(padded.width + (x_width if is_fused else 0), format.kblock * parts)
        stays_with_weights = in_laps or max(tiles, proj_tiles) <= target.units
        kept, all_kept = kept_kblocks(p, target, tile_rows, columns, kblocks) if stays_with_weights else (0, False)
        stage_size = tile_rows if all_kept else tile_rows + columns
        stages = min(MOST_TMA_STAGES, (tma_kblocks(target) - kept * columns) // stage_size)
        consumers = 1 if format.is_split and warpgroups > 1 else 2
        defines = tma_defines(target, warpgroups, columns, consumers) | {"FUSED": is_fused, "LAPS": in_laps}
        defines |= {"STAGES": stages, "KEPT": kept, "ALL_KEPT": all_kept, "HELD_KBLOCKS": 0, "K_PARTS": parts}
        streamed_bytes = parts * (kblocks - kept) * KBLOCK_BYTES * 4 * padded.cells * p.directions
        yield Plan("streamed", "wgmma", defines, (groups, 1, 1), tma_items(defines), padded, streamed_bytes)


def stationary_plans(p: Recurrent, x_width: int, target: Target) -> Iterator[Plan]:
    """With stationary.cl, which wants an even number of k-blocks and leaves registers only for the textbook cell."""
    cell = cell_of(p)
    if p.dt == "f32" or cell.part != "full" or cell.extras or cell.rounds > 1 or {"proj", "ln"} & set(p.with_):
        return
    for is_fused in False, True:
        multiple = 64 if is_fused else 128
        cells = cell.padded_count(multiple)
        width = padded_width(p, cells, multiple)
        depth = round_up(width + x_width, 128) if is_fused else width
        kept = depth // 64 - HELD_KBLOCKS
        room = (tma_kblocks(target) - EXCHANGE_KBLOCKS) // 64 - kept
        stages = max((count for count in STATIONARY_STAGES if count <= room), default=0)
        column_count = p.directions * cells // 16
        if column_count > target.units or kept <= 0 or not stages:
            continue
        laps, sharers = deal_rows(p, WARPGROUP_ROWS, column_count, target.units)
        padded = Padded(WARPGROUP_ROWS * laps * sharers, cells, width, depth - width if is_fused else x_width)
        defines = tma_defines(target, warpgroups=1, columns=64, consumers=1) | {"FUSED": is_fused, "LAPS": True}
        defines |= {"STAGES": stages, "KEPT": kept, "ALL_KEPT": True, "HELD_KBLOCKS": HELD_KBLOCKS, "K_PARTS": 1}
        yield Plan("streamed", "wgmma", defines, (column_count * sharers, 1, 1), tma_items(defines), padded)


def plans_in_parts(p: Recurrent, x_width: int, target: Target, parts: int) -> Iterator[Plan]:
    if target.product != "wgmma":
        yield from cooperative_plans(p, x_width, target, parts)
        return
    stationary = () if target.is_backward else stationary_plans(p, x_width, target)
    for plan in *wgmma_plans(p, x_width, target, parts), *stationary:
        yield plan.with_defines(STEPWISE=True)
        if target.may_wait:
            yield plan.with_defines(STEPWISE=False)


def can_share_k(p: Recurrent, plan: Plan) -> bool:
    """Tell whether the plan can split a tile's sum over k into equal parts, one for each of several groups."""
    d = plan.defines
    kblocks = plan.padded.width // format_for(p.dt, plan.product).kblock
    if kblocks % plan.k_parts or d["OWN_ROWS"] * d["OWN_CELLS"] % plan.k_parts:
        return False
    if plan.is_stepwise:
        return not d["TMA"]  # a second launch adds the parts, and the TMA pipeline has none
    # The parts of a tile wait for each other, so their groups must run at the same time.
    tiles, _ = tile_counts(p, plan.padded, plan.tile_rows, d["COLUMNS"], plan.k_parts)
    return bool(d["LAPS"]) or tiles == plan.groups[0]


def plans(p: Recurrent, inputs: int, target: Target) -> Iterator[Plan]:
    x_width = round_up(inputs, format_for(p.dt, target.product).kblock)
    for parts in K_PARTS if target.is_backward else (1,):
        yield from (plan for plan in plans_in_parts(p, x_width, target, parts) if parts == 1 or can_share_k(p, plan))
