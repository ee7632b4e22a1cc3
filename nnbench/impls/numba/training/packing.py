"""Packs a matrix into panels for the FMA micro-kernels. Training does so in every call.

Why it is fast: it moves whole vectors, transposes in registers, and reads the source along its contiguous axis.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.microkernels import UNROLL
from nnbench.impls.numba.simd.arithmetic import align_down, at_least, at_most, mask_tail, select, splat
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.conversions import BF16_DROPPED_BITS, convert, truncate_to_bf16
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, load_masked, prefetch, reinterpret, store
from nnbench.impls.numba.simd.shuffles import reduce_lanes, transpose
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition
from nnbench.impls.numba.training.matrices import Matrix

COPIED_ROWS = 16  # so many rows of the source are read side by side
LOW_16_BITS = 0xFFFF
Range = tuple[Any, Any]  # a start and a stop


def present_lanes(indices: Pointer) -> Value:
    """Count the places of one vector that are no padding."""
    return reduce_lanes((load(indices, LANES, "s64") >= 0).cast("s64"), operator.add)


def store_in_panel(row: Pointer, width: Operand, column: Value, value: Value) -> None:
    """Two vectors of bf16 are interleaved, as `load_weights` wants them. The first of them must be stored first."""
    if row.element != "bf16":
        store(row + column, value)
        return
    bits = value.bitcast("s32")
    pair = reinterpret(row + align_down(column, 2 * LANES), "s32")

    def first() -> None:
        store(pair, (bits >> BF16_DROPPED_BITS) & LOW_16_BITS)

    def second() -> None:
        store(pair, load(pair, LANES, "s32") | bits)

    def unpaired() -> None:
        store(row + column, truncate_to_bf16(value))

    branch((column & LANES) != 0, second, lambda: branch(column + LANES < width, first, unpaired))


class Source(NamedTuple):
    """A `Matrix` in traced code."""

    data: Pointer
    rows: Pointer
    row_stride: Value
    columns: Pointer
    column_stride: Value

    def pack(
        self, rows: Range, panels: Range, width: Value, target: Pointer, panel_stride: Operand, row_stride: Value
    ) -> None:
        """Pack some rows of some panels. The range of rows begins and ends at multiples of UNROLL."""
        first_row, end_row = rows
        is_copy = self.column_stride == 1
        group = select(is_copy, splat(COPIED_ROWS, 1, "s64"), at_least(end_row - first_row, 1))

        def pack_rows(start: Value) -> None:
            stop = at_most(start + group, end_row)

            def pack_vector(panel: Value, column: Value) -> None:
                def put(row: Value, value: Value) -> None:
                    store_in_panel(
                        target + (panel * panel_stride + (row - first_row) * row_stride), width, column, value
                    )

                arguments = self.columns + (panel * width + column), start, stop, put
                branch(is_copy, partial(self.copy_vector, *arguments), partial(self.transpose_vector, *arguments))

            for_range(*panels, 1, lambda panel: for_range(0, width, LANES, partial(pack_vector, panel)))

        for_range(first_row, end_row, group, pack_rows)

    def copy_vector(self, columns: Pointer, start: Value, stop: Value, put: Callable[[Value, Value], None]) -> None:
        top = self.data + columns[0]
        zeros = partial(splat, 0, LANES)

        def copy(read: Callable[[Pointer], Value], row: Value) -> None:
            index = self.rows[row]
            put(row, branch(index >= 0, lambda: read(top + index * self.row_stride), zeros))

        def copy_whole() -> None:
            def read(source: Pointer) -> Value:
                prefetch(source + COPIED_ROWS * self.row_stride, level=2)
                return load(source, LANES)

            for_range(start, stop, 1, partial(copy, read))

        def copy_some() -> None:
            count = present_lanes(columns)

            def read(source: Pointer) -> Any:
                return branch(count > 0, lambda: load_masked(source, count, LANES), zeros)

            for_range(start, stop, 1, partial(copy, read))

        branch(columns[LANES - 1] >= 0, copy_whole, copy_some)

    def transpose_vector(
        self, columns: Pointer, start: Value, stop: Value, put: Callable[[Value, Value], None]
    ) -> None:
        count = present_lanes(columns)
        lanes = [self.data + at_least(columns[lane], 0) * self.column_stride for lane in range(LANES)]

        def in_registers(row: Value) -> None:
            for part in range(2):
                lane = (row // UNROLL * 2 + part) % LANES
                prefetch(self.data + (columns[LANES + lane] * self.column_stride + self.rows[row]), level=2)
            pieces = [load(lane + self.rows[row], UNROLL, lane.element) for lane in lanes]
            for offset, value in enumerate(transpose(pieces, lambda value: convert(value, "f32"), "f32")):
                put(row + offset, mask_tail(value, count))

        def lane_by_lane(row: Value) -> None:
            values = stack_array("f32", LANES)
            store(values, splat(0, LANES))
            index = self.rows[row]

            def fetch(lane: Value) -> None:
                store(values + lane, load(self.data + (columns[lane] * self.column_stride + index), 1))

            for_range(0, select(index >= 0, count, 0), 1, fetch)
            put(row, load(values, LANES))

        def transpose_rows(row: Value) -> None:
            is_whole = self.rows[row + (UNROLL - 1)] >= 0
            branch(is_whole, lambda: in_registers(row), lambda: for_range(row, row + UNROLL, 1, lane_by_lane))

        for_range(start, stop, UNROLL, transpose_rows)


class PackArgs(NamedTuple):
    source: Pointer  # this and the next four are those of a `Source`
    rows: Pointer
    row_stride: int
    columns: Pointer
    column_stride: int
    used_rows: Pointer
    target: Pointer  # [panel, row, column]
    panels: int
    panel_width: int
    panel_stride: int
    team_size: int


def source_fields(matrix: Matrix) -> tuple[Pointer, Pointer, int, Pointer, int]:
    return matrix.data, matrix.rows.indices, matrix.rows.stride, matrix.columns.indices, matrix.columns.stride


@traced
def pack_share(args: PackArgs, rank: Any) -> None:
    source = Source(args.source, args.rows, args.row_stride, args.columns, args.column_stride)
    rows = 0, align_down(args.used_rows[0] + (UNROLL - 1), UNROLL)
    panels = partition(args.panels, rank, args.team_size)
    source.pack(rows, panels, args.panel_width, args.target, args.panel_stride, row_stride=args.panel_width)


def pack_panels_kernel(args: PackArgs, _: int, rank: int) -> None:
    pack_share(args, rank)


def bind_packing(matrix: Matrix, target: Pointer, panels: int, width: int, depth: int, team_size: int) -> BoundKernel:
    args = PackArgs(*source_fields(matrix), matrix.rows.used_size, target, panels, width, depth * width, team_size)
    return bind(pack_panels_kernel, args)
