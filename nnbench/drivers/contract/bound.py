"""The bound of a reduction: the formula in the worst-case arithmetic, on a slab of rows at a time."""

import numpy as np

from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.expected import Expected
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.exact import EXACT
from nnbench.numerics.rounding import stored_bound
from nnbench.numerics.value import Value
from nnbench.numerics.worst_case import WorstCase
from nnbench.ref.contract import as_rows, reduce_rows
from nnbench.tensors.arrays import DTYPES, Arrays, convert
from nnbench.tensors.slabs import in_slabs

FEW_COLUMNS = 32  # NumPy reduces shorter rows faster if it goes down the columns


def expected(problem: Contract, inputs: Arrays, accuracy: Accuracy, loaded: bool) -> dict[str, Expected]:
    all_rows = as_rows(problem, inputs["src"])
    is_exact = problem.is_exact
    arithmetic = EXACT if is_exact else WorstCase(accuracy)
    value = np.empty(len(all_rows), DTYPES[problem.ddt] if is_exact else np.float64)
    bound = np.empty(len(all_rows))

    def work(slab: slice) -> None:
        rows = np.asfortranarray(all_rows[slab]) if problem.length < FEW_COLUMNS else all_rows[slab]
        result = reduce_rows(problem, Value(arithmetic, arithmetic.load(rows, problem.sdt))).held
        if is_exact:
            value[slab] = convert(result, problem.ddt)
        else:
            value[slab], bound[slab] = stored_bound(result.value, result.error(), problem.ddt)

    in_slabs(work, len(all_rows), problem.length)
    return {"dst": Expected(value.reshape(problem.dst_dims), None if is_exact else bound.reshape(problem.dst_dims))}
