"""How large h can grow, which split f32 must know beforehand."""

import math

import numpy as np

from nnbench.impls.opencl.recurrent.layer import Layer

GREATEST_SHIFT = 100  # keeps a scale and its reciprocal normal


def scale_for(greatest: float) -> float:
    """The power of two that a magnitude is divided by to lie just below 2^15."""
    return 2.0 ** max(-GREATEST_SHIFT, math.frexp(greatest)[1] - 15)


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
