"""A reduction for a library that has only row-major tensors."""

from nnbench.drivers.contract.problem import Contract
from nnbench.impls._arrays.staging import Staging, outer_order
from nnbench.tensors.arrays import Array


def in_memory_order(problem: Contract, staging: Staging) -> tuple[Array, Array, list[int]]:
    """Return src and dst with their axes in the order that src has in memory, and which of those are reduced."""
    src_order = outer_order(staging.tensors["src"])
    dst_order = tuple(problem.source_axes.index(axis) for axis in src_order)
    src = staging.dense("src", src_order).transpose(src_order)
    dst = staging.dense("dst", dst_order).transpose(dst_order)
    return src, dst, sorted(src_order.index(axis) for axis in problem.axes)
