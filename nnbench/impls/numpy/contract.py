"""NumPy's reductions, into the tensor itself wherever the result has its type."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.staging import StagedCall, Staging
from nnbench.plugin import Call, Device
from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import FLOATS


def reduction(problem: Contract, src: Array) -> Callable[..., Array]:
    """All but the norms take `out`."""
    if problem.alg in ("l1", "l2", *LP_NORMS):
        decline_if(
            problem.alg in LP_NORMS and (problem.eps or "power" in problem.alg),
            "NumPy's norms have no eps, and take the root",
        )
        power, wide = (
            {"l1": 1, "l2": 2}.get(problem.alg, problem.p),
            np.float32 if problem.sdt in FLOATS else np.float64,
        )
        norm = partial(np.linalg.vector_norm, axis=problem.axes, keepdims=True, ord=power)
        return lambda: np.asarray(norm(src.astype(wide, copy=False)))
    reduce = partial(getattr(np, problem.alg), src, problem.axes, keepdims=True)
    if problem.alg in ("sum", "prod", "mean"):
        exact = np.int64 if problem.alg == "sum" else np.float64
        return partial(reduce, dtype=np.float32 if problem.sdt in FLOATS else exact)
    return reduce


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    decline_if(not problem.length and problem.alg in ("max", "min", "mean"), f"NumPy has no {problem.alg} of nothing")
    staging = Staging(tensors)
    reduce = reduction(problem, staging.strided("src"))
    dst = staging.strided("dst").transpose(np.argsort(problem.source_axes))
    summed = problem.alg in ("sum", "prod", "mean") and problem.sdt in FLOATS and problem.ddt == "f32"
    direct = summed or (problem.alg in ("max", "min") and problem.sdt == problem.ddt)

    @np.errstate(all="ignore")
    def run() -> None:
        if direct:
            reduce(out=dst)
        else:
            dst[...] = convert(reduce(), problem.ddt)

    return StagedCall(run, staging)
