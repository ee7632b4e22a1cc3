"""How large h can grow, which split f32 must know beforehand."""

import math

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.activations import BOUNDED, Activation
from nnbench.impls.opencl.lstm.layer import Layer

GREATEST_SHIFT = 100  # as in preparing.cl


def scale_for(greatest: float) -> float:
    """The power of two that a magnitude is divided by to lie just below 2^15."""
    return 2.0 ** max(-GREATEST_SHIFT, math.frexp(greatest)[1] - 15)


def reach(activation: Activation) -> float:
    """Its greatest magnitude."""
    if activation.name == "scaledtanh":
        return abs(activation.alpha)
    return 1 if activation.name in BOUNDED else math.inf


def unprojected_reach(p: Lstm) -> float:
    activations = map(p.activations, range(p.directions))
    return max(reach(gates) * reach(cell) for gates, _, cell in activations)


def state_scales(layer: Layer) -> tuple[float, float]:
    """The scales of h and of what the projection takes, from the most that they can be."""
    p = layer.problem
    unprojected = unprojected_reach(p)
    if not layer.projects:
        return scale_for(unprojected), scale_for(unprojected)
    sums = unprojected * np.abs(layer.weights("proj")).sum(-1, np.float64)
    if "projb" in p.with_:
        sums += np.abs(layer.weights("projb"))
    projected = min(sums.max(where=np.isfinite(sums), initial=0), p.proj_clip or math.inf)
    return scale_for(projected), scale_for(unprojected)
