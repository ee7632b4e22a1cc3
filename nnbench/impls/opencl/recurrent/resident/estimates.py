"""Estimates the time of the resident recurrence."""

import math
from typing import NamedTuple

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.recurrent.costs import CACHE_BYTES, COSTS, SCHEDULERS
from nnbench.impls.opencl.recurrent.operands import format_for
from nnbench.impls.opencl.recurrent.plan import Plan, round_count
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.tensors.layout import ceil_div

FIRST_CACHE_BYTES = 128 << 10  # of a multiprocessor, that keep weights from band to band
CACHED_INPUT_BYTES = 8 << 20  # of W x + b that are still in the cache when the recurrence reads them


class Band(NamedTuple):
    """The times for one band of rows."""

    from_h: float  # with the cell update
    from_x: float
    weights: float  # to fetch those that are not in registers
    projection: float


def group_streamed_bytes(p: Recurrent, plan: Plan) -> float:
    return plan.streamed_bytes / (plan.groups[0] * p.directions)


def mma_band(p: Recurrent, plan: Plan) -> Band:
    cost = COSTS["resident_mma"]
    d = plan.defines
    format = format_for(p.dt, "mma")
    # The warps for each tensor core. In f32, one warp cannot keep it busy.
    crowding = max(ceil_div(d["WARPS"], SCHEDULERS), cost.split_crowding * format.planes)
    chunk = cost.mma * (3 if format.is_split else 1) * d["TILES"] * d["CELLS"] * crowding
    if d["BANDS"] == 1:
        chunk += cost.lone_chunk * format.planes
    summing = (cost.warp + cost.summing * d["CELLS"] * d["TILES"]) * d["WARPS"]

    from_h = cost.band + chunk * d["CHUNKS"] + summing
    from_h += d["NORMS"] * (cost.norm + cost.norm_poll * ceil_div(plan.groups[0], d["CELLS"]))
    if d["RAGGED"]:
        from_h += cost.ragged * (8 / d["WARPS"]) ** 2
    if d["BANDS"] == d["TILES"] == 2:
        from_h += cost.two_wide_bands * d["CELLS"] / 2
    from_x = cost.x_share * chunk * d["X_CHUNKS"]
    if plan.is_fused and format.is_split:
        from_x += summing + cost.x_summing
    loading = cost.load_byte * min(d["BAND"], p.mb) * plan.padded.cells * format.value_bytes
    weights = (cost.kept_wait + cost.kept * d["WARPS"]) * d["KEPT"] + cost.streamed_byte * group_streamed_bytes(p, plan)
    projection = cost.projection + cost.projection_chunk * d["PROJ_CHUNKS"] + cost.projection_load * loading
    return Band(from_h, from_x, weights, projection)


def fma_band(p: Recurrent, plan: Plan) -> Band:
    cost = COSTS["resident_fma"]
    d = plan.defines
    # For one chunk and one row: 16 multiply-adds, a load from local memory, and a share of the copy there.
    chunk_row = (
        4 * cost.fma * max(d["WARPS"] / SCHEDULERS, cost.lone_warp)
        + cost.local_load * d["WARPS"]
        + cost.piece / d["CELLS"]
    )
    chunk = chunk_row * d["BAND"]
    summing = cost.band + cost.part * plan.items / d["CELLS"] + cost.share * d["BAND"] * d["WARPS"]
    if d["OVERLAID"]:
        summing += 2 * cost.barrier
    from_x = cost.x_share * chunk * d["X_CHUNKS"] + cost.barrier if plan.is_fused else 0
    streamed_fragments = 4 * (d["CHUNKS"] + d["X_CHUNKS"] + d["PROJ_CHUNKS"]) - d["HELD"]
    weights = streamed_fragments * (cost.streamed_fragment if p.dt == "f32" else cost.widened_fragment)
    if streamed_fragments:
        weights += cost.streaming
    weights += cost.streamed_byte * max(0, group_streamed_bytes(p, plan) - FIRST_CACHE_BYTES)
    projection = cost.projection + summing + chunk * d["PROJ_CHUNKS"]
    return Band(summing + chunk * d["CHUNKS"], from_x, weights, projection)


def backward_band(plan: Plan, band: Band) -> float:
    """What a band takes more in the backward pass."""
    cost = COSTS["backward"]
    d = plan.defines
    if plan.product == "fma":
        return float(cost.fma_band + cost.fma_weights * band.weights + cost.fma_group * plan.groups[0])
    return float(cost.mma_band if d["BANDS"] == 1 else cost.banded_chunk * d["CHUNKS"])


def step_time(p: Recurrent, plan: Plan, target: Target) -> float:
    cost = COSTS[f"resident_{plan.product}"]
    d = plan.defines
    format = format_for(p.dt, plan.product)
    band = fma_band(p, plan) if format.is_fma else mma_band(p, plan)
    # W comes last among a group's weights, so it is the first to leave the registers.
    from_x = band.from_x + band.weights if plan.is_fused else 0
    band_time = band.from_h if plan.is_fused else band.from_h + band.weights
    if target.is_backward:
        band_time += backward_band(plan, band)
    if not d["UNROLLED"]:
        band_time += cost.looped_band
    missing = d["BANDS"] * cost.missed_byte * max(0, plan.streamed_bytes - CACHE_BYTES)
    projection = band.projection if d["PROJ_CHUNKS"] else 0
    loading = cost.load_byte * min(d["BAND"], p.mb) * plan.padded.width * format.value_bytes

    if d["BANDS"] > 1:
        band_time += cost.banded_load * loading

    if plan.is_stepwise:
        phases = 2 if d["PROJ_CHUNKS"] else 1
        waves = ceil_div(math.prod(plan.groups), target.units)
        reloading = cost.stepwise + cost.reload * d["WARPS"] * (d["HELD"] + d.get("KEPT", 0))
        weight_bytes = p.directions * 4 * plan.padded.cells * plan.padded.width * format.weight_bytes
        missing += cost.missed_byte * max(0, weight_bytes - max(plan.streamed_bytes, CACHE_BYTES))
        wave = phases * reloading + loading + d["BANDS"] * (band_time + from_x) + projection
        return float(phases * COSTS["layer"].launch + waves * wave + missing)
    handoff = cost.handoff + cost.handoff_group * plan.groups[0]
    if d["BANDS"] > 1:
        return float(cost.banded_handoff * handoff + d["BANDS"] * (band_time + from_x) + projection + missing)
    if not plan.is_fused and p.t * p.mb * 4 * plan.padded.cells * format.weight_bytes > CACHED_INPUT_BYTES:
        band_time += cost.uncached_inputs
    shown_x = max(cost.hidden_x * from_x, from_x - cost.idle_handoff)
    return float(handoff + loading + band_time + shown_x + projection + missing)


def time(p: Recurrent, plan: Plan, target: Target) -> float:
    cost = COSTS[f"resident_{plan.product}"]
    d = plan.defines
    start = cost.start + cost.fragment * d["WARPS"] * (d["HELD"] + d.get("KEPT", 0))
    if plan.is_fused:
        x_bytes = p.directions * p.t * p.mb * plan.padded.x_width * format_for(p.dt, plan.product).value_bytes
        start += cost.prepare_byte * x_bytes / min(target.units, math.prod(plan.groups))
    return float(start + round_count(p) * step_time(p, plan, target))
