"""The weights of one direction of one layer, packed for the kernels."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.kernel import BoundKernel, bind, table
from nnbench.impls.numba.recurrent.buffers import SLOTS, Arena, offset_by, strides_of
from nnbench.impls.numba.recurrent.microkernels import MicroKernel
from nnbench.impls.numba.recurrent.packing import PackArgs, pack_kernel
from nnbench.impls.numba.recurrent.stages import RECURRENT_N, span_of
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import task_count
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.layout import ceil_div, round_up

PEEPHOLE_GATES = "ifo"


class PackedMatrix(NamedTuple):
    microkernel: MicroKernel
    data: Pointer
    first_k: int  # the operand's column that its first row meets
    depth: int
    blocks: range
    whole_bytes: float  # of the weights that it was cut from
    names: tuple[str, ...] = ()


def weight_bytes_of(p: Recurrent) -> int:
    """Of all layers, as they are given."""
    return sum(spec.stored_bytes for spec in p.inputs.values() if spec.role == "fixed")


def padded_width(width: int, microkernel: MicroKernel) -> int:
    """Return the columns that x takes in an operand where h follows it."""
    return round_up(width, max(microkernel.k_step, LANES))


@lru_cache(maxsize=64)
def source_rows(cells: int, gates: str, slots: str) -> Pointer:
    """Return, for each packed column, its row of weights that are [gate, cell]; or -1 if it is padding."""
    span = span_of(slots)
    block = np.arange(ceil_div(cells, span * LANES)).reshape(-1, 1, 1)
    gate = np.array([[gates.find(gate)] for gate in slots])
    vector_in_block = np.array([[slots[:slot].count(gate)] for slot, gate in enumerate(slots)])
    cell = (block * span + vector_in_block) * LANES + np.arange(LANES)
    return table(np.where((cell < cells) & (gate >= 0), gate * cells + cell, -1).ravel())


class Weights:
    """Packs each matrix once. It is empty until the kernels that this appends to `packing_kernels` have run."""

    def __init__(self, problem: Recurrent, given: Arrays, arena: Arena, packing_kernels: list[BoundKernel]) -> None:
        self.problem = problem
        self.given = given
        self.arena = arena
        self.packing_kernels = packing_kernels
        self.matrices: dict[tuple[object, ...], PackedMatrix] = {}

    @classmethod
    def given_to(cls, p: Recurrent, arrays: Arrays, layer: int, direction: int) -> Arrays:
        """Return the `given` of one direction of one layer."""
        return {kind: arrays[name][direction] for kind, name in p.weight_names(0, layer).items() if name in arrays}

    def rows_of(self, name: str, slots: str) -> Pointer:
        p = self.problem
        if name in ("proj", "projb"):
            return source_rows(p.dic, slots[0], slots)
        if isinstance(p, Lstm) and p.part == "gemm":  # its result is the gates in the problem's own order
            return source_rows(len(p.gates) * p.dhc, slots[0], slots)
        return source_rows(p.dhc, PEEPHOLE_GATES if name == "peep" else p.gates + RECURRENT_N, slots)

    def vector(self, name: str, slots: str) -> Pointer:
        """Return a bias, the peepholes or the gains as f32 in whole blocks; or zeros, if the problem has none."""
        rows = self.rows_of(name, slots.ljust(SLOTS)).array
        vector = self.arena.allocate(len(rows))
        if name in self.given:
            np.copyto(vector.array.view(np.float32), self.given[name].ravel()[rows], where=rows >= 0)
        return vector

    def matrix(
        self,
        microkernel: MicroKernel,
        slots: str,
        *names: str,
        blocks: range | None = None,
        k_range: range | None = None,
    ) -> PackedMatrix:
        """Return the named matrices stacked along k, or only some blocks and some k of one."""
        key = (microkernel, slots, names, blocks, k_range)
        if key not in self.matrices:
            self.matrices[key] = self.pack(*key)
        return self.matrices[key]

    def pack(
        self, microkernel: MicroKernel, slots: str, names: tuple[str, ...], blocks: range | None, k_range: range | None
    ) -> PackedMatrix:
        rows = self.rows_of(names[0] if names else "r", slots)
        blocks = blocks or range(len(rows.array) // microkernel.block_columns)
        sources = []  # each matrix as [row, k], and its first k in the stack
        end_k = 0
        whole_bytes = 0.0
        for name in names:
            whole = self.given[name]
            whole_bytes += whole.size * microkernel.weight_bytes
            values = whole.reshape(-1, whole.shape[-1])
            if k_range:
                values = values[:, k_range.start : k_range.stop]
            first_k = padded_width(end_k, microkernel)
            end_k = first_k + values.shape[1]
            sources.append((values, first_k))

        depth = round_up(end_k, microkernel.k_step)
        panels = len(blocks) * microkernel.panels_per_block
        data = self.arena.allocate(
            len(blocks) * microkernel.block_columns * depth * microkernel.limbs, microkernel.weight_type
        )
        tasks = task_count(data.array.nbytes, panels)
        for values, first_k in sources:
            row_stride, k_stride = strides_of(values)
            args = PackArgs(
                source=Pointer(values, self.problem.dt),
                row_stride=row_stride,
                k_stride=k_stride,
                source_rows=offset_by(rows, blocks.start * microkernel.block_columns),
                depth=values.shape[1],
                microkernel=microkernel,
                target=data,
                panels=panels,
                target_depth=depth,
                target_first_k=first_k,
                tasks=tasks,
            )
            self.packing_kernels.append(bind(pack_kernel, args, tasks))
        return PackedMatrix(microkernel, data, k_range.start if k_range else 0, depth, blocks, whole_bytes, names)
