"""Packs s8 weights into panels, each with the steps and the sums of its columns. It is not timed."""

import numpy as np

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.recurrent.buffers import SLOTS
from nnbench.impls.numba.recurrent.decomposition import scheme_of
from nnbench.impls.numba.recurrent.int8_microkernels import BYTE_BITS, CENTRE, CODE_GROUP, UNITS
from nnbench.impls.numba.recurrent.microkernels import MicroKernel
from nnbench.impls.numba.recurrent.weights import PackedMatrix, Weights
from nnbench.impls.numba.simd.host import LANES
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import round_up


def two_in_each_s16(columns: Array) -> Array:
    """Turn the vectors a, b, c, d of each block into a + 256 b, b + 256 c and c + 256 d, plus 128 to fit an s16."""
    slots = columns.reshape(-1, SLOTS, LANES, columns.shape[-1]).astype(np.int16)
    pairs: Array = (slots[:, :-1] + CENTRE) + (slots[:, 1:] << BYTE_BITS)
    return pairs


def panels_of(microkernel: MicroKernel, columns: Array, steps: Array) -> Array:
    """Return each panel's bytes, from weights that are [column, k]. The k that one lane multiplies lie together."""
    panels = len(columns) // microkernel.panel_width
    factors = two_in_each_s16(columns) if microkernel.unit == "packed" else columns
    lanes = factors.view(np.int32).reshape(panels, -1, columns.shape[1] // UNITS[microkernel.unit].k_per_lane)
    parts = lanes.transpose(0, 2, 1), steps.astype(np.float32), columns.sum(axis=1, dtype=np.int32)
    return np.hstack([np.ascontiguousarray(part).reshape(panels, -1).view(np.int8) for part in parts])


class Int8Weights(Weights):
    """`given` also has the steps of each matrix, as in "w_step", and the static scheme's scale and shift."""

    @classmethod
    def given_to(cls, p: Recurrent, arrays: Arrays, layer: int, direction: int) -> Arrays:
        given = super().given_to(p, arrays, layer, direction)
        if scheme_of(p) == "dynamic":
            return given | {f"{kind}_step": arrays[f"{kind}_step{layer}"][direction] for kind in "wr"}
        scales = {"w": "weights_scale", "r": "weights_scale", "proj": "proj_scale"}
        steps = {f"{kind}_step": 1 / arrays[name] for kind, name in scales.items() if kind in given}
        return given | steps | {name: arrays[name] for name in ("data_scale", "data_shift")}

    def pack(
        self, microkernel: MicroKernel, slots: str, names: tuple[str, ...], blocks: range | None, k_range: range | None
    ) -> PackedMatrix:
        """It takes one matrix whole, since these problems have neither a fused GEMM nor stripes."""
        (name,) = names
        *row_shape, width = self.given[name].shape
        rows = self.rows_of(name, slots).array
        is_used = rows >= 0
        depth = round_up(width, CODE_GROUP)
        columns = np.zeros((len(rows), depth), np.int8)
        columns[is_used, :width] = self.given[name].reshape(-1, width)[rows[is_used]]
        steps = np.broadcast_to(self.given[f"{name}_step"], row_shape).ravel()[rows]
        panels = panels_of(microkernel, columns, steps)
        data = self.arena.allocate(panels.size, "s8")
        data.array[:] = panels.ravel().view(np.uint8)
        return PackedMatrix(
            microkernel, data, 0, depth, range(len(rows) // microkernel.block_columns), panels.size, names
        )
