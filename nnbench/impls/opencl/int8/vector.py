"""An int8 layer on a CPU: the vector route, with the products of codes.cl."""

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.int8.encoder import ALL_TIMES, VECTOR_WIDTH, Encoder, Source
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.recurrent.layer import Layer, padded
from nnbench.impls.opencl.recurrent.vector import VectorLayer
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import round_up


class QuantisedLayer(VectorLayer):
    """What both routes share."""

    def __init__(self, layer: Layer, encoder: Encoder) -> None:
        self.encoder = encoder
        self.scheme = encoder.scheme
        super().__init__(layer)

    @property
    def x_source(self) -> Source:
        p = self.problem
        return Source(self.x, 0, self.x_pitch, self.layer.inputs, self.layer.feeds, p.t * p.mb)

    def weights_and_factors(self, name: str) -> tuple[Array, Array]:
        """Both by direction, gate and cell, and padded."""
        weights = self.layer.weights(name)
        return self.by_gate(name, weights), self.by_gate(name, self.scheme.factors(self.layer, name, weights))


class PairedLayer(QuantisedLayer):
    name = "int8:vector"

    def __init__(self, layer: Layer, encoder: Encoder) -> None:
        super().__init__(layer, encoder)
        p = self.problem
        copies = self.call.device.compute_units * self.knobs["GROUPS_PER_UNIT"] if self.knobs["STEPWISE"] else 1
        self.codes = self.call.scratch(4 * copies * p.directions * p.mb * max(self.h_pitch, self.pitch))

    def chosen_knobs(self) -> Values:
        """The sums take AVX2's registers whatever the CPU has, so a tile has room for one gate."""
        return super().chosen_knobs() | {"WIDTH": VECTOR_WIDTH, "GROUP": 1, "GATES": 1}

    def own_defines(self) -> Values:
        return {"QUANTISED": True, "TILED": False}

    def own_arguments(self) -> tuple[object, ...]:
        return self.scheme.struct, self.codes

    def matrix(self, name: str) -> Array:
        """In units of 16 bits, as codes.cl reads a column."""
        weights, factors = self.weights_and_factors(name)
        pairs = np.ascontiguousarray(padded(weights, round_up(weights.shape[-1], 2)))
        return np.concatenate([pairs.view(np.uint16), factors.view(np.uint16)], -1)

    def row_shares(self, shares_cells: bool) -> int:
        """A group that goes through all steps without waiting needs all rows for their range."""
        return 1 if self.scheme.is_dynamic and not self.knobs["STEPWISE"] else super().row_shares(shares_cells)

    def launch_inputs(self, x: cl.Buffer) -> None:
        codes = self.call.scratch(x.size)
        self.encoder.encode(self.arguments, self.x_source, ALL_TIMES, codes)
        super().launch_inputs(codes)
