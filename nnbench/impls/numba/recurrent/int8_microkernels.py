"""The micro-kernels for s8 weights. Each gives the exact sums for all weights and codes, and turns them into f32.

x86's vpmaddubsw, which most libraries use, saturates where two large products meet. The units avoid that in five ways:

    vnni       vpdpbusd adds four products to an s32.
    portable   The same in plain operations.
    pairs      vpmaddubsw, for codes below 128, with which it cannot saturate.
    signs      vpmaddubsw on |x| of a centred x, which is at most 128. Where x is negative, an XOR turns w into -w - 1.
    packed     vpmaddwd on s16 that hold two weights each. Three products give the sums of four columns.

`packed` multiplies x with a + 256 b, b + 256 c and c + 256 d, where a to d are the weights of four columns. If A to D
are those columns' sums, it gets

    P = A + 256 B      Q = B + 256 C      R = C + 256 D      and so      P - 256 Q + 256^2 R = A + 256^3 D

That is A in its low 24 bits, which hold any sum of 512 products. B, C and D follow. So 32 products take three
instructions, as they do with vpmaddubsw when it saturates.

Both factors end in a trailer. That of a panel has each column's step in f32, and then each column's sum in s32.
"""

from functools import cache, partial, reduce
from itertools import product
from operator import add
from typing import Any, NamedTuple

from nnbench.impls.numba.recurrent.buffers import BLOCK, SLOTS
from nnbench.impls.numba.recurrent.microkernels import CHAINS, GOOD_ROWS, UNROLL, MicroKernel, Tile
from nnbench.impls.numba.simd.arithmetic import at_most, fma, splat
from nnbench.impls.numba.simd.control import for_range, switch
from nnbench.impls.numba.simd.dots import dot_bytes, dot_bytes_in_pairs, dot_s16, has_vnni, pinned
from nnbench.impls.numba.simd.host import AVX2, LANES, REGISTERS
from nnbench.impls.numba.simd.memory import Variable, load, reinterpret, reload, store
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.tensors.layout import ceil_div

CODE_GROUP = 16  # the depth is a multiple of this. For `signs`, so many magnitudes are followed by their masks.
MAX_DEPTH = 1 << 16  # beyond this, a sum could overflow
COLUMN_TRAILER_BYTES = 8
# The words of a row's trailer. A value is (stored code - whole - fraction) * step. Each span has an initial sum.
STEP, WHOLE, FRACTION, INITIAL_SUMS = range(4)
CENTRE = 128  # of the codes, which count from 0 here
BYTE_BITS = 8
MAX_ROWS_IN_BYTES = 2  # so few rows wait for the weights, which take half as much again if they are packed


class Unit(NamedTuple):
    code_type: str  # what a code takes in the operand
    k_per_lane: int  # of one instruction
    temporaries: int  # registers for codes, constants and products
    span: int = MAX_DEPTH  # the k that one sum may cover


UNITS = {
    "vnni": Unit("u8", 4, temporaries=3),
    "portable": Unit("u8", 4, temporaries=8),
    "pairs": Unit("u8", 4, temporaries=3),
    "signs": Unit("s16", 4, temporaries=7),
    "packed": Unit("s16", 2, temporaries=2, span=512),
}


class Int8MicroKernel(MicroKernel):
    """Its `operand_type` is that of the scan's buffers. It reads codes, which are made from them before each GEMM."""

    @property
    def traits(self) -> Unit:
        return UNITS[self.unit]

    @property
    def k_step(self) -> int:
        return UNROLL * self.traits.k_per_lane

    @property
    def vectors(self) -> int:
        """Of weights at each k, and so of accumulators in each row."""
        return SLOTS - 1 if self.unit == "packed" else self.panel_width // LANES

    @property
    def max_rows(self) -> int:
        return min((REGISTERS - self.traits.temporaries) // self.vectors, GOOD_ROWS)

    @property
    def bytes_per_k(self) -> int:
        return self.vectors * LANES * 4 // self.traits.k_per_lane

    @property
    def weight_bytes(self) -> float:
        return self.bytes_per_k / self.panel_width

    def weights_at(self, weights: Pointer, k: Operand) -> Pointer:
        return weights + k * self.bytes_per_k

    def panel_at(self, weights: Pointer, panel: Value, depth: Any) -> Pointer:
        offset: Value = panel * (depth * self.bytes_per_k + self.panel_width * COLUMN_TRAILER_BYTES)
        return weights + offset

    def multiply(self, tile: Tile) -> None:
        switch(tile.rows - 1, [partial(multiply_codes, self, tile, rows) for rows in range(1, self.max_rows + 1)])


@cache
def int8_microkernel(levels: int, rows: int, slots: int) -> Int8MicroKernel:
    """`levels` is the number of codes."""
    if has_vnni():
        unit = "vnni"
    elif not AVX2:
        unit = "portable"
    elif rows > MAX_ROWS_IN_BYTES and slots == SLOTS:
        unit = "packed"
    else:
        unit = "pairs" if levels <= CENTRE else "signs"
    wide = Int8MicroKernel(unit, "f32", "s8", slots * LANES)
    may_halve = slots == SLOTS and unit != "packed"
    return wide._replace(panel_width=BLOCK // 2) if may_halve and wide.max_rows < min(rows, GOOD_ROWS) else wide


def load_codes(unit: str, group: Pointer, k: int) -> list[Value]:
    """Broadcast the codes of one instruction; for `signs`, their magnitudes and their masks."""
    words = [reinterpret(group, "u8") + (k + offset) for offset in (0, CODE_GROUP)] if unit == "signs" else [group + k]
    return [splat(load(reinterpret(word, "s32"), 1, "s32"), LANES, "s32") for word in words]


def multiply_add(unit: str, codes: list[Value], weights: Value, total: Value) -> Value:
    if unit == "signs":
        magnitudes, masks = codes
        return dot_bytes_in_pairs(magnitudes, weights ^ masks, total)
    dot = {"packed": dot_s16, "pairs": dot_bytes_in_pairs}.get(unit, dot_bytes)
    return dot(codes[0], weights, total)


def sums_of_span(microkernel: Int8MicroKernel, tile: Tile, initial_sums: list[Value]) -> list[list[Value]]:
    """Run the loop over k, and return each row's accumulators."""
    rows = range(len(initial_sums))
    vectors = range(microkernel.vectors)
    # Only VNNI has the latency of a multiplication between one sum and the next.
    chains = min(ceil_div(CHAINS["dot"], len(rows) * len(vectors)), UNROLL) if microkernel.unit == "vnni" else 1
    accumulators = {
        (row, vector): [Variable(splat(0 if chain else initial_sums[row], LANES, "s32")) for chain in range(chains)]
        for row, vector in product(rows, vectors)
    }

    # The weights for which no register is left are read again for each row, as an instruction's operand.
    held = max(0, REGISTERS - microkernel.traits.temporaries - chains * len(accumulators)) if len(rows) > 1 else 0

    def outer_products(group: Pointer, weights: Pointer) -> None:
        for instruction in range(UNROLL):
            k = instruction * microkernel.traits.k_per_lane
            words = reinterpret(microkernel.weights_at(weights, k), "s32")
            weight_vectors = [load(words + vector * LANES, LANES, "s32") for vector in vectors[:held]]
            for row in rows:
                codes = load_codes(microkernel.unit, group + tile.operand_stride * row, k)
                for vector in vectors:
                    accumulator = accumulators[row, vector][instruction % chains]
                    factor = weight_vectors[vector] if vector < held else reload(words + vector * LANES, LANES)
                    accumulator.set(pinned(multiply_add(microkernel.unit, codes, factor, accumulator.get())))

    tile.for_rows(len(rows)).loop_over_k(outer_products)
    return [[reduce(add, map(Variable.get, accumulators[row, vector])) for vector in vectors] for row in rows]


def unpack_sums(p: Value, q: Value, r: Value) -> list[Value]:
    """Return A, B, C and D. The shifts keep 24 bits, with their sign."""
    sums = [((p - ((q - (r << BYTE_BITS)) << BYTE_BITS)) << BYTE_BITS) >> BYTE_BITS]
    for packed in p, q, r:
        sums.append((packed - sums[-1]) >> BYTE_BITS)
    return sums


def multiply_codes(microkernel: Int8MicroKernel, tile: Tile, rows: int) -> None:
    columns = range(0, microkernel.panel_width, LANES)
    row_trailers = [reinterpret(tile.operand + tile.operand_stride * row + tile.depth, "s32") for row in range(rows)]
    column_steps = reinterpret(microkernel.weights_at(tile.weights, tile.depth), "f32")
    column_sums = reinterpret(column_steps + microkernel.panel_width, "s32")
    totals = reinterpret(tile.sums, "s32")
    span = microkernel.traits.span

    def add_span(k: Value) -> None:
        part = tile._replace(
            operand=tile.operand + k,
            weights=microkernel.weights_at(tile.weights, k),
            depth=at_most(tile.depth - k, span),
            prefetch_from=tile.prefetch_from + k // microkernel.k_step * tile.prefetch_bytes,
        )
        initial_sums = [trailer[INITIAL_SUMS + k // span] for trailer in row_trailers]
        for row, accumulators in enumerate(sums_of_span(microkernel, part, initial_sums)):
            # `packed` has negated codes, since the sum 128 * 128 * 512 fits 24 bits only with a minus.
            sums = [-total for total in unpack_sums(*accumulators)] if microkernel.unit == "packed" else accumulators
            for column, total in zip(columns, sums, strict=True):
                target = totals + (row * BLOCK + column)
                store(target, load(target, LANES, "s32") + total)

    # All rows of a GEMM have the same coding. The whole part of its shift is taken off exactly, in integers.
    for column in columns:
        correction = load(column_sums + column, LANES, "s32") * -row_trailers[0][WHOLE]
        for row in range(rows):
            store(totals + (row * BLOCK + column), correction)
    for_range(0, tile.depth, span, add_span)
    coding = reinterpret(row_trailers[0], "f32")
    for column in columns:
        step = load(column_steps + column, LANES) * coding[STEP]
        correction = load(column_sums + column, LANES) * -coding[FRACTION] * step
        for row in range(rows):
            offset = row * BLOCK + column
            store(tile.sums + offset, fma(load(totals + offset, LANES), step, correction))
    for row, column in product(range(rows), range(columns.stop, microkernel.stored_vectors * LANES, LANES)):
        store(tile.sums + (row * BLOCK + column), splat(0, LANES))
