"""How large h can grow, which split f32 must know beforehand."""

import math

import numpy as np

from nnbench.impls.opencl.recurrent.layer import Layer
from nnbench.impls.opencl.recurrent.operands import GREATEST_SHIFT, scale_for


def greatest_h0_shift(layer: Layer) -> int:
    """A row that keeps the scale of its h0 must have room in it for every later h."""
    return -round(math.log2(scale_for(layer.cell.reach))) if layer.cell.blends else GREATEST_SHIFT


def state_scales(layer: Layer) -> tuple[float, float]:
    """The scales of h and of what the projection takes, from the most that they can be."""
    p = layer.problem
    unprojected = layer.cell.reach
    if not layer.projects:
        return scale_for(unprojected), scale_for(unprojected)
    sums = unprojected * np.abs(layer.weights("proj")).sum(-1, np.float64)
    if "projb" in p.with_:
        sums += np.abs(layer.weights("projb"))
    projected = min(sums.max(where=np.isfinite(sums), initial=0), layer.cell.proj_clip or math.inf)
    return scale_for(projected), scale_for(unprojected)
