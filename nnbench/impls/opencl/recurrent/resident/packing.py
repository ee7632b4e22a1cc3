"""Packs weights as [direction][group][fragment][work-item], for mma.cl and fma.cl."""

from nnbench.impls.opencl.recurrent.layer import padded
from nnbench.impls.opencl.recurrent.operands import CHUNK, rearranged
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div


def as_mma_fragments(bits: Array, cells: int, depth: int, own_cells: int, warps: int) -> Array:
    planes, directions = bits.shape[:2]
    groups = cells // own_cells
    chunks = ceil_div(depth, warps * CHUNK)
    by_gate = {"plane": planes, "direction": directions, "pair": 2, "gate": 2}
    by_cell = {"group": groups, "octet": own_cells // 8, "cell": 8}
    by_k = {"chunk": chunks, "warp": warps, "lane": 4, "half": 2, "word": 2, "k": 2}
    order = "direction group chunk half plane octet pair warp cell lane word gate k"
    fragments = rearranged(padded(bits, cells, chunks * warps * CHUNK), by_gate | by_cell | by_k, order)
    return fragments.reshape(directions, groups, -1)


def as_fma_fragments(bits: Array, cells: int, depth: int, own_cells: int, slices: int) -> Array:
    directions = bits.shape[1]
    groups = cells // own_cells
    chunks = ceil_div(depth, 4 * slices)
    by_cell = {"direction": directions, "gate": 4, "group": groups, "cell": own_cells}
    by_k = {"chunk": chunks, "slice": slices, "k": 4}
    order = "direction group chunk k slice cell gate"
    fragments = rearranged(padded(bits, cells, chunks * slices * 4), by_cell | by_k, order)
    return fragments.reshape(directions, groups, -1)
