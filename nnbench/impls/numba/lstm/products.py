"""The matrix product of a step, or of several. Each member of a team has its own blocks of columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import call_kernel
from nnbench.impls.numba.lstm.buffers import BLOCK
from nnbench.impls.numba.lstm.tiles import Engine, Tile
from nnbench.impls.numba.simd.arithmetic import at_most, select
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import address, pointer_to, prefetch, retyped
from nnbench.impls.numba.simd.tracing import Constant, stack, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value, constant, repeat
from nnbench.impls.numba.threads import LINE, share

MOST_ROWS = 128  # of a product that is finished block by block
PATCH_ROWS = 16  # fewer rows are finished several blocks at a time
FEW_NUMBERS = 4096  # of an operand, which then fits the first cache
SPARE = MOST_ROWS * BLOCK


class Product(NamedTuple):
    """`at`, `rows` and `sums_at` are tables by step. The weights begin with `first_block`, the sums with block 0."""

    operand: Pointer
    operand_stride: int
    at: Pointer
    rows: Pointer
    weights: Pointer
    columns: Constant[int]
    depth: int
    first_block: int
    blocks: int
    sums: Pointer
    sums_stride: int  # from block to block; 0 if they go to the finishing kernel instead
    sums_at: Pointer
    finish: int
    finish_plan: int
    far: int  # whether the weights come from beyond the core's cache
    turns: Pointer  # for each member, whether its last call went backwards
    pieces: int  # each member's blocks take so many calls, which count on from step * pieces
    members: int


class Patch(NamedTuple):
    """Sums that a product hands to its finishing kernel."""

    sums: Pointer  # where block 0 would be
    block_stride: Value
    low_row: Value
    high_row: Value
    low_block: Value
    high_block: Value
    onwards: Value  # in blocks, to the next patch

    def each(self, visit: Callable[[Value, Value, Pointer], None]) -> None:
        def rows(block: Value) -> None:
            sums = self.sums + block * self.block_stride
            repeat(self.low_row, self.high_row, 1, lambda row: visit(row, block, sums + row * BLOCK))

        repeat(self.low_block, self.high_block, 1, rows)


@traced
def patch_address(sums: Pointer, *numbers: Operand) -> Value:
    words = stack("s64", len(Patch._fields))
    for place, word in enumerate((address(sums), *numbers)):
        words[place] = word
    return address(words)


@traced
def patch_at(location: Any) -> Patch:
    words = pointer_to(location, "s64")
    return Patch(pointer_to(words[0], "f32"), *(words[place] for place in range(1, len(Patch._fields))))


def engine_of(plan: Product) -> Engine:
    return Engine(plan.operand.element, plan.weights.element, plan.columns)


@traced
def cut_rows(plan: Product, rows: Any) -> tuple[Value, ...]:
    """The number of tiles, their rows, how many have one more, and the bytes that each turn of one fetches ahead."""
    engine = engine_of(plan)
    engine.prepare(rows)
    tiles = (rows + (engine.rows - 1)) // engine.rows
    turn_bytes = constant(engine.stride * engine.columns * engine.weight_bytes, "s64")
    # A lone tile reads at an even rate, which the processor's own prefetcher follows better.
    pace = select(tiles > 1, turn_bytes * plan.far // tiles, 0)
    if engine.on_vectors:
        return tiles, rows // tiles, rows % tiles, pace
    return tiles, constant(engine.rows, "s64"), constant(0, "s64"), pace


@traced
def multiply_panel(
    plan: Product, operand: Pointer, rows: Any, cut: tuple[Value, ...], panel: Any, upcoming: Any, sums: Pointer
) -> None:
    engine, (tiles, height, taller, pace) = engine_of(plan), cut
    first = plan.first_block * (BLOCK // engine.columns)
    weights, ahead = (engine.skip(plan.weights, (number - first) * plan.depth) for number in (panel, upcoming))

    def tile(number: Value) -> None:
        row = number * height + at_most(number, taller)
        count = at_most(height + (number < taller).cast("s64"), rows - row)
        part = retyped(ahead, "u8") + number * pace * (plan.depth // engine.stride)
        own = operand + row * plan.operand_stride
        Tile(engine, count, own, plan.operand_stride, weights, plan.depth, sums + row * BLOCK, part, pace).multiply()

    repeat(0, tiles, 1, tile)


@traced
def fetch_rows(plan: Product, operand: Pointer, rows: Operand) -> None:
    """Other cores have just written them. Asking for all lines at once spares waiting for one after another."""

    def fetch(row: Value) -> None:
        start = operand + row * plan.operand_stride
        repeat(0, plan.depth, CACHE_LINE // operand.size, lambda column: prefetch(start + column))

    repeat(0, rows, 1, fetch)


def multiply(plan: Product, call: int, member: int) -> None:
    step, piece = divmod(call, plan.pieces)
    rows = plan.rows[step]
    first, last = share(plan.blocks, member * plan.pieces + piece, plan.members * plan.pieces)
    if rows == 0 or first == last:
        return
    first, last = plan.first_block + first, plan.first_block + last
    # Every other time the blocks are taken backwards, starting with those that are still in the cache.
    backwards = plan.turns[member * LINE] = 1 - plan.turns[member * LINE]
    operand, cut = plan.operand + plan.at[step] * plan.operand_stride, cut_rows(plan, rows)
    if plan.members > 1 and rows * plan.depth <= FEW_NUMBERS:
        fetch_rows(plan, operand, rows)
    panels, onwards = BLOCK // plan.columns, 1 - 2 * backwards
    span = max(1, PATCH_ROWS // rows)
    stride, spare = plan.sums_stride or rows * BLOCK, stack("f32", SPARE)
    for done in range(0, last - first, span):
        count = min(span, last - first - done)
        low = last - done - count if backwards else first + done
        sums = plan.sums + plan.sums_at[step] * BLOCK if plan.sums_stride else spare - low * stride
        panel = (low + count) * panels - 1 if backwards else low * panels
        for _ in range(count * panels):
            upcoming = min(max(panel + onwards, first * panels), last * panels - 1)
            place = sums + (panel // panels * stride + panel % panels * plan.columns)
            multiply_panel(plan, operand, rows, cut, panel, upcoming, place)
            panel += onwards
        if not plan.sums_stride:
            next_patch = onwards * min(count, last - first - done - count)  # never into another member's blocks
            patch = patch_address(sums, stride, 0, rows, low, low + count, next_patch)
            call_kernel(plan.finish, plan.finish_plan, step, patch)
