"""Decides whether TMA reads a layer's src where it lies. tensor_map.cl makes the map."""

from typing import Any

import numpy as np

from nnbench.impls.opencl.recurrent.layer import Layer
from nnbench.impls.opencl.recurrent.plan import Plan

TENSOR_MAP = np.dtype([("strides", "u8", 3), ("extents", "u4", 4), ("tile_rows", "u4"), ("padding", "u4")])
NO_MAP = np.zeros((), TENSOR_MAP)[()]
MAP_BYTES = 128
ALIGNMENT = 64  # elements; rows that straddle cache lines are quicker prepared
FIRST_DRIVER = 560  # of NVIDIA's; earlier ones take a map's strides in other units


def tensor_map(layer: Layer, plan: Plan) -> Any:
    """`plan` is that of the kernel that multiplies x."""
    p = layer.problem
    src = layer.src
    if not plan.defines.get("TMA") or int(layer.call.device.handle.driver_version.split(".")[0]) < FIRST_DRIVER:
        return NO_MAP
    if p.dt == "f32" or "lens" in p.with_ or src.channel != 1 or not layer.inputs:
        return NO_MAP
    # Each axis is an extent and a stride.
    rows = p.mb, src.row
    times = p.t, src.time
    if not plan.is_fused:  # a tile's rows run on from one time into the next
        if min(p.t, p.mb) > 1 and src.time != p.mb * src.row:
            return NO_MAP
        rows = p.t * p.mb, src.row if p.mb > 1 else src.time
        times = 1, 0
    axes = rows, times, (layer.feeds, src.direction)
    strides = np.array([stride if extent > 1 else ALIGNMENT for extent, stride in axes])
    if src.offset % ALIGNMENT or (strides % ALIGNMENT).any():
        return NO_MAP
    extents = [layer.inputs, *(extent for extent, _ in axes)]
    return np.array((2 * strides, extents, plan.tile_rows, 0), TENSOR_MAP)[()]
