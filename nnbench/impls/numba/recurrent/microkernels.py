"""The GEMM's micro-kernels: a few rows of the operand times one panel of packed weights, by one of three units.

    fma   operands of f32, with weights of any type
    dot   bf16, two k in each instruction
    amx   bf16, or other types in limbs

Why they are fast: the accumulators stay in registers for the whole loop over k, the weights are read in the order in
which they were packed, and each micro-kernel prefetches its share of the next panel.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import product
from operator import add
from typing import Any, NamedTuple

from nnbench.impls.numba.recurrent.buffers import BLOCK, SLOTS
from nnbench.impls.numba.recurrent.limbs import AMX_OPERAND_TYPES, BF16_BYTES, LIMB_PRODUCTS, limb_count
from nnbench.impls.numba.simd import amx
from nnbench.impls.numba.simd.amx import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS
from nnbench.impls.numba.simd.arithmetic import at_most, fma, splat
from nnbench.impls.numba.simd.control import branch, for_range, switch
from nnbench.impls.numba.simd.conversions import even_bf16, odd_bf16
from nnbench.impls.numba.simd.dots import dot_bf16, has_bf16_dot
from nnbench.impls.numba.simd.host import CACHE_LINE, LANES, REGISTERS
from nnbench.impls.numba.simd.memory import Variable, load, prefetch, reinterpret, store
from nnbench.impls.numba.simd.values import BITS, Operand, Pointer, Value
from nnbench.tensors.layout import ceil_div

UNROLL = 4  # instructions along k in one iteration
K_STEPS = {"fma": UNROLL, "dot": 2 * UNROLL, "amx": TILE_DEPTH}
CHAINS = {"fma": 8, "dot": 12}  # two units times the latency: so many independent accumulators keep them busy
GOOD_ROWS = 6  # with fewer rows in a tile, loading the weights limits the rate; with more, LLVM spills registers
MAX_ROWS_WITHOUT_PREFETCH = 2

MIN_AMX_ROWS = {"bf16": 1, "f16": 8, "f32": 64}  # for fewer, the limbs cost more than AMX saves
# AMX's tile registers, for C += A B.
C_TILES = (0, 1, 2, 3)
A_TILES = (4, 5)
B_TILES = (6, 7)


class MicroKernel(NamedTuple):
    """Which micro-kernel a GEMM uses. A panel is a block, half a block, or three slots of a block."""

    unit: str
    operand_type: str
    weight_type: str
    panel_width: int

    @property
    def uses_amx(self) -> bool:
        return self.unit == "amx"

    @property
    def k_step(self) -> int:
        """How far one iteration of the inner loop gets along k."""
        return K_STEPS[self.unit]

    @property
    def panels_per_block(self) -> int:
        return BLOCK // self.panel_width

    @property
    def block_columns(self) -> int:
        """The columns of a block that have weights."""
        return self.panels_per_block * self.panel_width

    @property
    def stored_vectors(self) -> int:
        """The vectors of sums that a panel gives each row."""
        return SLOTS // self.panels_per_block

    @property
    def max_rows(self) -> int:
        if self.uses_amx:
            return len(C_TILES) * TILE_COLUMNS // self.panel_width * TILE_ROWS
        registers_per_row = self.panel_width // LANES
        # The operand's broadcast takes one register, and the weights as many as a row.
        return min((REGISTERS - 1) // registers_per_row - 1, GOOD_ROWS)

    @property
    def limbs(self) -> int:
        return limb_count(self.operand_type)

    @property
    def weight_bytes(self) -> float:
        """What one packed weight takes."""
        return BITS[self.weight_type] // 8 * self.limbs

    @property
    def operand_bytes(self) -> int:
        return BITS[self.operand_type] // 8

    def weights_at(self, weights: Pointer, k: Operand) -> Pointer:
        """Advance along k."""
        return weights + k * (self.panel_width * self.limbs)

    def panel_at(self, weights: Pointer, panel: Value, depth: Any) -> Pointer:
        return self.weights_at(weights, panel * depth)

    def multiply(self, tile: "Tile") -> None:
        tile.multiply()

    def configure(self, rows: Value) -> None:
        """Call this before a GEMM. AMX loads and stores cost by the row, so a lone tile is cut to size."""
        if self.uses_amx:
            amx.configure_tiles([at_most(rows, TILE_ROWS)] * len(C_TILES + A_TILES) + [TILE_ROWS] * len(B_TILES))


@cache
def microkernel_for(type: str, rows: int, slots: int = SLOTS) -> MicroKernel:
    """Few rows take wide panels."""
    if amx.has_amx() and rows >= MIN_AMX_ROWS[type]:
        width = BLOCK // 2 if slots == SLOTS and rows > TILE_ROWS else slots * LANES
        return MicroKernel("amx", AMX_OPERAND_TYPES[type], "bf16", width)
    return vector_microkernel(type, rows, slots)


def vector_microkernel(type: str, rows: int, slots: int) -> MicroKernel:
    if type == "bf16" and has_bf16_dot():
        return MicroKernel("dot", type, type, slots * LANES)
    wide = MicroKernel("fma", "f32", type, slots * LANES)
    return wide._replace(panel_width=BLOCK // 2) if slots == SLOTS and wide.max_rows < min(rows, GOOD_ROWS) else wide


def load_weights(weights: Pointer, vectors: int) -> list[Value]:
    """Load one k of a panel as f32. Two vectors of bf16 are packed interleaved, so each widens in one instruction."""
    pair_count = vectors // 2 if weights.element == "bf16" else 0
    pairs = [load(reinterpret(weights, "s32") + pair * LANES, LANES, "s32") for pair in range(pair_count)]
    paired = [widen(pair) for pair in pairs for widen in (even_bf16, odd_bf16)]
    return paired + [load(weights + vector * LANES, LANES) for vector in range(len(paired), vectors)]


def load_weight_pairs(weights: Pointer, vectors: int) -> list[Value]:
    """Load two k of a panel, which each s32 holds together."""
    return [load(weights + vector * LANES, LANES, "s32") for vector in range(vectors)]


class Tile(NamedTuple):
    """One call of a micro-kernel, in traced code: sums[rows, panel] = operand[rows, depth] @ weights[depth, panel]."""

    microkernel: MicroKernel
    rows: Value
    operand: Pointer
    operand_stride: Operand
    weights: Pointer
    depth: Operand
    sums: Pointer  # its rows lie BLOCK apart; a panel of three slots puts zeros in the fourth
    prefetch_from: Pointer
    prefetch_bytes: Operand  # in each iteration

    def multiply(self) -> None:
        max_rows = self.microkernel.max_rows
        if not self.microkernel.uses_amx:
            switch(self.rows - 1, [partial(self.multiply_in_vectors, rows) for rows in range(1, max_rows + 1)])
        elif max_rows == TILE_ROWS:
            self.multiply_by_amx(1)
        else:
            branch(self.rows > TILE_ROWS, partial(self.multiply_by_amx, 2), partial(self.multiply_by_amx, 1))

    def for_rows(self, rows: int) -> "Tile":
        """Few rows are a lone tile, which has nothing to prefetch. Even the test would slow its short iterations."""
        return self._replace(prefetch_bytes=0) if rows <= MAX_ROWS_WITHOUT_PREFETCH else self

    def loop_over_k(self, body: Callable[[Pointer, Pointer], None]) -> None:
        """Run `body` on the operand and the weights at each `k_step`."""
        prefetched = Variable(splat(0, 1, "s64"))

        def iteration(k: Value) -> None:
            start = prefetched.get()
            for_range(0, self.prefetch_bytes, CACHE_LINE, lambda i: prefetch(self.prefetch_from + start + i, level=2))
            prefetched.set(start + self.prefetch_bytes)
            body(self.operand + k, self.microkernel.weights_at(self.weights, k))

        for_range(0, self.depth, self.microkernel.k_step, iteration)

    def multiply_in_vectors(self, rows: int) -> None:
        microkernel = self.microkernel
        vectors = microkernel.panel_width // LANES
        in_pairs = microkernel.unit == "dot"
        multiply_add = dot_bf16 if in_pairs else fma
        load_panel_row = load_weight_pairs if in_pairs else load_weights
        # A small tile has too few accumulators to hide the latency, so several take turns along k.
        chains = min(ceil_div(CHAINS[microkernel.unit], rows * vectors), UNROLL)
        accumulators = {
            (row, vector): [Variable(splat(0, LANES)) for _ in range(chains)]
            for row, vector in product(range(rows), range(vectors))
        }

        def outer_products(operand: Pointer, weights: Pointer) -> None:
            operand_rows = [operand + self.operand_stride * row for row in range(rows)]
            if in_pairs:
                operand_rows = [reinterpret(operand_row, "s32") for operand_row in operand_rows]
                weights = reinterpret(weights, "s32")
            for k in range(UNROLL):
                weight_vectors = load_panel_row(weights + k * microkernel.panel_width, vectors)
                for row, operand_row in enumerate(operand_rows):
                    x = operand_row[k]
                    for vector, weight in enumerate(weight_vectors):
                        accumulator = accumulators[row, vector][k % chains]
                        accumulator.set(multiply_add(x, weight, accumulator.get()))

        self.for_rows(rows).loop_over_k(outer_products)
        for row, vector in product(range(rows), range(microkernel.stored_vectors)):
            total = reduce(add, map(Variable.get, accumulators[row, vector])) if vector < vectors else splat(0, LANES)
            store(self.sums + (row * BLOCK + vector * LANES), total)

    def multiply_by_amx(self, row_tiles: int) -> None:
        """The tile is 2 x 2 of AMX's tiles, or 1 x 2, or 1 x 4."""
        column_tiles = self.microkernel.panel_width // TILE_COLUMNS
        limbs = self.microkernel.limbs
        a_stride = self.operand_stride * (self.operand.itemsize // BF16_BYTES)

        def c_tile(row: int, column: int) -> int:
            return C_TILES[row * column_tiles + column]

        def tile_products(operand: Pointer, weights: Pointer) -> None:
            loaded: dict[int, tuple[int, int]] = {}  # the limb, and the row or column, that each register holds
            for first_column in range(0, column_tiles, len(B_TILES)):
                columns = list(zip(range(first_column, column_tiles), B_TILES, strict=False))
                for a_limb, b_limb in LIMB_PRODUCTS[limbs]:
                    for (column, b), row in product(columns, range(row_tiles)):
                        a = A_TILES[row if row_tiles > 1 else a_limb % 2]  # a single row has room for two limbs
                        if loaded.get(b) != (b_limb, column):
                            start = weights + (b_limb * column_tiles + column) * TILE_COLUMNS * TILE_DEPTH
                            amx.load_tile(b, start, TILE_DEPTH, read_once=limbs == 1)
                        if loaded.get(a) != (a_limb, row):
                            start = reinterpret(operand, "bf16") + (a_stride * (row * TILE_ROWS) + a_limb * TILE_DEPTH)
                            amx.load_tile(a, start, a_stride)
                        loaded[a] = (a_limb, row)
                        loaded[b] = (b_limb, column)
                        amx.multiply_tiles(c_tile(row, column), a, b)

        stored_tiles = self.microkernel.stored_vectors
        for tile in C_TILES[: row_tiles * stored_tiles]:
            amx.zero_tile(tile)
        self.loop_over_k(tile_products)
        for column, row in product(range(stored_tiles), range(row_tiles)):
            amx.store_tile(c_tile(row, column), self.sums + (row * TILE_ROWS * BLOCK + column * TILE_COLUMNS), BLOCK)
