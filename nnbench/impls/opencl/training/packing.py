"""Packs weights on the device, in whatever order a route packs them on the host.

The route is given each weight's place in place of its value. What it makes of them is a table for packing.cl.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.recurrent.layer import VIEW_TYPES, padded
from nnbench.impls.opencl.recurrent.operands import Format, Planes
from nnbench.impls.opencl.recurrent.packer import Packer
from nnbench.impls.opencl.training.slots import Job, launch_jobs, moving_group
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, round_up
from nnbench.tensors.types import TYPES

FOLDER = Path(__file__).parent
PACKING = np.dtype("u4, u4, i4, i4, i4")
ENTRY_VALUES = 8
MEASURING_GROUPS = 512  # for each matrix
MATRICES = ("w", "r")  # in the order of their scales

# A place counts elements in the pool, whose guards make it at least 1. These bits above it tell what it is for.
PLACE_BITS = 32
MOST_PLACES = 1 << 31
LOW_PLANE, OF_R, SPLIT, WIDENED, TYPE = (1 << bit for bit in range(PLACE_BITS, PLACE_BITS + 5))


def marked(places: Array, mark: int) -> Array:
    """Zeros stay zeros."""
    return np.where(places != 0, places.astype(np.int64) | mark, 0)


def as_table(packed: Array, first_pattern: int) -> tuple[Array, Array]:
    """The entries and the patterns of packing.cl. The patterns are few, so the table takes a byte for each value."""
    vectors = padded(packed.ravel(), round_up(packed.size, ENTRY_VALUES)).reshape(-1, ENTRY_VALUES)
    last = vectors.max(1)
    distances = np.where(vectors != 0, last[:, None] - vectors, -1).astype(np.int32, order="C")
    patterns, numbers = np.unique(distances.view(f"V{4 * ENTRY_VALUES}").ravel(), return_inverse=True)
    words = (first_pattern + numbers) << 2 | (last & (OF_R | LOW_PLANE)) >> PLACE_BITS
    return np.stack([last, words], 1).astype(np.uint32), patterns.view(np.int32).reshape(-1, ENTRY_VALUES)


class DevicePacker(Packer):
    """For one layer, whose weights are among those that the call has pooled."""

    def __init__(self, call: ClCall, pooled: Sequence[str], layer: int) -> None:
        super().__init__(call)
        self.starts = dict(zip(pooled, call.pool_starts, strict=True))
        self.layer = layer
        self.weight_scales = call.scratch(4 * len(MATRICES))
        self.group = moving_group(call, "GROUP")
        self.jobs: list[Job] = []
        self.tables: list[Array] = []
        self.patterns: list[Array] = []
        self.splits = False

    def first_place(self, name: str) -> int:
        tensor = self.call.tensors[name]
        first = self.starts[name] // tensor.dtype.itemsize
        if first + tensor.layout.size > MOST_PLACES:
            raise Unsupported("the weights have 2^31 elements or more")
        return first + tensor.layout.offset

    def read(self, name: str) -> Array:
        tensor = self.call.tensors[name]
        terms = tensor.layout.logical_terms
        marks = TYPE * VIEW_TYPES.index(tensor.type) + (OF_R if name == f"r{self.layer}" else 0)
        places = np.full(1, marks + self.first_place(name), np.int64)
        for distances in np.ix_(*(term.stride * np.arange(term.extent) for term in terms)):
            places = places + distances
        return places

    def widened(self, weights: Array) -> Array:
        return marked(weights, WIDENED)

    def planes(self, weights: Array, format: Format) -> Planes:
        """The kernels find the true scale in `weight_scales`."""
        if not format.is_split:
            return Planes(weights[None], 1.0)
        return Planes(np.stack([marked(weights, SPLIT), marked(weights, SPLIT | LOW_PLANE)]), 1.0)

    def buffer(self, packed: Array) -> cl.Buffer:
        """`launch` fills it. All values of one buffer have the same type."""
        if not packed.any():
            return self.call.constant(np.zeros(packed.size, np.float32))
        marks = int(packed.max())
        is_split = bool(marks & SPLIT)
        from_type = marks // TYPE
        to_type = "f16" if is_split else "f32" if marks & WIDENED else VIEW_TYPES[from_type]
        table, patterns = as_table(packed, first_pattern=sum(map(len, self.patterns)))
        buffer = self.call.scratch(TYPES[to_type].size * ENTRY_VALUES * len(table))
        fields = sum(map(len, self.tables)), len(table), from_type, VIEW_TYPES.index(to_type), is_split
        self.jobs.append(Job(ceil_div(len(table), self.group), np.array(fields, PACKING), (buffer,)))
        self.tables.append(table)
        self.patterns.append(patterns)
        self.splits |= is_split
        return buffer

    def launch_measuring(self, program: cl.Program) -> None:
        call = self.call
        group = self.group
        names = [f"{kind}{self.layer}" for kind in MATRICES]
        starts = np.array([self.first_place(name) for name in names], np.uint32)
        counts = np.array([call.tensors[name].layout.size for name in names], np.uint32)
        greatests = call.scratch(4 * len(names) * MEASURING_GROUPS)
        shares = np.array([0, MEASURING_GROUPS], np.uint32), np.full(len(names), MEASURING_GROUPS, np.uint32)
        for groups, arguments in (
            (MEASURING_GROUPS, (call.pool, starts, counts, greatests)),
            (1, (greatests, *shares, self.weight_scales)),
        ):
            items = groups * group, len(names)
            call.launch(program, "measure_weights", items, (group, 1), *arguments)

    def launch(self) -> None:
        """Fills all buffers that were asked for."""
        call = self.call
        program = call.device.program(FOLDER / "packing.cl", {})
        if self.splits:
            self.launch_measuring(program)
        constants = call.constant(np.concatenate(self.tables)), call.constant(np.concatenate(self.patterns))
        launch_jobs(call, program, "pack", self.group, self.jobs, call.pool, *constants, self.weight_scales)
