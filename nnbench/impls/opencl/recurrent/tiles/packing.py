"""Packs weights for the tiled products."""

import numpy as np

from nnbench.impls.opencl.recurrent.layer import padded
from nnbench.impls.opencl.recurrent.operands import Format, rearranged
from nnbench.tensors.arrays import Array


def swizzled(vectors: Array) -> Array:
    """Moves vector v of column c to the place v ^ c, within every eight columns of eight vectors."""
    column, place = np.divmod(np.arange(64), 8)
    result: Array = vectors.reshape(-1, 64, 8).take(8 * column + (place ^ column), 1)
    return result


def as_kblocks(bits: Array, format: Format, cells: int, depth: int, columns: int, run: int) -> Array:
    """Returns [direction][tile][k-block], ordered so that each of a warp's four lanes across gets runs of cells."""
    planes, directions = bits.shape[:2]
    tiles = 4 * cells // columns
    matrix = padded(bits, cells, depth)
    by_gate = {"plane": planes, "direction": directions, "pair": 2, "gate": 2}
    by_cell = {"tile": tiles, "run": columns // 16 // run, "lane": 4, "cell": run}
    sizes = {**by_gate, **by_cell, "kblock": depth // format.kblock}
    if format.is_fma:
        order = "plane direction tile kblock k run cell lane pair gate"
        kblocks = rearranged(matrix, {**sizes, "k": format.kblock}, order)
    else:
        order = "direction tile kblock run cell pair lane gate plane vector k"
        kblocks = swizzled(rearranged(matrix, {**sizes, "vector": 8 // planes, "k": 8}, order))
    return kblocks.reshape(directions, tiles, -1)
