"""The phases that follow the backward scans of one direction, and turn its sections into gradients of the inputs."""

from functools import partial

import numpy as np

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.kernel import BoundKernel, table
from nnbench.impls.numba.recurrent.binder import Binder, RowRange
from nnbench.impls.numba.recurrent.buffers import BLOCK, SLOTS, ZEROS, Arena, Buffer, Workspace
from nnbench.impls.numba.recurrent.scan import calls
from nnbench.impls.numba.recurrent.team import Phase
from nnbench.impls.numba.recurrent.weights import PackedMatrix
from nnbench.impls.numba.simd.host import F32_BYTES
from nnbench.impls.numba.training.forward import RecordingScan
from nnbench.impls.numba.training.matrices import Matrix, buffer_matrix, plain_axis, vector_matrix, weight_matrix
from nnbench.impls.numba.training.products import bind_products, product_microkernel
from nnbench.impls.numba.training.results import bind_column_sums
from nnbench.impls.numba.training.sections import sections_of, summed_sections
from nnbench.impls.numba.training.tape import LiveRows
from nnbench.impls.numba.training.weights import ChangingWeights, Packer
from nnbench.tensors.arrays import Array, Arrays


class Gradients:
    """`tensors` holds the gradients, under the names of the forward pass's tensors. All threads form one team."""

    def __init__(
        self, problem: Recurrent, tensors: Arrays, live_rows: LiveRows, workspace: Workspace, threads: int, adds: bool
    ) -> None:
        self.problem = problem
        self.tensors = tensors
        self.live_rows, self.slabs = live_rows
        self.workspace = workspace
        self.threads = threads
        self.adds = adds
        self.microkernel = product_microkernel(problem.dt)
        self.sections = sections_of(problem)
        # With room for all that one direction packs, which is free until it is used.
        widths = problem.widest_input + problem.sic + (SLOTS + 1) * problem.dhc + SLOTS * BLOCK
        packed_bytes = (self.live_rows.size + self.microkernel.k_step) * widths * F32_BYTES
        self.packer = Packer(Arena(packed_bytes), threads)
        self.subtotals: dict[tuple[str, int], Array] = {}

    def phases(
        self, scans: list[RecordingScan], weights: ChangingWeights, views: Arrays, buffers: dict[str, Buffer]
    ) -> list[Phase]:
        p = self.problem
        layer = scans[0].binder.layer
        direction = scans[0].binder.direction
        matrices = {
            name: buffer_matrix(buffer, self.live_rows, self.sections[name].axis.size)
            for name, buffer in buffers.items()
        }
        phases = Phases()
        w = weights.backward_matrix(self.microkernel, "w", self.sections["d_gates"].axis, None, None)
        shares_x = layer == 0 or p.stack == "concat"
        term = (direction, p.directions) if shares_x else (0, 1)
        self.add_sequence(phases, scans, "src", views["src"], matrices["d_gates"], w, *term)
        if "attention" in views:
            terms = matrices["attention_terms"]
            ones = self.packer.pack(Matrix(table([1], "f32"), terms.columns.by(0), plain_axis(1)), self.microkernel)
            term = (p.l - 1 - layer) * p.directions + direction, p.l * p.directions
            self.add_sequence(phases, scans, "attention", views["attention"], terms, ones, *term)

        results = {kind: self.tensors[name][direction] for kind, name in p.weight_names(0, layer).items()}
        for name, section in self.sections.items():
            products = [
                (scans[0].tape.buffers[x], weight_matrix(results[w], section.axis)) for w, x in section.products
            ]
            phases.products += self.weight_gradients(matrices[name], products) if products else []
        for name, section in summed_sections(p):
            if section.vector in results:
                result = vector_matrix(results[section.vector], section.axis)
                phases.products.append(bind_column_sums(result, matrices[name], self.adds, self.threads))
        phases.loads += self.packer.take_kernels(reuse_memory=True)
        return [Phase(calls(kernels)) for kernels in (phases.loads, phases.products, phases.stores)]

    def weight_gradients(self, gradients: Matrix, products: list[tuple[Buffer, Matrix]]) -> list[BoundKernel]:
        """Each product has the input of some weights, and their gradient, whose contiguous axis makes its columns.

        A thread has the same sums in each slab, so it need not wait between them. A gradient of 16 bits takes all rows
        at once, so that it is rounded only once.
        """
        is_f32 = all(result.data.element == "f32" for _, result in products)
        kernels = []
        for number, rows in enumerate(self.slabs if is_f32 else [self.live_rows]):
            slab = gradients._replace(rows=rows.by(gradients.rows.stride))
            kernels += self.slab_products(slab, products, adds=self.adds or number > 0)
        return kernels

    def slab_products(self, gradients: Matrix, products: list[tuple[Buffer, Matrix]], adds: bool) -> list[BoundKernel]:
        pack = partial(self.packer.pack, microkernel=self.microkernel)
        multiply = partial(bind_products, adds=adds, workspace=self.workspace, team_size=self.threads)
        pairs = [(buffer_matrix(x, gradients.rows, result.columns.size), result) for x, result in products]
        if all(result.columns.stride == 1 for _, result in pairs):
            return [multiply(gradients.transposed, [(pack(x), result) for x, result in pairs])]
        packed = pack(gradients)
        return [multiply(x.transposed, [(packed, result.transposed)]) for x, result in pairs]

    def add_sequence(
        self,
        phases: "Phases",
        scans: list[RecordingScan],
        name: str,
        tensor: Array,
        first: Matrix,
        second: PackedMatrix,
        term: int,
        terms: int,
    ) -> None:
        """The gradient of a sequence is a sum of `terms` products, and this adds one. The subtotals stay in f32."""
        width = tensor.shape[-1]
        tape = scans[0].tape
        buffer = self.workspace.row_major(("gradient", name), tape.rows, width)
        result = buffer_matrix(buffer, self.live_rows, width)
        phases.products.append(bind_products(first, [(second, result)], term > 0, self.workspace, self.threads))
        is_last = term == terms - 1
        subtotal = (
            tensor if terms == 1 else self.subtotals.setdefault((name, width), np.empty(tensor.shape, np.float32))
        )
        for scan in scans:
            binder = self.binder_for_all_threads(scan.binder)
            rows = RowRange(scan.batch.first_row, begin=scan.batch.always_zero, end=scan.batch.active_rows)
            part = tape.part(buffer, scan.part)
            if term > 0:
                phases.loads.append(binder.gather(subtotal, part, rows, scan.reverse))
            phases.stores.append(binder.scatter(tensor if is_last else subtotal, part, rows, scan.reverse))
            if is_last and scan.rows_may_end_early:
                phases.stores.append(binder.scatter(tensor, ZEROS, scan.ended_rows))

    def binder_for_all_threads(self, binder: Binder) -> Binder:
        decomposition = binder.decomposition._replace(team_size=self.threads)
        return Binder(self.problem, binder.layer, binder.direction, binder.weights, binder.microbatch, decomposition)


class Phases:
    def __init__(self) -> None:
        self.loads: list[BoundKernel] = []
        self.products: list[BoundKernel] = []
        self.stores: list[BoundKernel] = []
