"""The bound of a reduction: the formula in the worst-case arithmetic, on a slab of rows at a time."""

from typing import Any

import numpy as np

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.expected import Expected, Output, loosens_rounding
from nnbench.drivers.leeway import kinds_by_types
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.bounded import Bounded
from nnbench.numerics.exact import EXACT
from nnbench.numerics.value import Value
from nnbench.numerics.worst_case import WorstCase
from nnbench.ref.contract import as_rows, reduce_rows
from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import FLOATS

FEW_COLUMNS = 32  # NumPy reduces shorter rows faster if it goes down the columns


def touched_by(problem: Contract) -> set[str]:
    kinds = kinds_by_types(problem)
    if problem.alg in ("l2", *LP_NORMS):
        kinds.add("pow")
        if problem.sdt in ("f16", "bf16"):
            kinds.add("intermediates")
    if problem.sdt in FLOATS and not problem.is_exact:
        kinds.add("accumulate")
    return kinds


def wrapped_product(problem: Contract, rows: Array) -> Expected:
    """float64 loses the low bits of a large product, which are all that is left of one that wraps around."""
    low_bits = rows.astype(np.int64).prod(1).astype(DTYPES[problem.ddt])
    return Expected(low_bits.reshape(problem.dst_dims))


def expected(problem: Contract, inputs: Arrays, accuracy: Accuracy, loaded: bool) -> dict[str, Expected]:
    all_rows = as_rows(problem, inputs["src"])
    has_integers = problem.sdt not in FLOATS
    is_exact = problem.is_exact and not (accuracy.ints_as_f32 and has_integers)
    arithmetic = EXACT if is_exact else WorstCase(accuracy)

    def result_of(slab: slice) -> Any:
        rows = np.asfortranarray(all_rows[slab]) if problem.length < FEW_COLUMNS else all_rows[slab]
        return reduce_rows(problem, Value(arithmetic, arithmetic.load(rows, problem.sdt))).held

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
