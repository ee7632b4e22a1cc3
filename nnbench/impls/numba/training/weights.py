"""The weights of one direction of one layer, packed by kernels that are quick enough to run in every call."""

from functools import lru_cache

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.kernel import BoundKernel
from nnbench.impls.numba.recurrent.buffers import SLOTS, Arena
from nnbench.impls.numba.recurrent.microkernels import GOOD_ROWS, UNROLL, MicroKernel, vector_microkernel
from nnbench.impls.numba.recurrent.weights import PackedMatrix, Weights, source_rows
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.training.matrices import Axis, Matrix, axis_of, vector_matrix, weight_matrix
from nnbench.impls.numba.training.packing import bind_packing
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.layout import ceil_div, round_up


def training_microkernel(type: str, rows: int, slots: int = SLOTS) -> MicroKernel:
    """Few rows wait for their weights, which so keep their type. For more, packing widens them once and for all."""
    if vector_microkernel(type, rows, slots).unit == "dot":
        return vector_microkernel(type, rows, slots)
    return vector_microkernel("f32", rows, slots)._replace(weight_type=type if rows <= GOOD_ROWS else "f32")


@lru_cache(maxsize=64)
def gate_axis(cells: int, gates: str, slots: str) -> Axis:
    """Return the axis that takes weights of [gate, cell] in blocks of these slots."""
    return axis_of(source_rows(cells, gates, slots).array)


class Packer:
    """Binds the kernels that pack matrices, and collects them."""

    def __init__(self, arena: Arena, team_size: int) -> None:
        self.arena = arena
        self.team_size = team_size
        self.kernels: list[BoundKernel] = []

    def pack(self, matrix: Matrix, microkernel: MicroKernel) -> PackedMatrix:
        """Pack the second factor of a product."""
        depth = round_up(matrix.rows.size, microkernel.k_step)
        width = microkernel.panel_width
        blocks = ceil_div(matrix.columns.size, microkernel.block_columns)
        panels = blocks * microkernel.panels_per_block
        count = panels * width * depth
        data = self.arena.allocate(count, microkernel.weight_type)
        if count:
            self.kernels.append(bind_packing(matrix, data, panels, width, depth, self.team_size, microkernel.unit))
        return PackedMatrix(microkernel, data, 0, depth, range(blocks), count * microkernel.weight_bytes)

    def take_kernels(self, reuse_memory: bool) -> list[BoundKernel]:
        """With `reuse_memory`, the next matrices overwrite these, so that less has to stay in the caches."""
        if reuse_memory:
            self.arena.used = 0
        kernels, self.kernels = self.kernels, []
        return kernels


class ChangingWeights(Weights):
    def __init__(self, problem: Recurrent, given: Arrays, arena: Arena, packer: Packer) -> None:
        super().__init__(problem, given, arena, [])
        self.packer = packer
        self.vectors: dict[tuple[str, str], Pointer] = {}

    def vector(self, name: str, slots: str) -> Pointer:
        if (name, slots) not in self.vectors:
            columns = axis_of(self.rows_of(name, slots.ljust(SLOTS)).array)
            vector = self.vectors[name, slots] = self.arena.allocate(UNROLL * columns.size)
            if name in self.given:
                matrix = vector_matrix(self.given[name], columns)
                self.packer.kernels.append(bind_packing(matrix, vector, 1, columns.size, UNROLL, self.packer.team_size))
        return self.vectors[name, slots]

    def pack(
        self, microkernel: MicroKernel, slots: str, names: tuple[str, ...], blocks: range | None, k_range: range | None
    ) -> PackedMatrix:
        (name,) = names
        matrix = weight_matrix(self.given[name], axis_of(self.rows_of(name, slots).array)).transposed
        return self.pack_part(matrix, microkernel, blocks, k_range)

    def backward_matrix(
        self, microkernel: MicroKernel, name: str, rows: Axis, blocks: range | None, k_range: range | None
    ) -> PackedMatrix:
        """Return the matrix that takes the gradient of a product with these weights to that of its input."""
        key = (microkernel, name, rows.indices.location, blocks, k_range)
        if key not in self.matrices:
            self.matrices[key] = self.pack_part(weight_matrix(self.given[name], rows), microkernel, blocks, k_range)
        return self.matrices[key]

    def pack_part(
        self, whole: Matrix, microkernel: MicroKernel, blocks: range | None, k_range: range | None
    ) -> PackedMatrix:
        block_columns = microkernel.block_columns
        blocks = blocks or range(ceil_div(whole.columns.size, block_columns))
        k_range = range(whole.rows.size) if k_range is None else k_range
        columns = whole.columns.part(range(blocks.start * block_columns, blocks.stop * block_columns))
        packed = self.packer.pack(Matrix(whole.data, whole.rows.part(k_range), columns), microkernel)
        whole_bytes = whole.rows.size * whole.columns.size * microkernel.weight_bytes
        return packed._replace(first_k=k_range.start, blocks=blocks, whole_bytes=whole_bytes)
