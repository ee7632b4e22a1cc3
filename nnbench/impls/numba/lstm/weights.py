"""The weights of one direction of one layer, packed for the kernels."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.kernel import BoundKernel, bind, table
from nnbench.impls.numba.lstm.buffers import BLOCK, GATE_ORDER, GATES, allocate, offset_by, strides_of
from nnbench.impls.numba.lstm.microkernels import MicroKernel
from nnbench.impls.numba.lstm.packing import PackArgs, pack_kernel
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import task_count
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import round_up


class PackedMatrix(NamedTuple):
    microkernel: MicroKernel
    data: Pointer
    first_k: int  # the operand's column that its first row meets
    depth: int
    blocks: range
    whole_bytes: int  # of the weights that it was cut from


def padded_width(width: int, microkernel: MicroKernel) -> int:
    """Return the columns that x takes in an operand where h follows it."""
    return round_up(width, max(microkernel.k_step, LANES))


class ColumnOrder(NamedTuple):
    """How the rows of the problem's weights become the columns of whole blocks."""

    columns: Array  # for each row, its column
    source_rows: Pointer  # for each column, its row, or -1 if it is padding
    blocks: int


def column_order(columns: Array) -> ColumnOrder:
    blocks = int(columns.max()) // BLOCK + 1
    source_rows = np.full(blocks * BLOCK, -1)
    source_rows[columns] = np.arange(len(columns))
    return ColumnOrder(columns, table(source_rows), blocks)


@lru_cache(maxsize=64)
def gate_order(cells: int, gates: str) -> ColumnOrder:
    """Rows that are [gate, cell], with the gates in that order, go to blocks of all gates for one vector of cells."""
    block, lane = np.divmod(np.arange(cells), LANES)
    return column_order(np.concatenate([block * BLOCK + GATE_ORDER.index(gate) * LANES + lane for gate in gates]))


@lru_cache(maxsize=64)
def plain_order(count: int) -> ColumnOrder:
    return column_order(np.arange(count))


class Weights:
    """Packs each matrix once. It is empty until the kernels that this appends to `packing_kernels` have run."""

    def __init__(self, problem: Lstm, given: Arrays, packing_kernels: list[BoundKernel]) -> None:
        self.problem = problem
        self.given = given
        self.packing_kernels = packing_kernels
        self.matrices: dict[tuple[object, ...], PackedMatrix] = {}

    def order_of(self, name: str) -> ColumnOrder:
        p = self.problem
        if name in ("proj", "projb"):
            return plain_order(p.dic)
        if p.part == "gemm":  # its result is the gates in the problem's own order
            return plain_order(GATES * p.dhc)
        return gate_order(p.dhc, "ifo" if name == "peep" else p.gates)

    def vector(self, name: str) -> Pointer:
        """Return a bias, the peepholes or the gains as f32; or zeros, if the problem has none."""
        order = self.order_of(name)
        vector = allocate(order.blocks * BLOCK)
        if name in self.given:
            vector.array.view(np.float32)[order.columns] = self.given[name].ravel()
        return vector

    def matrix(
        self, microkernel: MicroKernel, *names: str, blocks: range | None = None, k_range: range | None = None
    ) -> PackedMatrix:
        """Return the named matrices stacked along k, or only some blocks and some k of one."""
        key = (microkernel, names, blocks, k_range)
        if key not in self.matrices:
            self.matrices[key] = self.pack(*key)
        return self.matrices[key]

    def pack(
        self, microkernel: MicroKernel, names: tuple[str, ...], blocks: range | None, k_range: range | None
    ) -> PackedMatrix:
        order = self.order_of(names[0] if names else "r")
        blocks = blocks or range(order.blocks)
        sources = []  # each matrix as [row, k], and its first k in the stack
        end_k = 0
        whole_bytes = 0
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
        panels = len(blocks) * BLOCK // microkernel.panel_width
        data = allocate(len(blocks) * BLOCK * depth * microkernel.limbs, microkernel.weight_type)
        tasks = task_count(data.array.nbytes, panels)
        for values, first_k in sources:
            row_stride, k_stride = strides_of(values)
            args = PackArgs(
                source=Pointer(values, self.problem.dt),
                row_stride=row_stride,
                k_stride=k_stride,
                source_rows=offset_by(order.source_rows, blocks.start * BLOCK),
                depth=values.shape[1],
                operand_type=microkernel.operand_type,
                target=data,
                panel_width=microkernel.panel_width,
                panels=panels,
                target_depth=depth,
                target_first_k=first_k,
                tasks=tasks,
            )
            self.packing_kernels.append(bind(pack_kernel, args, tasks))
        return PackedMatrix(microkernel, data, k_range.start if k_range else 0, depth, blocks, whole_bytes)
