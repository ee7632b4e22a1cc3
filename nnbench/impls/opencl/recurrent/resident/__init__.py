"""The resident recurrence: each group owns a few cells, and keeps their weights on the chip. See resident.cl."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.recurrent.plan import round_count
from nnbench.impls.opencl.recurrent.recurrence import Recurrence
from nnbench.impls.opencl.recurrent.resident.packing import as_fma_fragments, as_mma_fragments
from nnbench.tensors.arrays import Array

NORM_BYTES = 32  # one group's sums for a row
UNWRITTEN = -1


class Resident(Recurrence):
    @property
    def round_room(self) -> int:
        """The values that each round hands on for a row."""
        return self.padded.width + (self.padded.cells if self.layer.projects else 0)

    def size_of(self, width: int) -> int:
        """The ushorts that all rows of that width take."""
        return self.problem.directions * self.padded.rows * width * self.format.value_bytes // 2

    def state_room(self) -> int:
        return (round_count(self.problem) + 1) * self.round_room

    def cell_outputs_at(self, step: int) -> int:
        return self.h.values + self.size_of(step * self.round_room + self.padded.width)

    def signal_bytes(self) -> int:
        return NORM_BYTES * self.plan.defines["NORMS"] * self.plan.groups[0] * self.problem.t * self.padded.rows

    def reset(self) -> tuple[int, int]:
        """Everything after h0 starts unwritten, unless nothing waits for it."""
        start = self.signals if self.plan.is_stepwise else self.cell_outputs_at(0)
        return start, UNWRITTEN

    def pack(self, bits: Array, cells: int, depth: int, is_projection: bool) -> Array:
        own_cells = self.plan.defines["CELLS"]
        if self.format.is_fma:
            parts = as_fma_fragments(bits, cells, depth, own_cells, slices=self.plan.items // own_cells)
        else:
            parts = as_mma_fragments(bits, cells, depth, 8 if is_projection else own_cells, self.plan.defines["WARPS"])
        if is_projection:  # several groups have the same outputs, for different rows
            return parts.take(range(self.plan.groups[0]), 1, mode="wrap")
        return parts

    @property
    def phases(self) -> range:
        """A fused kernel prepares its operands in phase -1."""
        return range(-1 if self.plan.is_fused else 0, super().phases.stop)

    @cached_property
    def workspace(self) -> cl.Buffer:
        if not self.plan.is_fused:
            return self.call.scratch(2 * self.space.end)
        halves = self.call.scratch(2 * 2 * self.space.end)
        cl.enqueue_fill_buffer(self.call.queue, halves, np.full(1, UNWRITTEN, np.int32), 0, halves.size).wait()
        return halves

    @cached_property
    def fixed_arguments(self) -> tuple[Any, ...]:
        halves = self.call.constant(np.zeros(math.prod(self.plan.groups), np.int32))
        norms = None
        if self.plan.defines["NORMS"]:
            norms = self.call.constant(np.stack([self.by_cell("ln"), self.by_cell("b")], 2))
        return halves, np.uint64(self.space.end), norms, np.uint64(self.signals)

    def own_arguments(self, phase: int) -> Iterator[tuple[Any, ...]]:
        """The emulation of a layer norm makes an attempt for each exchange, as norm.cl tells."""
        last_attempt = self.plan.defines["NORMS"]
        updates_cells = phase >= 0 and phase % self.step_phases == 0
        first_attempt = 0 if self.plan.is_stepwise and updates_cells else last_attempt
        for attempt in range(first_attempt, last_attempt + 1):
            yield attempt, *self.fixed_arguments
