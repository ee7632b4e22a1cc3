"""The ends of every route's packing: where the weights come from, and how they reach the device."""

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.recurrent.operands import Format, Planes, as_planes
from nnbench.tensors.arrays import Array


class Packer:
    """Packs on the host. Between these calls a route may move the elements and add zeros, but compute nothing."""

    def __init__(self, call: ClCall) -> None:
        self.call = call

    def read(self, name: str) -> Array:
        return self.call.tensors[name].by_terms()

    def widened(self, weights: Array) -> Array:
        return weights.astype(np.float32)

    def planes(self, weights: Array, format: Format) -> Planes:
        return as_planes(weights, format)

    def buffer(self, packed: Array) -> cl.Buffer:
        return self.call.constant(packed)
