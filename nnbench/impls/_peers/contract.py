"""A reduction for a library that has only row-major tensors."""

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls._arrays.staging import Staging, outer_order
from nnbench.tensors.arrays import Array


def plain_algorithm(problem: Contract) -> str:
    """Return --alg, or for an Lp norm without eps the name of the operator that it amounts to, if there is one."""
    if problem.alg not in LP_NORMS or problem.eps:
        return problem.alg
    names = {1.0: "l1", 2.0: "sum_square" if "power" in problem.alg else "l2"}
    return names.get(problem.p, problem.alg)


def in_memory_order(problem: Contract, staging: Staging) -> tuple[Array, Array, list[int]]:
    """Return src and dst with their axes in the order that src has in memory, and which of those are reduced."""
    src_order = outer_order(staging.tensors["src"])
    dst_order = tuple(problem.source_axes.index(axis) for axis in src_order)
    src = staging.dense("src", src_order).transpose(src_order)
    dst = staging.dense("dst", dst_order).transpose(dst_order)
    return src, dst, sorted(src_order.index(axis) for axis in problem.axes)
