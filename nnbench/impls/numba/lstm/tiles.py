"""The micro-kernels: some rows of an operand times one panel of weights, summed in registers or in the matrix unit."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from operator import add
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.lstm.buffers import BLOCK, HALVES, holding
from nnbench.impls.numba.simd import amx
from nnbench.impls.numba.simd.amx import TILE_ROWS
from nnbench.impls.numba.simd.arithmetic import at_most, fma, splat
from nnbench.impls.numba.simd.host import CACHE_LINE, LANES, REGISTERS
from nnbench.impls.numba.simd.memory import Variable, load, prefetch, retyped, store
from nnbench.impls.numba.simd.values import BITS, Pointer, Value, branch, repeat, switch
from nnbench.tensors.arrays import DTYPES, Array

ACCUMULATORS = REGISTERS * 3 // 4
CHAINS = 8  # independent sums that keep the multipliers busy
HALVES_FROM = 8  # rows; for fewer, reading f16 weights as two halves costs more than the matrix unit saves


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
        return 4 if self.on_vectors else 32

    @property
    def rows(self) -> int:
        """The most that one tile has."""
        return ACCUMULATORS * LANES // self.columns if self.on_vectors else 4 * TILE_ROWS**2 // self.columns

    @property
    def weight_bytes(self) -> int:
        return BITS[self.weights] // 8

    def prepare(self, rows: Value) -> None:
        """Before a product. Loading and storing a tile cost by the row, so a lone one is cut to size."""
        if not self.on_vectors:
            amx.shape_tiles([at_most(rows, TILE_ROWS)] * 6 + [TILE_ROWS] * 2)


def engine_for(type: str, rows: int, exact: bool = False) -> Engine:
    """Few rows take wide panels. Unless `exact`, f16 may leave out the product of two lower halves, 2^-15 at most."""
    if amx.has_tiles() and (type == "bf16" or (type == "f16" and rows >= HALVES_FROM and not exact)):
        element = "bf16" if type == "bf16" else HALVES
        return Engine(element, element, BLOCK if rows <= TILE_ROWS else BLOCK // 2)
    return Engine("f32", type, BLOCK if rows <= ACCUMULATORS // 4 or REGISTERS >= 32 else BLOCK // 2)


def pack(engine: Engine, matrix: Array) -> Pointer:
    """From [columns, depth], in whole blocks and strides, to the order in which the tiles read it."""
    panels, depth = len(matrix) // engine.columns, matrix.shape[1]
    if engine.on_vectors:
        paired = 2 if engine.weights == "bf16" else 1
        runs = matrix.reshape(panels, engine.columns // LANES // paired, paired, LANES, depth)
        return holding(runs.transpose(0, 4, 1, 3, 2), engine.weights)
    halves = split_in_halves(matrix) if engine.weights == HALVES else matrix[None]
    pairs = halves.view(np.uint32).reshape(len(halves), panels, engine.columns // 16, 16, depth // 32, 16)
    packed = holding(pairs.transpose(1, 4, 0, 2, 5, 3), "s32")
    return Pointer(packed.code, engine.weights)


def split_in_halves(matrix: Array) -> Array:
    """Both halves have the weight's sign, and neither is zero, so that an infinite input gives infinity."""
    whole = matrix.astype(np.float32)
    upper = (whole.view(np.uint32) & 0xFFFF0000).view(np.float32)
    return np.stack([upper, whole - upper + whole * np.float32(2.0**-40)]).astype(DTYPES["bf16"])


class Tile(NamedTuple):
    engine: Engine
    rows: Value
    operand: Pointer
    operand_stride: Value
    weights: Pointer
    depth: Value
    sums: Pointer  # BLOCK to a row
    ahead: Pointer  # bytes to fetch meanwhile
    pace: Value  # so many in each turn

    def along(self, turn: Callable[[Pointer, Pointer], None]) -> None:
        """The inner loop."""
        ahead = Variable(splat(0, 1, "s64"))

        def fetch_and_turn(k: Value) -> None:
            start = ahead.get()
            repeat(0, self.pace, CACHE_LINE, lambda line: prefetch(self.ahead + start + line, level=2))
            ahead.set(start + self.pace)
            turn(self.operand + k, self.weights + k * self.engine.columns)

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
        chains = min(-(-CHAINS // (rows * vectors)), self.engine.stride)
        sums = [[[Variable(splat(0, LANES)) for _ in range(chains)] for _ in range(vectors)] for _ in range(rows)]

        def turn(operand: Pointer, weights: Pointer) -> None:
            for k in range(self.engine.stride):
                factors = weight_vectors(weights + k * self.engine.columns, vectors)
                for row in range(rows):
                    x = operand[self.operand_stride * row + k]
                    for factor, totals in zip(factors, sums[row], strict=True):
                        totals[k % chains].set(fma(x, factor, totals[k % chains].get()))

        self.along(turn)
        for row in range(rows):
            for vector, totals in enumerate(sums[row]):
                store(self.sums + (row * BLOCK + vector * LANES), reduce(add, map(Variable.get, totals)))

    def in_tiles(self, tall: int) -> None:
        """Tiles 0 to 3 hold sums, 4 and 5 the operand, and 6 and 7 weights."""
        wide, halved = self.engine.columns // 16, self.engine.operand == HALVES
        stride = self.operand_stride * (1 + halved)
        # Which halves of the operand and of the weights meet, in an order that changes only one at a time.
        meetings = ((1, 0), (0, 0), (0, 1)) if halved else ((0, 0),)

        def turn(operand: Pointer, weights: Pointer) -> None:
            held: dict[int, tuple[int, int]] = {}
            for pair, (left, right), b, row in product(range(0, wide, 2), meetings, (6, 7), range(tall)):
                a, column = 4 + (row if tall > 1 else left), pair + b - 6
                if held.get(b) != (right, column):
                    amx.load_tile(b, retyped(weights, "bf16") + (right * wide + column) * 512, 32)
                if held.get(a) != (left, row):
                    amx.load_tile(a, retyped(operand, "bf16") + (stride * (row * TILE_ROWS) + left * 32), stride)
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
