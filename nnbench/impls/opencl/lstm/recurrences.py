"""What each kernel of the recurrence needs of the host."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.lstm.layer import HOPPER
from nnbench.impls.opencl.lstm.operands import as_fragments, as_kblocks
from nnbench.impls.opencl.lstm.tensor import TensorLayer
from nnbench.tensors.arrays import Array

COUNTER_BYTES = 128
NORM_BYTES = 32  # one group's sums for a row
UNWRITTEN = -1


class Solo(TensorLayer):
    def state_room(self) -> int:
        return self.plan.width

    def pack(self, bits: Array, cells: int, depth: int, projects: bool) -> Array:
        by_warp = as_fragments(bits, cells, depth, own_cells=8, warps=1)
        return by_warp.reshape(*by_warp.shape[:2], -1, 32 * 8).swapaxes(1, 2).reshape(len(by_warp), 1, -1)

    def launches(self) -> Iterator[tuple[Any, ...]]:
        yield 0, self.problem.t


class Resident(TensorLayer):
    def state_room(self) -> int:
        return (self.problem.t + 1) * (self.plan.width + self.plan.cells * self.layer.projects)

    def signal_bytes(self) -> int:
        return NORM_BYTES * self.plan.defines["NORMS"] * self.plan.groups[0] * self.problem.t * self.plan.rows

    def fill_value(self) -> tuple[int, int]:
        """All but h0."""
        return self.h.values + self.size * self.problem.directions * self.plan.rows * self.plan.width // 2, UNWRITTEN

    def pack(self, bits: Array, cells: int, depth: int, projects: bool) -> Array:
        """Several groups may have the same part of the projection."""
        defines = self.plan.defines
        parts = as_fragments(bits, cells, depth, 8 if projects else defines["CELLS"], defines["WARPS"])
        return parts.take(range(self.plan.groups[0]), 1, mode="wrap") if projects else parts

    def launches(self) -> Iterator[tuple[Any, ...]]:
        call, last_attempt = self.call, self.plan.defines["NORMS"]
        halves = call.constant(np.zeros(self.units, np.int32)), np.uint64(self.space.end)
        norms = call.constant(np.stack([self.by_cell("ln"), self.by_cell("b")], 2)) if last_attempt else None
        for first, end in super().launches():
            updates = self.device.ptx != HOPPER and first >= 0 and not (self.layer.projects and first % 2)
            for attempt in range(0 if updates else last_attempt, last_attempt + 1):
                yield first, end, attempt, *halves, norms, np.uint64(self.signals)


class FusedResident(Resident):
    """It stages its own operands."""

    first_stage = -1

    @cached_property
    def workspace(self) -> cl.Buffer:
        halves = self.call.scratch(2 * 2 * self.space.end)
        cl.enqueue_fill_buffer(self.call.queue, halves, np.full(1, UNWRITTEN, np.int32), 0, halves.size).wait()
        return halves


class Streamed(TensorLayer):
    def state_room(self) -> int:
        return 2 * self.plan.width + self.plan.cells * self.layer.projects

    def signal_bytes(self) -> int:
        return COUNTER_BYTES * self.plan.rows // self.plan.tile_rows

    def pack(self, bits: Array, cells: int, depth: int, projects: bool) -> Array:
        return as_kblocks(bits, cells, depth, self.plan.defines["COLUMNS"], run=4)

    def joined(self, packed: dict[str, Array]) -> Array:
        """The projection has tiles of its own."""
        after = [packed.pop("proj")] if self.layer.projects else []
        return np.concatenate([super().joined(packed), *after], None)

    def cached_share(self) -> float:
        """Where more than two tiles copy the same weights, a policy costs more than it saves."""
        return super().cached_share() if self.plan.rows <= 2 * self.plan.tile_rows else 1.0

    def launches(self) -> Iterator[tuple[Any, ...]]:
        return ((*stages, np.uint64(self.signals)) for stages in super().launches())


# By the kernel, and whether it is fused.
RECURRENCES: dict[tuple[str, bool], type[TensorLayer]] = {
    ("solo", False): Solo,
    ("solo", True): Solo,
    ("resident", False): Resident,
    ("resident", True): FusedResident,
    ("streamed", False): Streamed,
    ("streamed", True): Streamed,
}
