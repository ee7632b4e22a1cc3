"""What int8 adds to the scans of floats: codes before each GEMM, and the range of x before the first step."""

import numpy as np

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.impls.numba.int8.operands import (
    OWN_RANGE,
    SHARED_RANGE,
    STATIC,
    CodesArgs,
    quantised_gemm_kernel,
    row_elements,
)
from nnbench.impls.numba.int8.ranges import SHARE_FLOATS, RangeArgs, range_kernel
from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.binder import Binder, Placed, SumsTarget
from nnbench.impls.numba.recurrent.buffers import Buffer, Workspace, strides_of
from nnbench.impls.numba.recurrent.cell import CellArgs
from nnbench.impls.numba.recurrent.coding import static_coding
from nnbench.impls.numba.recurrent.gemm import MAX_ROWS
from nnbench.impls.numba.recurrent.gru_scan import GruScan
from nnbench.impls.numba.recurrent.int8_microkernels import UNITS
from nnbench.impls.numba.recurrent.lstm_scan import LstmScan
from nnbench.impls.numba.recurrent.scan import Scan
from nnbench.impls.numba.recurrent.stages import Stage
from nnbench.impls.numba.recurrent.weights import PackedMatrix
from nnbench.impls.numba.simd.host import PAGE
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import ceil_div


class Int8Binder(Binder):
    problem: Quantisable

    def __init__(self, plain: Binder, workspace: Workspace) -> None:
        super().__init__(
            plain.problem, plain.layer, plain.direction, plain.weights, plain.microbatch, plain.decomposition
        )
        self.workspace = workspace
        self.x_shares = workspace.shared("range of x", self.team_size * SHARE_FLOATS, "f32")
        if self.problem.quant == "static":
            given = self.weights.given
            self.coding = static_coding(given["data_scale"].item(), given["data_shift"].item(), self.problem.codes)

    def gemm(
        self, operand: Placed, rows: Pointer, matrix: PackedMatrix, result: SumsTarget, splits: int = 1
    ) -> BoundKernel:
        unit = matrix.microkernel.unit
        is_of_x = matrix.names == ("w",)
        most_rows = self.microbatch.rows * (self.decomposition.band_steps if is_of_x else 1)
        width = row_elements(unit, matrix.depth)
        spare_rows = ceil_div(PAGE, width)  # so that no core's prefetcher takes lines that another one writes
        code_type = UNITS[unit].code_type
        codes = self.workspace.row_major((unit, is_of_x), most_rows + spare_rows, width, code_type, self.team_size)
        gemm = super().gemm(Placed(codes, self.microbatch.always_zero), rows, matrix, result, splits)
        gemm_function, gemm_args = gemm.addresses
        args = CodesArgs(
            unit=unit,
            operand=operand.buffer.data,
            operand_stride=operand.buffer.row_stride,
            operand_rank_stride=operand.buffer.rank_stride,
            first_row=operand.first_row,
            rows=rows,
            depth=matrix.depth,
            codes=codes.data,
            codes_stride=codes.row_stride,
            codes_rank_stride=codes.rank_stride,
            origin=STATIC if self.coding else SHARED_RANGE if is_of_x else OWN_RANGE,
            coding=self.coding or self.x_shares,
            levels=int(self.problem.levels),
            least_step=self.problem.least_step,
            gemm_function=gemm_function,
            gemm_args=gemm_args,
            splits=splits,
            team_size=self.team_size,
        )
        return bind(quantised_gemm_kernel, args).keeping(gemm)

    def patch_buffer(self, matrix: PackedMatrix) -> Placed:
        """The dynamic scheme keeps the batch whole, which may be too much for the stack."""
        batch = self.microbatch
        if batch.rows <= MAX_ROWS:
            return super().patch_buffer(matrix)
        return Placed(self.workspace.blocked("sums", batch.rows, len(matrix.blocks)), batch.always_zero)

    def cell_args(self, stage: Stage, wx: Buffer, state: Buffer, gates: Buffer, output: Placed) -> CellArgs:
        args = super().cell_args(stage, wx, state, gates, output)
        if self.coding and self.problem.driver == "gru":
            return args._replace(rounds_state=True, coding=self.coding)
        return args

    def measure_range(self, x: Array) -> BoundKernel:
        batch = self.microbatch
        time_stride, row_stride, channel_stride = strides_of(x)
        args = RangeArgs(
            tensor=Pointer(x, "f32"),
            time_stride=time_stride,
            row_stride=row_stride,
            channel_stride=channel_stride,
            rows=batch.rows,
            width=x.shape[-1],
            order=batch.order,
            lens=batch.lens,
            shares=self.x_shares,
            team_size=self.team_size,
        )
        return bind(range_kernel, args)


class Int8Scan(Scan):
    binder: Int8Binder

    def __init__(self, binder: Binder, views: Arrays, workspace: Workspace) -> None:
        super().__init__(Int8Binder(binder, workspace), views, workspace)

    def load_state(self) -> list[BoundKernel]:
        kernels = super().load_state()
        if self.binder.problem.quant == "dynamic":
            kernels.append(self.binder.measure_range(self.views["src"]))
        if self.batch.is_delayed:
            # A row may begin at any step, and nothing writes its h before. So each step's place starts with h0.
            h0 = self.views.get("h0", np.zeros((1, self.problem.sic), np.float32))
            each_step = self.all_rows._replace(first_row=self.batch.first_row)
            kernels.append(self.binder.gather(h0[np.newaxis], self.h, each_step))
        return kernels


class Int8LstmScan(Int8Scan, LstmScan):
    pass


class Int8GruScan(Int8Scan, GruScan):
    pass


SCANS: dict[str, type[Scan]] = {"lstm": Int8LstmScan, "gru": Int8GruScan}
