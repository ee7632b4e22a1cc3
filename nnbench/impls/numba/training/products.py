"""The products over all steps at once, which give the gradients of the weights and of x.

    for each strip of this thread's rows of the first factor:
        transpose or copy the strip, unless it can be read where it is
        for each second factor, for each group of this thread's panels:
            for each tile of rows, for each panel of the group:  micro-kernel, and store its sums

Why it is fast: the strip and the group stay in L2, and the micro-kernels prefetch the next ones. The sums go from
their registers straight to the gradient. A sum has one thread and one order, so results repeat.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from math import lcm
from operator import or_
from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import BoundKernel, bind, table
from nnbench.impls.numba.recurrent.buffers import BLOCK, SLOTS, Workspace
from nnbench.impls.numba.recurrent.microkernels import GOOD_ROWS, UNROLL, MicroKernel, Tile, vector_microkernel
from nnbench.impls.numba.recurrent.weights import PackedMatrix
from nnbench.impls.numba.simd.arithmetic import align_down, at_most, select, splat
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.host import CACHE_LINE, L2_BYTES, LANES, LINE_FLOATS
from nnbench.impls.numba.simd.memory import Variable, address_of, load, pointer_to, prefetch, reinterpret, store
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition
from nnbench.impls.numba.training.matrices import Matrix
from nnbench.impls.numba.training.packing import GROUP, source_fields, source_of, store_in_rows
from nnbench.impls.numba.training.results import Result, result_at, result_words
from nnbench.tensors.layout import ceil_div, round_up

FMA_MICROKERNEL = vector_microkernel("f32", GOOD_ROWS, SLOTS)  # the unit dot has tiles of the same shape
WIDTH = FMA_MICROKERNEL.panel_width
TILE_ROWS = FMA_MICROKERNEL.max_rows
ROW_GRANULE = lcm(TILE_ROWS, GROUP)  # whole tiles, and whole groups for the packing
STRIP_BYTES = L2_BYTES // 3
MAX_STRIP_ROWS = 4 * ROW_GRANULE
GROUP_BYTES = L2_BYTES // 4
# A second factor is some words in a table: the address of its panels, their number, and then its `Result`.
WEIGHTS, PANELS, RESULT = range(3)
FACTOR_WORDS = RESULT + len(Result._fields)


class ProductArgs(NamedTuple):
    source: Pointer  # this and the next four are the `TracedMatrix` of the first factor
    rows: Pointer
    row_stride: int
    columns: Pointer
    column_stride: int
    used_rows: Pointer
    used_depth: Pointer
    strips: Pointer  # one for each rank
    strip_rows: int
    strip_stride: int
    factors: Pointer
    factor_count: int
    panel_stride: int
    group_panels: int
    row_parts: int
    column_parts: int
    microkernel: Constant[MicroKernel]


def product_microkernel(type: str) -> MicroKernel:
    microkernel = vector_microkernel(type, GOOD_ROWS, SLOTS)
    return microkernel if microkernel.unit == "dot" else FMA_MICROKERNEL


class StridingTile(Tile):
    """Each iteration prefetches one cache line, and those lie `prefetch_bytes` apart."""

    def for_rows(self, rows: int) -> Tile:
        return self

    def loop_over_k(self, body: Callable[[Pointer, Pointer], None]) -> None:
        k_step = self.microkernel.k_step

        def iteration(index: Value) -> None:
            prefetch(self.prefetch_from + index * self.prefetch_bytes, level=2)
            body(self.operand + index * k_step, self.microkernel.weights_at(self.weights, index * k_step))

        for_range(0, self.depth // k_step, 1, iteration)


def multiply_whole_tile(tile: Tile, result: Result, row_starts: list[Pointer], column: Value) -> None:
    """LLVM keeps these sums in registers, since they have an array of their own and constant places in it."""
    places = list(product(range(TILE_ROWS), range(0, WIDTH, LANES)))
    columns = {offset: result.columns[column + offset] for offset in range(0, WIDTH, LANES)}
    for row_start, offset in product(row_starts, range(0, WIDTH, LINE_FLOATS)):
        prefetch(row_start + columns[offset] * result.itemsize)
    sums = stack_array("f32", TILE_ROWS * BLOCK)
    tile._replace(sums=sums).multiply_in_vectors(TILE_ROWS)

    def store_all(type: str) -> None:
        targets = [reinterpret(row_starts[row], type) + columns[offset] for row, offset in places]
        values = [load(sums + (row * BLOCK + offset), LANES) for row, offset in places]

        def added() -> list[Value]:
            return [value + load(target, LANES) for value, target in zip(values, targets, strict=True)]

        for target, total in zip(targets, branch(result.adds != 0, added, lambda: values), strict=True):
            store(target, total)

    result.for_its_type(store_all)


class Strip:
    """Some rows of the first factor, in traced code."""

    def __init__(self, args: ProductArgs, rank: Value, top: Value, bottom: Value) -> None:
        self.args = args
        self.column_part = rank % args.column_parts
        self.top = top
        self.bottom = bottom
        self.rows = at_most(bottom, args.used_rows[0]) - top
        self.tiles = (self.rows + (TILE_ROWS - 1)) // TILE_ROWS
        self.k_step = args.microkernel.k_step
        self.depth = align_down(args.used_depth[0] + (self.k_step - 1), self.k_step)
        own_copy = args.strips + rank * args.strip_rows * args.strip_stride

        def in_place() -> list[Operand]:
            return [address_of(args.source + args.rows[top] * args.row_stride), args.row_stride]

        def copied() -> list[Operand]:
            source = source_of(args)
            width = align_down(self.depth + (LANES - 1), LANES)
            source.pack((top, bottom), (0, 1), width, own_copy, 0, args.strip_stride, store_in_rows)
            return [address_of(own_copy), args.strip_stride]

        are_consecutive = args.rows[top + self.rows - 1] - args.rows[top] == self.rows - 1
        is_usable = (args.column_stride == 1) & are_consecutive if args.source.element == own_copy.element else False
        address, self.stride = branch(is_usable, in_place, copied)
        self.operand = pointer_to(address, own_copy.element)
        self.tiles_left = Variable(splat(0, 1, "s64"))
        self.for_each_factor(lambda _, start, stop: self.count_tiles((stop - start) * self.tiles))

    def count_tiles(self, tiles: Any) -> None:
        self.tiles_left.set(self.tiles_left.get() + tiles)

    def for_each_factor(self, body: Callable[[Pointer, Value, Value], None]) -> None:
        """Run `body` on each second factor's words, and the range of its panels that this thread has."""
        args = self.args

        def visit(word: Value) -> None:
            factor = args.factors + word
            body(factor, *partition(factor[PANELS], self.column_part, args.column_parts))

        for_range(0, args.factor_count * FACTOR_WORDS, FACTOR_WORDS, visit)

    def to_prefetch(self, weights: Pointer, tile: Value) -> list[Value]:
        """Return an address and a stride in bytes.

        The strip's last tiles prefetch the next one, if that is to be transposed. Each takes a part of one column of
        cache lines. The others share the panel that has this one's place in the next group.
        """
        args = self.args
        k_step = self.k_step
        iterations = self.depth // k_step
        line = CACHE_LINE // args.source.itemsize
        left = self.tiles_left.get()

        def next_strip() -> list[Operand]:
            column = self.bottom + left // k_step * line
            start = args.source + (args.columns[left % k_step * iterations] * args.column_stride + column)
            return [address_of(start), args.column_stride * args.source.itemsize]

        def next_group() -> list[Value]:
            start = address_of(weights + args.group_panels * args.panel_stride) + tile * iterations * CACHE_LINE
            return [start, select(tile < UNROLL * WIDTH // LINE_FLOATS, splat(CACHE_LINE, 1, "s64"), 0)]

        lines = (args.strip_rows + 2 * line - GROUP - 1) // line
        stream: list[Value] = branch((args.column_stride != 1) & (left < lines * k_step), next_strip, next_group)
        return stream

    def multiply(self, factor: Pointer, first_panel: Value, end_panel: Value) -> None:
        args = self.args
        result = result_at(factor + RESULT)
        sums = stack_array("f32", TILE_ROWS * BLOCK)

        def multiply_tiles(panels: tuple[Value, Value], index: Value) -> None:
            row = self.top + index * TILE_ROWS
            height = at_most(self.rows - index * TILE_ROWS, TILE_ROWS)
            row_starts = [result.row_start(row + offset) for offset in range(TILE_ROWS)]
            has_padding = reduce(or_, (result.rows[row + offset] for offset in range(TILE_ROWS))) < 0

            def multiply_tile(panel: Value) -> None:
                weights = pointer_to(factor[WEIGHTS], args.microkernel.weight_type) + panel * args.panel_stride
                self.count_tiles(-1)
                address, stride = self.to_prefetch(weights, index)
                operand = self.operand + index * TILE_ROWS * self.stride
                factors = operand, self.stride, weights, self.depth
                tile = StridingTile(args.microkernel, height, *factors, sums, pointer_to(address, "u8"), stride)
                column = panel * WIDTH
                last_columns = [result.columns[column + end - 1] for end in range(LANES, WIDTH + 1, LANES)]

                def multiply_ragged_tile() -> None:
                    tile.multiply()
                    result.store(sums, row, height, column, WIDTH)

                is_ragged = (height < TILE_ROWS) | has_padding | (reduce(or_, last_columns) < 0)
                branch(is_ragged, multiply_ragged_tile, partial(multiply_whole_tile, tile, result, row_starts, column))

            for_range(*panels, 1, multiply_tile)

        def multiply_group(first: Value) -> None:
            panels = first, at_most(first + args.group_panels, end_panel)
            for_range(0, self.tiles, 1, partial(multiply_tiles, panels))

        for_range(first_panel, end_panel, args.group_panels, multiply_group)


@traced
def multiply_share(args: ProductArgs, rank: Any) -> None:
    groups = (args.used_rows[0] + (GROUP - 1)) // GROUP
    first_row, end_row = (GROUP * bound for bound in partition(groups, rank // args.column_parts, args.row_parts))

    def multiply_strip(top: Value) -> None:
        strip = Strip(args, rank, top, at_most(top + args.strip_rows, end_row))
        strip.for_each_factor(strip.multiply)

    for_range(first_row, end_row, args.strip_rows, multiply_strip)


def product_kernel(args: ProductArgs, _: int, rank: int) -> None:
    multiply_share(args, rank)


def thread_grid(rows: int, panels: int, team_size: int) -> tuple[int, int]:
    """Return the parts of the rows and of the panels. Each thread reads its share of both factors, at a cost."""

    def cost(grid: tuple[int, int]) -> int:
        own_rows = round_up(ceil_div(rows, grid[0]), GROUP)
        own_columns = ceil_div(panels, grid[1]) * WIDTH
        return (own_rows + TILE_ROWS) * (own_columns + WIDTH)

    return min(((parts, team_size // parts) for parts in range(team_size, 0, -1) if team_size % parts == 0), key=cost)


def bind_products(
    first: Matrix, products: Sequence[tuple[PackedMatrix, Matrix]], adds: bool, workspace: Workspace, team_size: int
) -> BoundKernel:
    """For each second factor and its result: result = first @ second, or with `adds`, result += first @ second."""
    microkernel = products[0][0].microkernel
    depth = round_up(max(first.columns.size, 1), microkernel.k_step)
    row_bytes = depth * microkernel.operand_bytes
    rows_in_l2 = STRIP_BYTES // row_bytes // ROW_GRANULE * ROW_GRANULE
    strip_rows = min(max(rows_in_l2, ROW_GRANULE), MAX_STRIP_ROWS)
    strips = workspace.row_major("strips", team_size * strip_rows, depth, microkernel.operand_type)
    factors = [
        [second.data.host_address, ceil_div(result.columns.size, WIDTH), *result_words(result, adds)]
        for second, result in products
    ]
    row_parts, column_parts = thread_grid(first.rows.size, sum(factor[PANELS] for factor in factors), team_size)
    args = ProductArgs(
        *source_fields(first),
        used_rows=first.rows.used_size,
        used_depth=first.columns.used_size,
        strips=strips.data,
        strip_rows=strip_rows,
        strip_stride=strips.row_stride,
        factors=table(factors),
        factor_count=len(factors),
        panel_stride=depth * WIDTH,
        group_panels=max(1, GROUP_BYTES // (WIDTH * row_bytes)),
        row_parts=row_parts,
        column_parts=column_parts,
        microkernel=microkernel,
    )
    return bind(product_kernel, args).keeping(products)
