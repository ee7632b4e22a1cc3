"""A reduction for a library that has only row-major tensors, and as a formula for a compiler."""

from typing import Any

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls._arrays.staging import Staging, outer_order
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.formulas import Formula, Library, contract_formula, converted, reduced
from nnbench.impls._peers.post_ops import Operators, chain_of, operand_tensors
from nnbench.tensors.spec import old
from nnbench.tensors.tensor import Tensors


def plain_algorithm(problem: Contract) -> str:
    """Return --alg, or for an Lp norm without eps the name of the operator that it amounts to, if there is one."""
    if problem.alg not in LP_NORMS or problem.eps:
        return problem.alg
    names = {1.0: "l1", 2.0: "sum_square" if "power" in problem.alg else "l2"}
    return names.get(problem.p, problem.alg)


class GraphOperands(Staging):
    """The tensors for a graph, all with their axes in the order that src has in memory.

    A graph's output may not share memory with an input, so the old dst is copied into one, untimed.
    """

    def __init__(self, problem: Contract, tensors: Tensors) -> None:
        super().__init__(tensors)
        decline_if(problem.attr_post_ops and {problem.sdt, problem.ddt} != {"f32"}, "it is given post-ops only in f32")
        src_order = outer_order(tensors["src"])
        order = tuple(problem.source_axes.index(axis) for axis in src_order)
        self.src = self.dense("src", src_order).transpose(src_order)
        self.dst = self.dense("dst", order).transpose(order)
        self.reduced_axes = sorted(src_order.index(axis) for axis in problem.axes)
        self.operands = {
            name: self.dst.copy() if tensor == "dst" else self.dense(tensor, order).transpose(order)
            for name, tensor in operand_tensors(problem).items()
        }

    def upload(self) -> None:
        super().upload()
        if old("dst") in self.operands:
            self.operands[old("dst")][...] = self.dst


def fused_formula(operators: Operators, library: Library, problem: Contract) -> Formula:
    """The reduction, its post-ops and its conversions."""
    plain = contract_formula(library, problem)
    if not problem.attr_post_ops:
        return plain
    chain = chain_of(operators, problem)
    names = list(operand_tensors(problem))
    length = problem.length

    def formula(src: Any, *operands: Any) -> Any:
        result, _ = reduced(library, problem, length, src)
        y = library.cast(result, "float32").reshape(problem.dst_dims)
        return converted(library, chain(y, dict(zip(names, operands, strict=True))), "f32", problem.ddt)

    return formula
