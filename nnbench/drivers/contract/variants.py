"""Right reductions: f32 accumulators in many orders."""

import numpy as np

from nnbench.drivers.contract.operands import after_post_ops
from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.faults import Compute, Variant, computed_in, reference
from nnbench.numerics import orders
from nnbench.numerics.arithmetic import Arithmetic, Reduction
from nnbench.numerics.exact import Emulated, power_by_exp
from nnbench.numerics.functions import activate
from nnbench.numerics.rounding import flushed, nudged
from nnbench.ref.contract import finish_norm
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.types import FLOATS, USUAL_FLOATS


def finish(problem: Contract, total: Array) -> Array:
    """Go from the sum of a row's terms to its result, for the data and the faults that choose that sum."""
    if problem.alg == "mean":
        return total / np.float64(problem.length)
    return total if problem.alg == "sum" else np.asarray(finish_norm(problem, total))


def dividing_first(reduction: Reduction, rows: Array) -> Array:
    return orders.serial(np.add, rows.astype(np.float32) / np.float32(rows.shape[1]))


def flushing(problem: Contract, inputs: Arrays) -> Arrays:
    dst = reference(problem, inputs | {"src": flushed(inputs["src"], problem.sdt)})["dst"]
    return {"dst": flushed(convert(dst, problem.ddt), problem.ddt)}


def post_ops_in(arithmetic: Arithmetic[Array]) -> Compute:
    """Return the exact reduction, rounded to f32, and then the post-ops in another arithmetic."""

    def compute(problem: Contract, inputs: Arrays) -> Arrays:
        results = reference(problem.replace(attr_post_ops=()), inputs)["dst"].astype(np.float32)
        return {"dst": after_post_ops(problem, results, inputs, arithmetic)}

    return compute


def with_nudged_functions(ulps: int) -> Arithmetic[Array]:
    def function(ufunc: np.ufunc, x: Array) -> Array:
        return np.rint(x) if ufunc is np.rint else nudged(ufunc(x), ulps)

    return Emulated().replacing(
        function=function,
        activate=lambda *arguments: nudged(activate(*arguments), ulps),
        divide=lambda a, b: a * (1 / b),
    )


def has_post_ops(problem: Contract) -> bool:
    return bool(problem.attr_post_ops)


def accumulates(problem: Contract) -> bool:
    return not problem.is_exact and problem.length > 0


VARIANTS = [
    Variant("a serial f32 sum", computed_in(Emulated(orders.serial)), accumulates),
    Variant("a serial f32 sum from the end", computed_in(Emulated(orders.backwards)), accumulates),
    Variant("a pairwise f32 sum", computed_in(Emulated(orders.pairwise)), accumulates),
    Variant("an f32 sum of blocks", computed_in(Emulated(orders.blocked)), accumulates),
    Variant("an f32 sum in 16 lanes", computed_in(Emulated(orders.by_lanes)), accumulates),
    Variant("an f32 sum from the least magnitude up", computed_in(Emulated(orders.least_first)), accumulates),
    Variant(
        "a mean that divides first",
        computed_in(Emulated().replacing(reduce=dividing_first)),
        lambda p: accumulates(p) and p.alg == "mean" and p.sdt in FLOATS,
    ),
    Variant(
        "pow as exp of log",
        computed_in(Emulated(orders.serial).replacing(power=power_by_exp)),
        lambda p: accumulates(p) and p.alg in LP_NORMS and p.p not in (1, 2),
    ),
    Variant("subnormals flushed", flushing, lambda p: {p.sdt, p.ddt} <= {*USUAL_FLOATS}),
    Variant("post-ops in f32", post_ops_in(Emulated()), has_post_ops),
    Variant(
        "post-ops with functions 4 ulps high, and reciprocals", post_ops_in(with_nudged_functions(4)), has_post_ops
    ),
    Variant(
        "post-ops with functions 4 ulps low, and reciprocals", post_ops_in(with_nudged_functions(-4)), has_post_ops
    ),
]
