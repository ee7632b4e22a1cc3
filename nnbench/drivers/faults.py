"""Wrong kernels and unusual right ones, as functions of logical arrays.

The audit sends both through the check, and a diagnosis compares a failure with the wrong ones.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nnbench.drivers import primitive_for
from nnbench.drivers.base import Problem
from nnbench.numerics.arithmetic import Arithmetic
from nnbench.numerics.exact import EXACT
from nnbench.numerics.rounding import truncated
from nnbench.numerics.value import evaluate
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.tensor import Tensor

Compute = Callable[[Any, Arrays], Arrays]
Rule = Callable[[Any], object]
Probe = tuple[Any, Arrays]  # a problem, and float64 inputs that owe nothing to the check's own data


def always(problem: Problem) -> bool:
    return True


class Fault(NamedTuple):
    """It applies to a problem if `when` holds and, where it is `probed`, it changes the result of some probe."""

    kind: str
    name: str
    compute: Compute
    when: Rule = always
    probed: bool | Rule = True

    def is_probed_on(self, problem: Problem) -> bool:
        return bool(self.probed(problem) if callable(self.probed) else self.probed)


class Variant(NamedTuple):
    name: str
    compute: Compute
    when: Rule = always


def normal_inputs(problem: Problem, rng: Generator, scale: float = 1) -> Arrays:
    return {name: scale * rng.standard_normal(spec.dims) for name, spec in problem.inputs.items()}


def reference(problem: Problem, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> Arrays:
    return evaluate(primitive_for(problem).formula, problem, inputs, arithmetic)


def computed_in(arithmetic: Arithmetic[Any]) -> Compute:
    """Return the primitive's own formula, in another arithmetic."""
    return lambda problem, inputs: reference(problem, inputs, arithmetic)


def with_rules(**rules: Callable[..., Any]) -> Compute:
    """Return the reference with other rules for some operations. Each rule gets the problem first."""

    def compute(problem: Problem, inputs: Arrays) -> Arrays:
        bound_rules = {name: partial(rule, problem) for name, rule in rules.items()}
        return reference(problem, inputs, EXACT.replacing(**bound_rules))

    return compute


def with_options(**changes: Any) -> Compute:
    """Return the reference of another problem. A change is a value, or a function of the problem."""

    def compute(problem: Problem, inputs: Arrays) -> Arrays:
        values = {key: change(problem) if callable(change) else change for key, change in changes.items()}
        return reference(problem.replace(**values), inputs)

    return compute


def truncating(problem: Problem, inputs: Arrays) -> Arrays:
    results = reference(problem, inputs)
    return {name: truncated(values, problem.outputs[name].type) for name, values in results.items()}


def as_if_plain(values: Array, spec: TensorSpec) -> Array:
    """Return what a kernel reads if it ignores the layout."""
    tensor = Tensor(spec._replace(type="s32"))
    # Each stored element gets its logical place, counted from 1. The padding gets 0.
    tensor.data.fill(0)
    tensor.write(np.arange(1, values.size + 1, dtype=np.int32).reshape(spec.dims))
    return np.append(values.dtype.type(0), values)[tensor.data[: math.prod(spec.dims)]].reshape(spec.dims)
