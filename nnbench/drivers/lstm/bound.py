"""The bound of an LSTM: the formula in the statistical arithmetic, widened where the network may be chaotic."""

from collections.abc import Sequence

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.drivers.faults import Compute, computed_in
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.lstm.variants import WITNESSES
from nnbench.numerics.accuracy import STRICT, Accuracy
from nnbench.numerics.allowed import using
from nnbench.numerics.statistical import Statistical
from nnbench.ref.lstm import lstm
from nnbench.tensors.arrays import Array, Arrays

FEW_CELLS = 16  # fewer can hover between two stable states, and amplify an error
FEW_STEPS = 8  # too few for a peephole, a norm or a few cells to amplify an error much
USUAL_SHARE = 0.7  # of the bound, which the witnesses use at most on stable problems
# Beyond that share, the bound grows with this power of the excess, but by at most this many times the share used.
WIDENING_POWER = 4
MOST_HEADROOM = 20
Results = dict[str, tuple[Array, Array]]  # the value and the bound of each output


def touched_by(problem: Lstm) -> list[str]:
    """To round an operand to a type that already holds it changes nothing."""
    names = ["activations", "accumulate", "finite"]
    if "ln" in problem.with_:
        names.append("pow")
    if problem.dt == "f32":
        names.append("products")
    elif problem.dt == "f16":
        names.append("products:bf16")
    return names


def is_stable(problem: Lstm) -> bool:
    """Tell whether the problem is far from chaos on generated data."""
    may_amplify = bool({"peep", "ln"} & set(problem.with_)) or min(problem.dhc, problem.dic) < FEW_CELLS
    return problem.has_bounded_state and (problem.t <= FEW_STEPS or not may_amplify)


def is_wider(accuracy: Accuracy) -> bool:
    return accuracy.lean > STRICT.lean


def share_used(witnesses: Sequence[Compute], problem: Lstm, inputs: Arrays, results: Results) -> float:
    used = 0.0
    for witness in witnesses:
        for name, values in witness(problem, inputs).items():
            value, bound = results[name]
            shares = np.abs(values - value) / bound
            used = max(used, shares.max(initial=0, where=np.isfinite(shares)))
    return used


def with_biased_allowances(problem: Lstm, inputs: Arrays, results: Results, accuracy: Accuracy) -> Results:
    """Functions may err to one side in every cell, which variances miss. Two LSTMs that do so show by how much."""
    witnesses = [computed_in(using(accuracy, sign)) for sign in (1, -1)]
    factor = max(1, share_used(witnesses, problem, inputs, results) / USUAL_SHARE)
    return {name: (value, factor * bound) for name, (value, bound) in results.items()}


def widening(problem: Lstm, inputs: Arrays, results: Results, accuracy: Accuracy) -> float:
    """Near chaos, errors grow in ways that variances miss. A few correct LSTMs show by what factor."""
    allowed = [computed_in(using(accuracy))] if accuracy.narrows_more_than(STRICT) else []
    used = share_used([*WITNESSES, *allowed], problem, inputs, results)
    return max(1, min((used / USUAL_SHARE) ** WIDENING_POWER, MOST_HEADROOM * used))


def expected(problem: Lstm, inputs: Arrays, accuracy: Accuracy, loaded: bool) -> dict[str, Expected]:
    types = (problem.dt, problem.cdt or problem.dt)
    arithmetic = Statistical(accuracy, types, may_overflow=not problem.has_bounded_state)
    results = {}
    for name, held in lstm(problem, inputs, arithmetic).items():
        result = arithmetic.operand(held)
        squared_bound = result.full_squared_bound()
        # After an overflow, the bound says nothing.
        bound = np.where(np.isnan(squared_bound), np.inf, np.sqrt(squared_bound))
        results[name] = (np.ascontiguousarray(result.value), bound)
    if accuracy.activation_allowance or accuracy.power_allowance:
        results = with_biased_allowances(problem, inputs, results, accuracy)
    if not loaded and is_stable(problem):
        return {name: Expected(value, bound) for name, (value, bound) in results.items()}
    if not loaded or all(np.isfinite(values).all() for values in inputs.values()):
        # float64 overflows later than a kernel and in other ways, so its NaN and infinity need not be met.
        for value, bound in results.values():
            value[np.isinf(bound) & ~np.isfinite(value)] = 0
    factor = widening(problem, inputs, results, accuracy)
    widened = {name: Expected(value, factor * bound) for name, (value, bound) in results.items()}
    if not is_wider(accuracy):
        return widened
    # The witnesses use less of a wider bound, so the factor may be smaller. But an allowance must narrow nothing.
    strict = expected(problem, inputs, STRICT, loaded)
    return {name: own._replace(also=(strict[name],)) for name, own in widened.items()}
