"""The bound of a reduction: the formula in the worst-case arithmetic, on a slab of rows at a time.

Post-ops go on from there in the arithmetic of intervals.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.expected import Expected, Output, loosens_rounding
from nnbench.drivers.leeway import OF_FLOATS, kinds_by_types, narrowest_float
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.bounded import Bounded, Stored
from nnbench.numerics.exact import EXACT
from nnbench.numerics.intervals import Interval, Intervals
from nnbench.numerics.value import Value
from nnbench.numerics.worst_case import WorstCase
from nnbench.ref.contract import as_rows, reduce_rows
from nnbench.ref.post_ops import post_ops
from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import FLOATS

FEW_COLUMNS = 32  # NumPy reduces shorter rows faster if it goes down the columns
# The kinds of allowance for a post-op's function.
POWERS = ("exp", "pow", "sqrt")
ACTIVATIONS = ("elu", "gelu_erf", "gelu_tanh", "logistic", "mish", "soft_relu", "swish", "tanh")


def touched_by(problem: Contract) -> set[str]:
    kinds = kinds_by_types(problem)
    if problem.alg in ("l2", *LP_NORMS):
        kinds.add("pow")
        if problem.sdt in ("f16", "bf16"):
            kinds.add("intermediates")
    if problem.sdt in FLOATS and not problem.is_exact:
        kinds.add("accumulate")
    if problem.attr_post_ops:
        kinds.update(OF_FLOATS)
        if narrowest_float(problem) != "f32":
            kinds.add("intermediates")
    kinds.update("pow" for op in problem.attr_post_ops if op.name in POWERS)
    kinds.update("activations" for op in problem.attr_post_ops if op.name in ACTIVATIONS)
    return kinds


def wrapped_product(problem: Contract, rows: Array) -> Expected:
    """float64 loses the low bits of a large product, which are all that is left of one that wraps around."""
    low_bits = rows.astype(np.int64).prod(1).astype(DTYPES[problem.ddt])
    return Expected(low_bits.reshape(problem.dst_dims))


def through_post_ops(
    problem: Contract, inputs: Arrays, accuracy: Accuracy, result_of: Callable[[slice], Bounded | Array]
) -> Expected:
    """`result_of` gives the reduction of some rows, as a plain array if it is exact."""
    arithmetic = Intervals(accuracy)
    count = math.prod(problem.dst_dims)
    results = Interval(np.empty(count), np.empty(count), np.empty(count), np.empty(count, np.uint8))
    operands = {name: np.broadcast_to(inputs[name], problem.dst_dims).reshape(-1) for name in inputs.keys() - {"src"}}
    output = Output((count,), problem.ddt, accuracy)

    def reduce(slab: slice) -> None:
        result = result_of(slab)
        interval = (
            Interval.of(result) if isinstance(result, Bounded) else arithmetic.operand(Stored(result, problem.sdt))
        )
        for whole, part in zip(results, interval, strict=True):
            whole[slab] = part

    def finish(slab: slice) -> None:
        y = Value(arithmetic, Interval(*(whole[slab] for whole in results)))
        given = {name: Value(arithmetic, Stored(x[slab], problem.inputs[name].type)) for name, x in operands.items()}
        output.put(slab, post_ops(problem, y, given).operand.bounded())

    in_slabs(reduce, count, problem.length)
    in_slabs(finish, count)
    return output.expected(problem.dst_dims)


def expected(problem: Contract, inputs: Arrays, accuracy: Accuracy, loaded: bool) -> dict[str, Expected]:
    all_rows = as_rows(problem, inputs["src"])
    has_integers = problem.sdt not in FLOATS
    is_exact = problem.is_exact and not (accuracy.ints_as_f32 and has_integers)
    arithmetic = EXACT if is_exact else WorstCase(accuracy)

    def result_of(slab: slice) -> Any:
        rows = np.asfortranarray(all_rows[slab]) if problem.length < FEW_COLUMNS else all_rows[slab]
        return reduce_rows(problem, Value(arithmetic, arithmetic.load(rows, problem.sdt))).held

    if problem.attr_post_ops:
        return {"dst": through_post_ops(problem, inputs, accuracy, result_of)}
    if is_exact and not loosens_rounding(problem.ddt, accuracy):
        parts = in_slabs(lambda slab: convert(result_of(slab), problem.ddt), len(all_rows), problem.length)
        value = np.concatenate(parts) if parts else np.empty(0, DTYPES[problem.ddt])
        return {"dst": Expected(value.reshape(problem.dst_dims))}

    output = Output((len(all_rows),), problem.ddt, accuracy)

    def work(slab: slice) -> None:
        result = result_of(slab)
        output.put(slab, Bounded(result) if is_exact else result)

    in_slabs(work, len(all_rows), problem.length)
    dst = output.expected(problem.dst_dims)
    if accuracy.wrap and has_integers and problem.alg == "prod":
        dst = dst._replace(also=(*dst.also, wrapped_product(problem, all_rows)))
    return {"dst": dst}
