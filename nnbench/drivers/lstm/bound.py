"""How far a correct LSTM may lie from the reference: what a `BoundedCell` finds, widened near chaos."""

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.drivers.lstm.bounded_cell import BoundedCell
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.lstm.variants import SHADOWS
from nnbench.ref.lstm import lstm
from nnbench.tensors.arrays import Array, Arrays

SHADOW_SHARE = 0.7  # of the bound, which correct LSTMs use at most on calm data
FEW_CELLS = 16


def is_calm(problem: Lstm) -> bool:
    """Whether generated data is far from chaos.

    Over some steps, a peephole or a norm can amplify an error. So can a few cells that hover between two stable states.
    """
    may_amplify = bool({"peep", "ln"} & set(problem.with_)) or min(problem.dhc, problem.dic) < FEW_CELLS
    return problem.is_tame and (problem.t <= 8 or not may_amplify)


def widening(problem: Lstm, inputs: Arrays, results: dict[str, tuple[Array, Array]]) -> float:
    """Near chaos, errors grow in ways that variances miss. A few correct LSTMs show by how much."""
    used = 0.0
    for shadow in SHADOWS:
        for name, values in shadow(problem, inputs).items():
            shares = np.abs(values - results[name][0]) / results[name][1]
            used = max(used, shares.max(initial=0, where=np.isfinite(shares)))
    return max(1, min((used / SHADOW_SHARE) ** 4, 20 * used))


def expected(problem: Lstm, inputs: Arrays, loaded: bool) -> dict[str, Expected]:
    # A variance that overflowed may have become NaN; either way the bound says nothing.
    results = {
        name: (value, np.where(np.isnan(variance), np.inf, np.sqrt(variance)))
        for name, (value, variance) in lstm(problem, inputs, BoundedCell).items()
    }
    if not loaded and is_calm(problem):
        return {name: Expected(*pair) for name, pair in results.items()}
    if not loaded or all(np.isfinite(values).all() for values in inputs.values()):
        for value, bound in results.values():  # float64 overflows later than a kernel, and in other ways
            value[np.isinf(bound) & ~np.isfinite(value)] = 0
    factor = widening(problem, inputs, results)
    return {name: Expected(value, factor * bound) for name, (value, bound) in results.items()}
