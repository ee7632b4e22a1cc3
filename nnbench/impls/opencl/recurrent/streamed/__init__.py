"""The streamed recurrence: each step is a tiled product, with the cell update as its epilogue. See streamed.cl."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnbench.impls.opencl.recurrent.cells import SUMS
from nnbench.impls.opencl.recurrent.recurrence import Recurrence
from nnbench.impls.opencl.recurrent.tiles.packing import as_kblocks
from nnbench.tensors.arrays import Array

COUNTER_BYTES = 128
LONGEST_RUN = 4  # as in streamed.cl


class Streamed(Recurrence):
    def state_room(self) -> int:
        return 2 * self.padded.width + (self.padded.cells if self.layer.projects else 0)

    def cell_outputs_at(self, step: int) -> int:
        """h alternates between two places, and what the projection takes follows them."""
        place = 2 if self.layer.projects else (step + 1) % 2
        h_bytes = self.problem.directions * self.padded.rows * self.padded.width * self.format.value_bytes
        return self.h.values + place * h_bytes // 2

    def signal_bytes(self) -> int:
        rows = self.padded.rows
        parts = self.plan.k_parts
        partial_sums = parts * rows * SUMS * self.padded.cells if parts > 1 else 0
        return COUNTER_BYTES * rows // self.plan.tile_rows + 4 * partial_sums

    def pack(self, bits: Array, cells: int, depth: int, is_projection: bool) -> Array:
        run = 1 if self.target.is_backward else min(LONGEST_RUN, self.plan.defines["OWN_CELLS"])
        return as_kblocks(bits, self.format, cells, depth, self.plan.defines["COLUMNS"], run)

    def joined(self, packed: dict[str, Array]) -> Array:
        """The projection has tiles of its own."""
        after = [packed.pop("proj")] if self.layer.projects else []
        return np.concatenate([super().joined(packed), *after], None)

    def cached_share(self) -> float:
        """Where more than two tiles copy the same weights, a policy costs more than it saves."""
        return super().cached_share() if self.padded.rows <= 2 * self.plan.tile_rows else 1.0

    def own_arguments(self, phase: int) -> Iterator[tuple[Any, ...]]:
        """Groups that may not wait for each other's partial sums add them up in a second launch."""
        yield np.uint64(self.signals), False
        if self.plan.is_stepwise and self.plan.k_parts > 1:
            yield np.uint64(self.signals), True
