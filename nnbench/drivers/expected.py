"""What an output must be: the reference's value, and how far from it each element may lie."""

from typing import NamedTuple

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.bounded import Bounded, Stored
from nnbench.numerics.rounding import stored_bound
from nnbench.numerics.value import Formula, evaluate
from nnbench.numerics.worst_case import WorstCase
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.slabs import in_slabs


class Expected(NamedTuple):
    value: Array
    bound: Array | None = None  # None: `value` is in the output's type, and has to be met exactly
    copied: bool = False  # no arithmetic was done, so subnormals and the sign of zero must survive too


def expected_of(result: Stored | Bounded, type: str) -> Expected:
    """Allow for the last rounding of a result, to its tensor's type."""
    if isinstance(result, Stored):
        return Expected(convert(result.value, type), copied=result.type == type)
    errors = result.optional_error()
    if errors is None or not errors.any():
        return Expected(convert(result.value, type))
    error = errors.flatten()
    value = result.value.flatten()

    def work(slab: slice) -> None:
        value[slab], error[slab] = stored_bound(value[slab], error[slab], type)

    in_slabs(work, value.size)
    return Expected(value.reshape(result.value.shape), error.reshape(result.value.shape))


@np.errstate(all="ignore")
def worst_case(formula: Formula, problem: Problem, inputs: Arrays, accuracy: Accuracy) -> dict[str, Expected]:
    """Derive the bounds from the formula, operation by operation."""
    results = evaluate(formula, problem, inputs, WorstCase(accuracy))
    if results.keys() != problem.outputs.keys():
        raise ValueError(f"the formula gives {', '.join(results)}, but the outputs are {', '.join(problem.outputs)}")
    for name, spec in problem.outputs.items():
        if results[name].value.shape != spec.dims:
            raise ValueError(f"the formula gives {name} the shape {results[name].value.shape}, not {spec.dims}")
    return {name: expected_of(results[name], spec.type) for name, spec in problem.outputs.items()}
