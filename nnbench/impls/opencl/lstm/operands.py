"""Packs weights as the tensor cores' operands. operands.cl describes the formats."""

import math
from typing import NamedTuple

import numpy as np

from nnbench.impls.opencl.lstm.layer import padded
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, round_up

LOW_SCALE = 2048
CHUNK = 32


def plane_count(type: str) -> int:
    return 2 if type == "f32" else 1


def kblock_length(type: str) -> int:
    return 64 // plane_count(type)


def scale_for(greatest: float) -> float:
    """The power of two that a magnitude is divided by to lie just below 2^15."""
    return 2.0 ** max(-100, math.frexp(greatest)[1] - 15)


class Planes(NamedTuple):
    """`bits` is [plane, direction, gate, cell, k]."""

    bits: Array
    scale: float


def split(weights: Array) -> Planes:
    if weights.itemsize == 2:
        return Planes(weights.view(np.uint16)[None], 1.0)
    scale = scale_for(np.abs(weights).max(where=np.isfinite(weights), initial=0))
    scaled = weights / np.float32(scale)
    high = scaled.astype(np.float16)
    with np.errstate(invalid="ignore"):
        low = ((scaled - high) * LOW_SCALE).astype(np.float16)
    return Planes(np.stack([high, low]).view(np.uint16), scale)


def as_gates(proj: Array) -> Array:
    """Every four outputs of a projection pose as the gates of one cell."""
    directions, outputs, depth = proj.shape
    return padded(proj, round_up(outputs, 4), depth).reshape(directions, -1, 4, depth).swapaxes(1, 2)


def as_kblocks(bits: Array, cells: int, depth: int, columns: int, run: int) -> Array:
    """For tiles.cl: [direction][tile][k-block][column][128 bytes], with the columns in the order of its sums."""
    planes, directions = bits.shape[:2]
    shape = planes, directions, 2, 2, -1, columns // 16 // run, 4, run, depth * planes // 64, 8 // planes, 8
    # Within eight columns come the four lanes, each with a pair of gates.
    plane, direction, pair, gate, tile, runs, lane, cell, kblock, part, k = range(11)
    order = direction, tile, kblock, runs, cell, pair, lane, gate, plane, part, k
    parts = padded(bits, cells, depth).reshape(shape).transpose(order).reshape(-1, 64, 8)
    row, place = np.divmod(np.arange(64), 8)
    permuted: Array = parts.take(8 * row + (place ^ row), 1)
    return permuted.reshape(directions, 4 * cells // columns, -1)


def as_fragments(bits: Array, cells: int, depth: int, own_cells: int, warps: int) -> Array:
    """For bands.cl: [direction][group][fragment][work-item][16 bytes], as mma takes them."""
    chunks = ceil_div(depth, warps * CHUNK)
    shape = *bits.shape[:2], 2, 2, -1, own_cells // 8, 8, chunks, warps, 4, 2, 2, 2
    plane, direction, pair, gate, group, octet, cell, chunk, warp, lane, later, word, k = range(13)
    order = direction, group, chunk, later, plane, octet, pair, warp, cell, lane, word, gate, k
    fragments = padded(bits, cells, chunks * warps * CHUNK).reshape(shape).transpose(order)
    return fragments.reshape(*fragments.shape[:2], -1)
