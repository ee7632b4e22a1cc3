"""How large h can grow, which split f32 must know beforehand."""

import math

import numpy as np

from nnbench.drivers.lstm.activations import BOUNDED, Activation
from nnbench.impls.opencl.lstm.layer import Layer
from nnbench.impls.opencl.lstm.operands import scale_for


def reach(activation: Activation) -> float:
    """Its greatest magnitude."""
    if activation.name == "scaledtanh":
        return abs(activation.alpha)
    return 1 if activation.name in BOUNDED else math.inf


def unprojected_reach(layer: Layer) -> float:
    activations = map(layer.problem.activations, range(layer.problem.directions))
    return max(reach(gates) * reach(cell) for gates, _, cell in activations)


def state_scales(layer: Layer) -> tuple[float, float]:
    """Of h and of what the projection takes, from the most that they can be."""
    p = layer.problem
    if p.dt != "f32":
        return 1, 1
    most = unprojected = unprojected_reach(layer)
    if layer.projects:
        sums = unprojected * np.abs(layer.weights("proj")).sum(-1, np.float64)
        sums += np.abs(layer.weights("projb")) if "projb" in p.with_ else 0
        most = min(sums.max(where=np.isfinite(sums), initial=0), p.proj_clip or math.inf)
    return scale_for(most), scale_for(unprojected)
