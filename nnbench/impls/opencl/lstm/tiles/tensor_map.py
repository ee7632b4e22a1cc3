"""Decides whether TMA reads a layer's src where it lies. tensor_map.cl makes the map."""

from typing import Any

import numpy as np

from nnbench.impls.opencl.lstm.layer import HOPPER, Layer

TENSOR_MAP = np.dtype([("strides", "u8", 3), ("extents", "u4", 4), ("tile_rows", "u4")], align=True)
NO_MAP = np.zeros((), TENSOR_MAP)[()]
MAP_BYTES = 128
ALIGNMENT = 64  # elements; rows that straddle cache lines are quicker staged
FIRST_DRIVER = 560  # of NVIDIA's; earlier ones take a map's strides in other units


def tensor_map(layer: Layer, tile_rows: int, by_step: bool) -> Any:
    """Unless `by_step`, a tile's rows run on from one time into the next."""
    p, src, device = layer.problem, layer.src, layer.call.device
    if device.ptx != HOPPER or int(device.handle.driver_version.split(".")[0]) < FIRST_DRIVER:
        return NO_MAP
    if p.dt == "f32" or "lens" in p.with_ or src.channel != 1 or not (tile_rows and layer.inputs):
        return NO_MAP
    rows, times = (p.mb, src.row), (p.t, src.time)
    if not by_step:
        if min(p.t, p.mb) > 1 and src.time != p.mb * src.row:
            return NO_MAP
        rows, times = (p.t * p.mb, src.row if p.mb > 1 else src.time), (1, 0)
    axes = rows, times, (layer.feeds, src.direction)
    strides = np.array([stride if extent > 1 else ALIGNMENT for extent, stride in axes])
    if src.offset % ALIGNMENT or (strides % ALIGNMENT).any():
        return NO_MAP
    return np.array((2 * strides, [layer.inputs, *(extent for extent, _ in axes)], tile_rows), TENSOR_MAP)[()]
