"""The allowances that concern what goes into a formula and what comes out, whatever the formula is."""

from collections.abc import Callable, Collection

import numpy as np

from nnbench.allowances import ARGUMENTS
from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected, Results
from nnbench.numerics.arithmetic import Reduction
from nnbench.numerics.exact import Exact
from nnbench.numerics.rounding import flushed
from nnbench.numerics.value import Formula, evaluate
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import F8_TYPES, FLOATS, TYPES, USUAL_FLOATS

OF_MEMORY = ("aligned", "overread")
OF_INTEGER_RESULTS = ("truncate", "wrap")
OF_FLOATS = ("finite", "flush")
OF_TYPES = (*OF_INTEGER_RESULTS, *OF_FLOATS, "ints-as-f32", "saturate")


def kinds_by_types(problem: Problem) -> set[str]:
    """Return the kinds of allowance that can touch a problem because of its tensors' types alone."""
    is_float = {name: spec.type in FLOATS for name, spec in problem.tensors.items() if name not in problem.size_inputs}
    kinds: set[str] = set()
    if any(is_float.values()):
        kinds.update(OF_FLOATS)
    if not all(is_float.values()):
        kinds.add("ints-as-f32")
    if not all(is_float[name] for name in problem.outputs):
        kinds.update(OF_INTEGER_RESULTS)
    if any(spec.type in F8_TYPES for spec in problem.outputs.values()):
        kinds.add("saturate")
    return kinds


def narrowest_float(problem: Problem) -> str:
    types = [spec.type for spec in problem.inputs.values() if spec.type in USUAL_FLOATS]
    return max(["f32", *types], key=lambda type: TYPES[type].unit)


def kinds_of_any_formula(problem: Problem) -> Collection[str]:
    return kinds_by_types(problem) | (ARGUMENTS.keys() - {*OF_TYPES, *OF_MEMORY})


class Tainting(Exact):
    """A NaN passes through every operation, even through those that test a value."""

    def reduce_piece(self, reduction: Reduction, rows: Array) -> Array:
        return np.where(np.isnan(self.operand(rows)).any(1), np.nan, super().reduce_piece(reduction, rows))

    def compare(self, ufunc: np.ufunc, a: Array, b: Array) -> Array:
        return np.where(np.isnan(a) | np.isnan(b), np.nan, super().compare(ufunc, a, b))

    def select(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(np.isnan(condition), np.nan, super().select(condition, a, b))


def with_finite(formula: Formula, problem: Problem, inputs: Arrays, results: Results) -> Results:
    """Leave unjudged what is not finite, what may overflow, and what depends on an input that is not finite."""
    tainted = {
        name: np.where(np.isfinite(values), values, values.dtype.type(np.nan))
        for name, values in inputs.items()
        if problem.inputs[name].type in FLOATS and not np.isfinite(values).all()
    }
    reached = evaluate(formula, problem, inputs | tainted, Tainting()) if tainted else {}
    wider = {}
    for name, expected in results.items():
        type = problem.outputs[name].type
        unjudged = np.zeros(expected.value.shape, bool)
        if type in FLOATS:
            reach = np.abs(expected.value.astype(np.float64, copy=False))
            if expected.bound is not None:
                reach += expected.bound
            unjudged |= ~(reach <= TYPES[type].greatest)
        if expected.overflow is not None:
            unjudged |= expected.overflow != 0
        if tainted:
            unjudged |= np.isnan(reached[name])
        wider[name] = expected._replace(unjudged=unjudged) if unjudged.any() else expected
    return wider


def with_flush(expect: Callable[[Arrays], Results], problem: Problem, inputs: Arrays, results: Results) -> Results:
    """Judge a copy like any computed result, and accept what follows from inputs without subnormals too."""
    changed = {}
    for name, spec in problem.inputs.items():
        values = inputs[name]
        if spec.type in FLOATS and ((np.abs(values) < TYPES[spec.type].tiny) & (values != 0)).any():
            changed[name] = flushed(values, spec.type)
    wider = {name: expected._replace(copied=False) for name, expected in results.items()}
    for name, expected in wider.items():
        if problem.outputs[name].type in F8_TYPES:
            is_subnormal = np.abs(expected.value) - expected.full_bound() < TYPES[problem.outputs[name].type].tiny
            zero = Expected(np.where(is_subnormal, 0, expected.value), np.zeros(is_subnormal.shape))
            wider[name] = expected._replace(also=(*expected.also, zero))
    if not changed:
        return wider
    tiny = max(TYPES[problem.inputs[name].type].tiny for name in changed)
    for name, other in expect(inputs | changed).items():
        if other.bound is None and not other.copied:
            # A max that compares subnormals as 0 may pick any of them.
            value = other.value.astype(np.float64)
            other = Expected(value, np.where(value == 0, tiny, 0))
        wider[name] = wider[name]._replace(also=(*wider[name].also, other._replace(copied=False)))
    return wider
