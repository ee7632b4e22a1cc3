"""The micro-kernels: some rows of an operand times one panel of weights, summed in registers or in the matrix unit."""

from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import product
from operator import add
from typing import NamedTuple

from nnbench.impls.numba.lstm.buffers import BLOCK, IN_PIECES, PIECES, RUN
from nnbench.impls.numba.simd import amx
from nnbench.impls.numba.simd.amx import TILE_ROWS
from nnbench.impls.numba.simd.arithmetic import at_most, fma, splat
from nnbench.impls.numba.simd.host import CACHE_LINE, LANES, REGISTERS
from nnbench.impls.numba.simd.memory import Variable, load, prefetch, retyped, store
from nnbench.impls.numba.simd.values import BITS, Operand, Pointer, Value, branch, repeat, switch
from nnbench.tensors.layout import ceil_div

CHAINS = 8  # independent sums that keep the multipliers busy
TILES_FROM = {"bf16": 1, "f16": 8, "f32": 64}  # rows; for fewer, pieces cost more than the matrix unit saves
# Which pieces of the operand and of the weights meet, changing one at a time. f32 leaves out what is below its ulp.
MEETINGS = {1: ((0, 0),), 2: ((1, 1), (1, 0), (0, 0), (0, 1)), 3: ((2, 0), (1, 0), (1, 1), (0, 1), (0, 2), (0, 0))}


class Engine(NamedTuple):
    """How a product is computed. An operand of f32 goes through vectors, any other through the matrix unit."""

    operand: str
    weights: str
    columns: int  # of a panel

    @property
    def on_vectors(self) -> bool:
        return self.operand == "f32"

    @property
    def stride(self) -> int:
        """How far along the sums one turn of the inner loop gets."""
        return 4 if self.on_vectors else RUN

    @property
    def rows(self) -> int:
        """The most that one tile has."""
        if self.on_vectors:
            return (REGISTERS - 2) * LANES // self.columns - 1  # the weights take as many registers as a row
        return 4 * TILE_ROWS**2 // self.columns

    @property
    def pieces(self) -> int:
        return PIECES.get(self.operand, 1)

    @property
    def weight_bytes(self) -> int:
        return BITS[self.weights] // 8 * self.pieces

    def skip(self, weights: Pointer, depth: Operand) -> Pointer:
        """Panels follow one another, so this also goes from one to the next."""
        return weights + depth * (self.columns * self.pieces)

    def prepare(self, rows: Value) -> None:
        """Before a product. Loading and storing a tile cost by the row, so a lone one is cut to size."""
        if not self.on_vectors:
            amx.shape_tiles([at_most(rows, TILE_ROWS)] * 6 + [TILE_ROWS] * 2)


@cache
def engine_for(type: str, rows: int) -> Engine:
    """Few rows take wide panels."""
    if amx.has_tiles() and rows >= TILES_FROM[type]:
        return Engine(IN_PIECES[type], "bf16", BLOCK if rows <= TILE_ROWS else BLOCK // 2)
    return vector_engine(type, rows)


def vector_engine(type: str, rows: int) -> Engine:
    wide = Engine("f32", type, BLOCK)
    return wide if wide.rows >= min(rows, 6) else wide._replace(columns=BLOCK // 2)


class Tile(NamedTuple):
    engine: Engine
    rows: Value
    operand: Pointer
    operand_stride: Operand
    weights: Pointer
    depth: Operand
    sums: Pointer  # BLOCK to a row
    ahead: Pointer  # bytes to fetch meanwhile
    pace: Operand  # so many in each turn

    def along(self, turn: Callable[[Pointer, Pointer], None]) -> None:
        """The inner loop."""
        ahead = Variable(splat(0, 1, "s64"))

        def fetch_and_turn(k: Value) -> None:
            start = ahead.get()
            repeat(0, self.pace, CACHE_LINE, lambda line: prefetch(self.ahead + start + line, level=2))
            ahead.set(start + self.pace)
            turn(self.operand + k, self.engine.skip(self.weights, k))

        repeat(0, self.depth, self.engine.stride, fetch_and_turn)

    def multiply(self) -> None:
        if self.engine.on_vectors:
            switch(self.rows - 1, [partial(self.in_registers, rows + 1) for rows in range(self.engine.rows)])
        elif self.engine.rows == TILE_ROWS:
            self.in_tiles(1)
        else:
            branch(self.rows > TILE_ROWS, partial(self.in_tiles, 2), partial(self.in_tiles, 1))

    def in_registers(self, rows: int) -> None:
        vectors = self.engine.columns // LANES
        chains = min(ceil_div(CHAINS, rows * vectors), self.engine.stride)
        sums = [[[Variable(splat(0, LANES)) for _ in range(chains)] for _ in range(vectors)] for _ in range(rows)]

        def turn(operand: Pointer, weights: Pointer) -> None:
            for k in range(self.engine.stride):
                factors = weight_vectors(weights + k * self.engine.columns, vectors)
                for row in range(rows):
                    x = operand[self.operand_stride * row + k]
                    for factor, totals in zip(factors, sums[row], strict=True):
                        totals[k % chains].set(fma(x, factor, totals[k % chains].get()))

        # So few rows are a lone tile, with nothing to fetch, and even asking would slow its short turns.
        (self._replace(pace=0) if rows <= 2 else self).along(turn)
        for row in range(rows):
            for vector, totals in enumerate(sums[row]):
                store(self.sums + (row * BLOCK + vector * LANES), reduce(add, map(Variable.get, totals)))

    def in_tiles(self, tall: int) -> None:
        """Tiles 0 to 3 hold sums, 4 and 5 the operand, and 6 and 7 weights."""
        wide, pieces = self.engine.columns // 16, self.engine.pieces
        stride = self.operand_stride * (self.operand.size // 2)

        def turn(operand: Pointer, weights: Pointer) -> None:
            held: dict[int, tuple[int, int]] = {}
            for pair, (left, right), b, row in product(range(0, wide, 2), MEETINGS[pieces], (6, 7), range(tall)):
                a, column = 4 + (row if tall > 1 else left % 2), pair + b - 6
                if held.get(b) != (right, column):
                    amx.load_tile(b, weights + (right * wide + column) * 16 * RUN, RUN, once=pieces == 1)
                if held.get(a) != (left, row):
                    amx.load_tile(a, retyped(operand, "bf16") + (stride * (row * TILE_ROWS) + left * RUN), stride)
                held |= {a: (left, row), b: (right, column)}
                amx.multiply_tiles(row * wide + column, a, b)

        for tile in range(tall * wide):
            amx.zero_tile(tile)
        self.along(turn)
        for column, row in product(range(wide), range(tall)):
            amx.store_tile(row * wide + column, self.sums + (row * TILE_ROWS * BLOCK + column * 16), BLOCK)


def weight_vectors(weights: Pointer, count: int) -> list[Value]:
    """Two vectors of bf16 share their words, so that each takes one instruction to widen."""
    if weights.element != "bf16":
        return [load(weights + vector * LANES, LANES) for vector in range(count)]
    words = [load(retyped(weights, "s32") + pair * LANES, LANES, "s32") for pair in range(count // 2)]
    return [half.view("f32") for word in words for half in (word << 16, word & -0x10000)]
