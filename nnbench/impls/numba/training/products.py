"""The products over all steps at once, which give the gradients of the weights and of x; and the sums for a bias.

    for each strip of this thread's rows:
        copy or transpose the strip of the first factor
        for each group of this thread's panels:
            for each tile of rows, for each panel of the group:  micro-kernel, and store its sums

Why it is fast: the strip and the group stay in L2, and a tile of the strip in L1. The sums go from the micro-kernel
straight to their tensor, whose lines are prefetched meanwhile. A sum has one thread and one order, so results repeat.
"""

from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import BoundKernel, bind
from nnbench.impls.numba.recurrent.buffers import BLOCK, SLOTS, Workspace
from nnbench.impls.numba.recurrent.microkernels import GOOD_ROWS, UNROLL, Tile, vector_microkernel
from nnbench.impls.numba.recurrent.weights import PackedMatrix
from nnbench.impls.numba.simd.arithmetic import align_down, at_most, select, splat
from nnbench.impls.numba.simd.control import branch, for_range, switch
from nnbench.impls.numba.simd.host import CACHE_LINE, L2_BYTES, LANES
from nnbench.impls.numba.simd.memory import load, load_partial, prefetch, reinterpret, store, store_masked
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition
from nnbench.impls.numba.training.matrices import Matrix
from nnbench.impls.numba.training.packing import Source, present_lanes, source_fields
from nnbench.tensors.layout import ceil_div, round_up

MICROKERNEL = vector_microkernel("f32", GOOD_ROWS, SLOTS)
WIDTH = MICROKERNEL.panel_width
TILE_ROWS = MICROKERNEL.max_rows
ROW_GRANULE = 2 * TILE_ROWS  # whole tiles, and whole groups of UNROLL rows for the packing
STRIP_BYTES = L2_BYTES // 3
MIN_STRIP_ROWS = 2 * ROW_GRANULE  # each strip reads all of the second factor
MAX_STRIP_ROWS = 8 * ROW_GRANULE
GROUP_BYTES = L2_BYTES // 4
F32_BYTES = 4
RESULT_TYPES = ("f32", "bf16", "f16")  # chosen at run time, so that the micro-kernels are compiled once
SUMMED_VECTORS = 128  # the totals of a column sum that stay in L1


class Result(NamedTuple):
    """A `Matrix` with contiguous columns that gets sums, in traced code."""

    data: Pointer
    type: Value  # an index into RESULT_TYPES
    rows: Pointer
    row_stride: Value
    columns: Pointer
    adds: Value

    def store(self, sums: Pointer, first_row: Operand, rows: Operand, first_column: Operand, width: Operand) -> None:
        """The rows of `sums` lie BLOCK apart."""

        def store_vectors(type: str, offset: Value) -> None:
            columns = self.columns + (first_column + offset)
            top = reinterpret(self.data, type) + columns[0]

            def store_vector(count: Value | None, row: Value) -> None:
                index = self.rows[first_row + row]
                target = top + index * self.row_stride
                branch(index >= 0, lambda: self.update(target, load(sums + (row * BLOCK + offset), LANES), count))

            def store_some() -> None:
                count = present_lanes(columns)
                for_range(0, select(count > 0, rows, 0), 1, partial(store_vector, count))

            branch(columns[LANES - 1] >= 0, lambda: for_range(0, rows, 1, partial(store_vector, None)), store_some)

        switch(self.type, [partial(for_range, 0, width, LANES, partial(store_vectors, type)) for type in RESULT_TYPES])

    def update(self, target: Pointer, value: Value, count: Value | None) -> None:
        """A `count` of None stands for a whole vector."""
        if count is None:
            store(target, branch(self.adds != 0, lambda: value + load(target, LANES), lambda: value))
        else:
            total = branch(self.adds != 0, lambda: value + load_partial(target, count, LANES), lambda: value)
            store_masked(target, total, count)

    def prefetch(self, first_row: Value, rows: Value, first_column: Value) -> None:
        itemsize = select(self.type == 0, splat(F32_BYTES, 1, "s64"), 2)
        top = self.data + self.columns[first_column] * itemsize

        def prefetch_row(row: Value) -> None:
            start = top + self.rows[first_row + row] * self.row_stride * itemsize
            for offset in range(0, WIDTH * F32_BYTES, CACHE_LINE):
                prefetch(start + offset)

        for_range(0, rows, 1, prefetch_row)


def result_fields(matrix: Matrix, adds: bool) -> tuple[Pointer, int, Pointer, int, Pointer, int]:
    assert matrix.columns.stride == 1
    data = matrix.data
    untyped = Pointer(data.code, "u8", data.location)
    return (
        untyped,
        RESULT_TYPES.index(data.element),
        matrix.rows.indices,
        matrix.rows.stride,
        matrix.columns.indices,
        adds,
    )


def result_of(args: Any) -> Result:
    return Result(args.result, args.type, args.result_rows, args.result_stride, args.result_columns, args.adds)


class ProductArgs(NamedTuple):
    source: Pointer  # this and the next four are the `Source` of the first factor
    rows: Pointer
    row_stride: int
    columns: Pointer
    column_stride: int
    result: Pointer  # this and the next five are those of a `Result`
    type: int
    result_rows: Pointer
    result_stride: int
    result_columns: Pointer
    adds: int
    used_rows: Pointer
    used_depth: Pointer
    strips: Pointer  # one for each rank
    strip_rows: int
    strip_stride: int
    weights: Pointer  # the second factor
    panels: int
    panel_stride: int
    group_panels: int
    row_parts: int
    column_parts: int


@traced
def multiply_share(args: ProductArgs, rank: Any) -> None:
    source = Source(args.source, args.rows, args.row_stride, args.columns, args.column_stride)
    result = result_of(args)
    depth = align_down(args.used_depth[0] + (UNROLL - 1), UNROLL)
    granules = (args.used_rows[0] + (UNROLL - 1)) // UNROLL
    first_row, end_row = (UNROLL * bound for bound in partition(granules, rank // args.column_parts, args.row_parts))
    first_panel, end_panel = partition(args.panels, rank % args.column_parts, args.column_parts)
    strip = args.strips + rank * args.strip_rows * args.strip_stride
    sums = stack_array("f32", TILE_ROWS * BLOCK)

    def multiply_strip(top: Value) -> None:
        bottom = at_most(top + args.strip_rows, end_row)
        source.pack((top, bottom), (0, 1), align_down(depth + (LANES - 1), LANES), strip, 0, args.strip_stride)
        rows = at_most(bottom, args.used_rows[0]) - top
        tiles = (rows + (TILE_ROWS - 1)) // TILE_ROWS
        # The tiles share the prefetching of the next group.
        has_groups = end_panel - first_panel > args.group_panels
        prefetch_bytes = select(has_groups, splat(UNROLL * WIDTH * F32_BYTES, 1, "s64") // tiles, 0)

        def multiply_tile(index: Value, panel: Value) -> None:
            row = index * TILE_ROWS
            height = at_most(rows - row, TILE_ROWS)
            ahead = panel + args.group_panels
            next_panel = select(ahead < end_panel, ahead, first_panel + (panel - first_panel) % args.group_panels)
            next_weights = reinterpret(args.weights + next_panel * args.panel_stride, "u8")
            result.prefetch(top + row, height, panel * WIDTH)
            tile = Tile(
                MICROKERNEL,
                rows=height,
                operand=strip + row * args.strip_stride,
                operand_stride=args.strip_stride,
                weights=args.weights + panel * args.panel_stride,
                depth=depth,
                sums=sums,
                prefetch_from=next_weights + index * prefetch_bytes * (depth // UNROLL),
                prefetch_bytes=prefetch_bytes,
            )
            tile.multiply()
            result.store(sums, top + row, height, panel * WIDTH, WIDTH)

        def multiply_group(first: Value) -> None:
            end = at_most(first + args.group_panels, end_panel)
            for_range(0, tiles, 1, lambda index: for_range(first, end, 1, partial(multiply_tile, index)))

        for_range(first_panel, end_panel, args.group_panels, multiply_group)

    for_range(first_row, select(first_panel < end_panel, end_row, 0), args.strip_rows, multiply_strip)


def product_kernel(args: ProductArgs, _: int, rank: int) -> None:
    multiply_share(args, rank)


def thread_grid(rows: int, panels: int, team_size: int) -> tuple[int, int]:
    """Return the parts of the rows and of the panels. Each thread reads its share of both factors, at a cost."""

    def cost(grid: tuple[int, int]) -> int:
        own_rows = round_up(ceil_div(rows, grid[0]), UNROLL)
        own_columns = ceil_div(panels, grid[1]) * WIDTH
        return (own_rows + TILE_ROWS) * (own_columns + WIDTH)

    return min(((parts, team_size // parts) for parts in range(team_size, 0, -1) if team_size % parts == 0), key=cost)


def bind_product(
    result: Matrix, first: Matrix, second: PackedMatrix, adds: bool, workspace: Workspace, team_size: int
) -> BoundKernel:
    """result = first @ second, or with `adds`, result += first @ second."""
    depth = max(second.depth, UNROLL)
    rows_in_l2 = STRIP_BYTES // (depth * F32_BYTES) // ROW_GRANULE * ROW_GRANULE
    strip_rows = min(max(rows_in_l2, MIN_STRIP_ROWS), MAX_STRIP_ROWS)
    strips = workspace.row_major("strips", team_size * strip_rows, depth)
    panels = ceil_div(result.columns.size, WIDTH)
    args = ProductArgs(
        *source_fields(first),
        *result_fields(result, adds),
        first.rows.used_size,
        first.columns.used_size,
        strips.data,
        strip_rows,
        strips.row_stride,
        second.data,
        panels,
        second.depth * WIDTH,
        max(1, GROUP_BYTES // (depth * WIDTH * F32_BYTES)),
        *thread_grid(first.rows.size, panels, team_size),
    )
    return bind(product_kernel, args)


class ColumnSumArgs(NamedTuple):
    result: Pointer  # this and the next five are those of a `Result`
    type: int
    result_rows: Pointer
    result_stride: int
    result_columns: Pointer
    adds: int
    source: Pointer
    rows: Pointer
    row_stride: int
    used_rows: Pointer
    vectors: int
    team_size: int


@traced
def sum_share(args: ColumnSumArgs, rank: Any) -> None:
    first, end = (LANES * bound for bound in partition(args.vectors, rank, args.team_size))
    totals = stack_array("f32", SUMMED_VECTORS * LANES)

    def sum_columns(column: Value) -> None:
        width = at_most(end - column, SUMMED_VECTORS * LANES)

        def add_row(row: Value) -> None:
            terms = args.source + (args.rows[row] * args.row_stride + column)
            for_range(0, width, LANES, lambda i: store(totals + i, load(totals + i, LANES) + load(terms + i, LANES)))

        for_range(0, width, LANES, lambda i: store(totals + i, splat(0, LANES)))
        for_range(0, args.used_rows[0], 1, add_row)
        result_of(args).store(totals, 0, splat(1, 1, "s64"), column, width)

    for_range(first, end, SUMMED_VECTORS * LANES, sum_columns)


def column_sum_kernel(args: ColumnSumArgs, _: int, rank: int) -> None:
    sum_share(args, rank)


def bind_column_sums(result: Matrix, terms: Matrix, adds: bool, team_size: int) -> BoundKernel:
    """The columns of `terms` lie side by side in a buffer, which has room for whole vectors."""
    rows = terms.rows
    vectors = ceil_div(terms.columns.size, LANES)
    source = terms.data, rows.indices, rows.stride, rows.used_size
    return bind(column_sum_kernel, ColumnSumArgs(*result_fields(result, adds), *source, vectors, team_size))
