"""Estimates the time of the streamed recurrence."""

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.recurrent.costs import CACHE_BYTES, COSTS, MEMORY_RATE
from nnbench.impls.opencl.recurrent.operands import format_for
from nnbench.impls.opencl.recurrent.plan import Plan, round_count
from nnbench.impls.opencl.recurrent.streamed.plans import tile_counts
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.recurrent.tiles.shapes import tiles_time, wgmma_kblock_time
from nnbench.tensors.layout import ceil_div


def kblock_counts(p: Recurrent, plan: Plan) -> tuple[int, int, int]:
    """A group's k-blocks of h, those of h and any x together, and those of the projection."""
    kblock = format_for(p.dt, plan.product).kblock
    _, cells, width, x_width = plan.padded
    width //= plan.k_parts
    depth = width + x_width if plan.is_fused else width
    return width // kblock, depth // kblock, cells // kblock


def backward_epilogue(plan: Plan, target: Target) -> float:
    """What a tile's epilogue takes more in the backward pass."""
    if not target.is_backward:
        return 0
    cost = COSTS["backward"]
    sums = plan.tile_rows * plan.defines["COLUMNS"]
    exchange = cost.exchange + cost.partial_sum * sums if plan.k_parts > 1 else 0
    return float(exchange + cost.update * sums / plan.k_parts)


def cooperative_step(p: Recurrent, plan: Plan, target: Target) -> float:
    cost = COSTS[plan.product]
    format = format_for(p.dt, plan.product)
    columns = plan.defines["COLUMNS"]
    tiles, proj_tiles = tile_counts(p, plan.padded, plan.tile_rows, columns, plan.k_parts)
    _, kblocks, proj_kblocks = kblock_counts(p, plan)
    epilogue = cost.tile + cost.update * plan.tile_rows * columns / plan.k_parts + backward_epilogue(plan, target)
    handoff = COSTS["layer"].launch * min(2, plan.k_parts) if plan.is_stepwise else cost.handoff
    tile_cost = epilogue + cost.fused_tile if plan.is_fused else epilogue
    step = tiles_time(plan, format, tiles, target.units, kblocks, tile_cost)
    if plan.is_stepwise or not plan.is_fused:  # otherwise the product of x hides it
        step += handoff
    if proj_tiles:
        step += handoff + tiles_time(plan, format, proj_tiles, target.units, proj_kblocks, epilogue)
    return float(max(step, handoff + cost.missed_byte * max(0, plan.streamed_bytes - CACHE_BYTES)))


def wgmma_step(p: Recurrent, plan: Plan, target: Target, waves: int) -> float:
    cost = COSTS["wgmma"]
    d = plan.defines
    format = format_for(p.dt, "wgmma")
    h_kblocks, kblocks, proj_kblocks = kblock_counts(p, plan)
    serial_waves = 1 if d["LAPS"] else waves  # that the next step waits for
    updating = cost.update * plan.tile_rows * d["COLUMNS"]
    handoff = cost.handoff + updating + backward_epilogue(plan, target)
    latency = handoff + serial_waves * h_kblocks * wgmma_kblock_time(plan, format, min(1, d["KEPT"] / h_kblocks))

    tile = cost.tile + kblocks * wgmma_kblock_time(plan, format, d["KEPT"] / kblocks)
    if d["CONSUMERS"] == 1:
        tile += cost.lone_update * updating
    tile += COSTS["backward"].shown_epilogue * backward_epilogue(plan, target)
    if serial_waves > 1 or d["WARPGROUPS"] > 2:
        tile *= cost.crowding
    reading = waves // serial_waves * plan.streamed_bytes / MEMORY_RATE  # each lap reads them again
    step = max(latency, waves * tile, reading)
    if "proj" in p.with_:
        step += cost.projection * handoff + proj_kblocks * wgmma_kblock_time(plan, format)
    return float(step)


def stationary_step(p: Recurrent, plan: Plan, laps: int) -> float:
    cost = COSTS["wgmma"]
    h_kblocks, kblocks, _ = kblock_counts(p, plan)
    work = laps * (cost.stationary_tile + cost.stationary_kblock * kblocks)
    if not plan.is_fused:
        work += cost.stationary_inputs
    return float(max(work, cost.stationary_handoff + cost.stationary_latency * h_kblocks))


def time(p: Recurrent, plan: Plan, target: Target) -> float:
    cost = COSTS[plan.product]
    if plan.product != "wgmma":
        return float(cost.start + round_count(p) * cooperative_step(p, plan, target))
    tiles, proj_tiles = tile_counts(p, plan.padded, plan.tile_rows, plan.defines["COLUMNS"], plan.k_parts)
    waves = ceil_div(tiles, plan.groups[0])
    if plan.defines["HELD_KBLOCKS"]:
        start = cost.stationary_start
        step = stationary_step(p, plan, waves)
    else:
        start = cost.start
        step = wgmma_step(p, plan, target, waves)
    phases = round_count(p) * (2 if proj_tiles else 1)
    launches = phases if plan.is_stepwise else 1
    return float(launches * start + round_count(p) * step)
