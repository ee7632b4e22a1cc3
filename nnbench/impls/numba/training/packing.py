"""Packs a matrix into panels for the micro-kernels of the units fma and dot. Training does so in every call.

Why it is fast: it moves whole vectors, transposes in registers, and reads the source along its contiguous axis.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.microkernels import K_STEPS
from nnbench.impls.numba.simd.arithmetic import align_down, at_least, at_most, mask_tail, select, splat
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.conversions import BF16_DROPPED_BITS, convert, convert_computed, truncate_to_bf16
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, load_masked, prefetch, reinterpret, store
from nnbench.impls.numba.simd.shuffles import concatenate, reduce_lanes, transpose
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition
from nnbench.impls.numba.training.matrices import Matrix

GROUP = min(8, LANES)  # the rows that are moved together
TRANSPOSED = 4  # the rows in one segment of a register
PREFETCHED_ROWS = 2 * GROUP
LOW_16_BITS = 0xFFFF
Bounds = tuple[Any, Any]  # a start and a stop
Put = Callable[[Value, list[Value]], None]  # stores one vector of each of some rows, from the given row on


def present_lanes(indices: Pointer) -> Value:
    """Count the places of one vector that are no padding."""
    return reduce_lanes((load(indices, LANES, "s64") >= 0).cast("s64"), operator.add)


def store_in_rows(panel: Pointer, row_stride: Any, row: Value, column: Value, values: list[Value]) -> None:
    for offset, value in enumerate(values):
        store(panel + ((row + offset) * row_stride + column), convert_computed(value, panel.element))


def store_for_dot(panel: Pointer, width: Any, row: Value, column: Value, values: list[Value]) -> None:
    """Two rows of bf16 are interleaved. A lone row is one of a pair, whose first must be stored first."""
    pairs = reinterpret(panel + (align_down(row, 2) * width + 2 * column), "s32")
    if len(values) == 1:
        bits = convert_computed(values[0], "bf16").cast("s32") & LOW_16_BITS
        store(pairs, select(row % 2 == 0, bits, load(pairs, LANES, "s32") | bits << BF16_DROPPED_BITS))
        return
    interleaved = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
    for pair in range(len(values) // 2):
        both = convert_computed(concatenate(values[2 * pair : 2 * pair + 2]), "bf16")
        store(pairs + width * pair, both.shuffle(interleaved).bitcast("s32"))


def store_for_fma(panel: Pointer, width: Any, row: Value, column: Value, values: list[Value]) -> None:
    """Two vectors of bf16 are interleaved, as `load_weights` wants them. The first of them must be stored first."""
    if panel.element != "bf16":
        store_in_rows(panel, width, row, column, values)
        return
    rows = [panel + (row + offset) * width for offset in range(len(values))]

    def store_each(make: Callable[[Pointer, Value], Value], element: str, offset: Value) -> None:
        for row, value in zip(rows, values, strict=True):
            target = reinterpret(row + offset, element)
            store(target, make(target, value))

    first = partial(store_each, lambda _, value: value.bitcast("s32") >> BF16_DROPPED_BITS & LOW_16_BITS, "s32", column)
    second = partial(
        store_each, lambda pair, value: load(pair, LANES, "s32") | value.bitcast("s32"), "s32", column - LANES
    )
    unpaired = partial(store_each, lambda _, value: truncate_to_bf16(value), "bf16", column)
    branch((column & LANES) != 0, second, lambda: branch(column + LANES < width, first, unpaired))


class TracedMatrix(NamedTuple):
    """A `Matrix` in traced code."""

    data: Pointer
    rows: Pointer
    row_stride: Any
    columns: Pointer
    column_stride: Any

    def pack(
        self,
        rows: Bounds,
        panels: Bounds,
        width: Any,
        target: Pointer,
        panel_stride: Operand,
        row_stride: Any,
        store_vectors: Callable[[Pointer, Any, Value, Value, list[Value]], None],
    ) -> None:
        """Pack some rows of some panels. The first row is a multiple of GROUP."""
        first_row, end_row = rows

        def put(panel: Value, column: Value, row: Value, values: list[Value]) -> None:
            store_vectors(target + panel * panel_stride, row_stride, row - first_row, column, values)

        def for_each_vector(body: Callable[[Pointer, Put], None]) -> None:
            def visit(panel: Value, column: Value) -> None:
                body(self.columns + (panel * width + column), partial(put, panel, column))

            for_range(*panels, 1, lambda panel: for_range(0, width, LANES, partial(visit, panel)))

        def copy() -> None:
            for_range(first_row, end_row, GROUP, lambda row: for_each_vector(self.copier(row, end_row)))

        branch(self.column_stride == 1, copy, lambda: for_each_vector(partial(self.transpose, rows)))

    def is_whole(self, row: Value, end_row: Value) -> Value:
        is_whole: Value = (row + GROUP <= end_row) & (self.rows[row + (GROUP - 1)] >= 0)
        return is_whole

    def copier(self, row: Value, end_row: Value) -> Callable[[Pointer, Put], None]:
        """Return what copies a vector from each of a group of rows."""
        starts = [self.data + self.rows[row + offset] * self.row_stride for offset in range(GROUP)]
        is_whole = self.is_whole(row, end_row)
        ahead = (self.rows[row + PREFETCHED_ROWS] - self.rows[row]) * self.row_stride

        def copy(columns: Pointer, put: Put) -> None:
            column = columns[0]

            def whole_vectors() -> None:
                # Every other vector of a cache line prefetches every other row.
                for start in starts[::2]:
                    prefetch(start + (column + ahead + (column // LANES & 1) * self.row_stride), level=2)
                put(row, [load(start + column, LANES) for start in starts])

            def one_row(index: Value) -> None:
                count = select(self.rows[index] >= 0, present_lanes(columns), 0)
                source = self.data + (self.rows[index] * self.row_stride + column)
                put(index, [branch(count > 0, lambda: load_masked(source, count, LANES), lambda: splat(0, LANES))])

            row_by_row = partial(for_range, row, at_most(row + GROUP, end_row), 1, one_row)
            branch(is_whole & (columns[LANES - 1] >= 0), whole_vectors, row_by_row)

        return copy

    def transpose(self, rows: Bounds, columns: Pointer, put: Put) -> None:
        """Make one vector of each row."""
        first_row, end_row = rows
        count = present_lanes(columns)
        lanes = [self.data + at_least(columns[lane], 0) * self.column_stride for lane in range(LANES)]

        def in_registers(row: Value) -> None:
            index = self.rows[row]
            # Every other group of a cache line prefetches half of the next vector's lanes.
            next_columns = columns + (LANES + (row // GROUP & 1) * (LANES // 2))
            for lane in range(LANES // 2):
                prefetch(self.data + (next_columns[lane] * self.column_stride + index), level=2)
            vectors = []
            for offset in range(0, GROUP, TRANSPOSED):
                pieces = [load(lane + (index + offset), TRANSPOSED, lane.element) for lane in lanes]
                vectors += transpose(pieces, lambda value: convert(value, "f32"), "f32")
            put(row, [mask_tail(vector, count) for vector in vectors])

        def lane_by_lane(row: Value) -> None:
            values = stack_array("f32", LANES)
            store(values, splat(0, LANES))
            index = self.rows[row]

            def fetch(lane: Value) -> None:
                store(values + lane, load(self.data + (columns[lane] * self.column_stride + index), 1))

            for_range(0, select(index >= 0, count, 0), 1, fetch)
            put(row, [load(values, LANES)])

        def transpose_group(row: Value) -> None:
            row_by_row = partial(for_range, row, at_most(row + GROUP, end_row), 1, lane_by_lane)
            branch(self.is_whole(row, end_row), partial(in_registers, row), row_by_row)

        for_range(first_row, end_row, GROUP, transpose_group)


class PanelArgs(NamedTuple):
    source: Pointer  # this and the next four are those of a `TracedMatrix`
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
    unit: Constant[str]


def source_fields(matrix: Matrix) -> tuple[Pointer, Pointer, int, Pointer, int]:
    return matrix.data, matrix.rows.indices, matrix.rows.stride, matrix.columns.indices, matrix.columns.stride


def source_of(args: Any) -> TracedMatrix:
    """`args` begins with what `source_fields` gives."""
    return TracedMatrix(args.source, args.rows, args.row_stride, args.columns, args.column_stride)


@traced
def pack_share(args: PanelArgs, rank: Any) -> None:
    source = source_of(args)
    k_step = K_STEPS[args.unit]
    rows = 0, align_down(args.used_rows[0] + (k_step - 1), k_step)
    panels = partition(args.panels, rank, args.team_size)
    store_vectors = store_for_dot if args.unit == "dot" else store_for_fma
    source.pack(rows, panels, args.panel_width, args.target, args.panel_stride, args.panel_width, store_vectors)


def pack_panels_kernel(args: PanelArgs, _: int, rank: int) -> None:
    pack_share(args, rank)


def bind_packing(
    matrix: Matrix, target: Pointer, panels: int, width: int, depth: int, team_size: int, unit: str = "fma"
) -> BoundKernel:
    source = *source_fields(matrix), matrix.rows.used_size
    return bind(pack_panels_kernel, PanelArgs(*source, target, panels, width, depth * width, team_size, unit))
