"""NumPy's reductions, into the tensor itself wherever the result has its type."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.device import ArrayDevice
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.post_ops import array_operators, chain_of, operand_tensors
from nnbench.plugin import Call
from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import FLOATS

ARITHMETIC = ("sum", "prod", "mean")  # these take the type of their accumulator
OPERATORS: dict[str, Callable[..., Any]] = array_operators(np) | {
    "to_f32": lambda values: values.astype(np.float32, copy=False),
    "relu": partial(np.maximum, 0),
    "softplus": partial(np.logaddexp, 0),
}


def norm(problem: Contract, src: Array) -> Callable[[], Array]:
    decline_if(
        problem.alg in LP_NORMS and (problem.eps or "power" in problem.alg),
        "NumPy's norms have no eps, and take the root",
    )
    accumulator = np.float32 if problem.sdt in FLOATS else np.float64
    vector_norm = partial(np.linalg.vector_norm, axis=problem.axes, keepdims=True, ord=problem.power)
    return lambda: np.asarray(vector_norm(src.astype(accumulator, copy=False)))


def reduction(problem: Contract, src: Array) -> Callable[..., Array]:
    """Return a function that reduces `src`. Unless it is a norm, it takes `out`."""
    if problem.alg in ("l1", "l2", *LP_NORMS):
        return norm(problem, src)
    reduce = partial(getattr(np, problem.alg), src, problem.axes, keepdims=True)
    if problem.alg not in ARITHMETIC:
        return reduce
    if problem.sdt in FLOATS:
        return partial(reduce, dtype=np.float32)
    return partial(reduce, dtype=np.int64 if problem.alg == "sum" else np.float64)


def with_post_ops(problem: Contract, reduce: Callable[[], Array], operands: Operands) -> Call:
    chain = chain_of(OPERATORS, problem)
    taken = {name: operands.take(name) for name in problem.tensors if name != "src"}
    given = {name: taken[tensor] for name, tensor in operand_tensors(problem).items()}

    def run() -> None:
        result = OPERATORS["to_f32"](reduce()).transpose(problem.source_axes)
        taken["dst"][...] = convert(chain(result, given), problem.ddt)

    return ArrayCall(run, operands, partial(np.errstate, all="ignore"))


def contract(problem: Contract, tensors: Tensors, device: ArrayDevice) -> Call:
    decline_if(not problem.length and problem.alg in ("max", "min", "mean"), f"NumPy has no {problem.alg} of nothing")
    operands = Operands(tensors, device)
    reduce = reduction(problem, operands.take("src"))
    if problem.attr_post_ops:
        return with_post_ops(problem, reduce, operands)
    dst = operands.take("dst").transpose(np.argsort(problem.source_axes))
    if problem.alg in ARITHMETIC:
        writes_dst = problem.sdt in FLOATS and problem.ddt == "f32"
    else:
        writes_dst = problem.alg in ("max", "min") and problem.sdt == problem.ddt

    def run() -> None:
        if writes_dst:
            reduce(out=dst)
        else:
            dst[...] = convert(reduce(), problem.ddt)

    return ArrayCall(run, operands)
