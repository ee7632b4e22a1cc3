"""Estimates a plan's time, in nanoseconds.

The factors were fitted to some 1,000 timings on an H100. They are good to about 10%.
"""

import math

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.opencl.lstm.operands import kblock_length, plane_count
from nnbench.impls.opencl.lstm.plans import Plan, input_plans, tile_count
from nnbench.tensors.layout import ceil_div

CACHE_BYTES = 24 << 20  # what the second cache surely keeps of weights that are read in every step
MEMORY_RATE = 3000  # bytes in a nanosecond


def kblock_time(p: Lstm, plan: Plan, kept_share: float = 0) -> float:
    """For one k-block of a tile's depth."""
    rows, columns = plan.tile_rows, plan.defines["COLUMNS"]
    multiplying = rows * columns / (70 if p.dt == "f32" else 105)
    return 76 + multiplying + 0.36 * rows + 0.6 * columns * (1 - kept_share)


def wave_count(p: Lstm, plan: Plan, units: int) -> int:
    return ceil_div(tile_count(p, plan.rows, plan.tile_rows, 4 * plan.cells, plan.defines["COLUMNS"]), units)


def input_time(p: Lstm, plan: Plan, units: int) -> float:
    waves, storing = wave_count(p, plan, units), 0.026 * plan.tile_rows * plan.defines["COLUMNS"] * plane_count(p.dt)
    tile = 960 + plan.x_width // kblock_length(p.dt) * kblock_time(p, plan)
    reading = p.directions * 4 * plan.cells * plan.x_width * 2 * plane_count(p.dt) / MEMORY_RATE
    return 2300 + max(waves * tile, reading) + storing * (waves if plan.defines["CONSUMERS"] == 1 else 1)


def solo_time(p: Lstm, plan: Plan, units: int) -> float:
    chunks, waves = plan.defines["CHUNKS"], ceil_div(math.prod(plan.groups), units)
    products = chunks * (chunks * plane_count(p.dt) + 0.75 * plan.defines["X_CHUNKS"])
    return 3800 + p.t * (200 + 25 * plan.fused + 20 * waves * products + 75 * (waves - 1) * chunks)


def resident_step(p: Lstm, plan: Plan) -> float:
    d, planes, across = plan.defines, plane_count(p.dt), plan.groups[0]
    own, tiles, warps, bands = d["CELLS"], d["TILES"], d["WARPS"], d["BANDS"]
    crowding = max(ceil_div(warps, 4), 0.7 * planes)  # warps for each tensor core; in f32 one cannot keep it busy
    chunk = 2.4 * (2 * planes - 1) * tiles * own * crowding + 12 * planes * (bands == 1)
    summing = 0.61 * own * tiles * warps
    from_h = 130 + chunk * d["CHUNKS"] + summing + 40 * d["RAGGED"] * (8 / warps) ** 2
    from_x = plan.fused * (chunk * d["X_CHUNKS"] / 2 + (planes - 1) * (summing + 210))
    missed = max(0, plan.streamed_bytes - CACHE_BYTES)
    weights = 5.8 * d["KEPT"] + plan.streamed_bytes / (100 * across * p.directions) + missed / 5300
    handing = 360 + 2.4 * across
    loading = planes * min(8 * tiles, p.mb) / 64  # for each value of a row
    projecting = bool(d["PROJ_CHUNKS"]) * (790 + 2.2 * loading * plan.cells)
    if bands > 1:
        return 1.3 * handing + bands * (from_h + from_x + weights) + 18 * own * (bands == tiles == 2) + projecting
    uncached_inputs = not plan.fused and p.t * p.mb * plan.cells * planes > 1 << 20
    return handing + loading * plan.width + from_h + from_x / 2 + weights + 110 * uncached_inputs + projecting


def resident_time(p: Lstm, plan: Plan, units: int) -> float:
    d, staged = plan.defines, plan.fused * plane_count(p.dt) * p.directions * p.t * p.mb * plan.x_width
    start = 4400 + 12 * d["WARPS"] * (d["HELD"] + d["KEPT"]) + 0.53 * staged / math.prod(plan.groups)
    return start + p.t * resident_step(p, plan)


def streamed_time(p: Lstm, plan: Plan, units: int) -> float:
    waves, length, kept = wave_count(p, plan, plan.groups[0]), kblock_length(p.dt), plan.defines["KEPT"]
    serial_waves = 1 if plan.defines["LAPS"] else waves  # that the next step waits for
    h_kblocks, kblocks = plan.width // length, (plan.width + plan.fused * plan.x_width) // length
    updating = 0.13 * plan.tile_rows * plan.defines["COLUMNS"]
    handing = 1500 + updating
    from_step_to_step = handing + serial_waves * h_kblocks * kblock_time(p, plan, min(1, kept / h_kblocks))
    work = 80 + kblocks * kblock_time(p, plan, kept / kblocks) + 1.9 * updating * (plan.defines["CONSUMERS"] == 1)
    work *= 1.13 if serial_waves > 1 or plan.defines["WARPGROUPS"] > 2 else 1
    projecting = ("proj" in p.with_) * (0.77 * handing + plan.cells // length * kblock_time(p, plan))
    reading = waves // serial_waves * plan.streamed_bytes / MEMORY_RATE  # each lap reads them again
    return 5800 + p.t * (max(from_step_to_step, waves * work, reading) + projecting)


def stationary_time(p: Lstm, plan: Plan, units: int) -> float:
    laps, h_kblocks = wave_count(p, plan, plan.groups[0]), plan.width // 64
    turn = 640 + 80 * (plan.defines["KEPT"] + plan.defines["HELD_KBLOCKS"])
    return 9000 + p.t * max(laps * turn + 500 * (not plan.fused), 2500 + 95 * h_kblocks)


def layer_time(p: Lstm, plan: Plan, units: int) -> float:
    times = {"solo": solo_time, "resident": resident_time, "streamed": streamed_time}
    time = (stationary_time if plan.defines.get("HELD_KBLOCKS") else times[plan.kernel])(p, plan, units)
    if plan.staged:
        time += 3100 + plane_count(p.dt) * p.directions * p.t * p.mb * plan.x_width / 1000  # of prepare.cl
    if not plan.fused:
        time += min(input_time(p, inputs, units) for inputs in input_plans(p, plan, units))
    return time
