"""The bound of a recurrent network: its formula in the statistical arithmetic, widened where it may be chaotic."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nnbench.drivers.expected import Expected, Results
from nnbench.drivers.faults import Compute, computed_in, reference
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.drivers.recurrent.scales import has_wide_cell
from nnbench.drivers.recurrent.variants import WITNESSES
from nnbench.numerics.accuracy import STRICT, Accuracy
from nnbench.numerics.allowed import using
from nnbench.numerics.bounded import Special, flagged
from nnbench.numerics.overflowing import Overflowing
from nnbench.numerics.statistical import Noisy, Statistical
from nnbench.tensors.arrays import Array, Arrays

FEW_CELLS = 16  # fewer can hover between two stable states, and amplify an error
FEW_STEPS = 8  # too few for a peephole, a norm or a few cells to amplify an error much
USUAL_SHARE = 0.7  # of the bound, which the witnesses use at most on stable problems
# Beyond that share, the bound grows with this power of the excess, but by at most this many times the share used.
WIDENING_POWER = 4
MOST_HEADROOM = 20
NOT_FINITE = Special.POSITIVE | Special.NEGATIVE | Special.NAN


def touched_by(problem: Recurrent) -> list[str]:
    """To round an operand to a type that already holds it changes nothing."""
    names = ["activations", "accumulate", "finite"]
    if "ln" in problem.with_:
        names.append("pow")
    if has_wide_cell(problem):
        names.append("intermediates")
    if problem.dt == "f32":
        names.append("products")
    elif problem.dt == "f16":
        names.append("products:bf16")
    return names


def is_stable(problem: Recurrent) -> bool:
    """Tell whether the problem is far from chaos on generated data."""
    may_amplify = bool({"peep", "ln"} & set(problem.with_)) or min(problem.dhc, problem.dic) < FEW_CELLS
    return problem.has_bounded_state and (problem.t <= FEW_STEPS or not may_amplify)


def share_used(outputs: Sequence[Arrays], results: Results, after_overflow: bool) -> float:
    """Return the largest error / bound of some networks, in the elements that follow an overflow or in the others."""
    used = 0.0
    for name, result in results.items():
        follows_overflow = np.zeros((), bool) if result.overflow is None else result.overflow != 0
        for output in outputs:
            shares = np.abs(output[name] - result.value) / result.full_bound()
            used = max(used, shares.max(initial=0, where=np.isfinite(shares) & (follows_overflow == after_overflow)))
    return used


def widened(results: Results, outputs: Sequence[Arrays], factor_of: Callable[[float], float]) -> Results:
    """Multiply the bounds by a factor for the share that some correct networks use. An overflow widens only its own."""
    usual = max(1, factor_of(share_used(outputs, results, after_overflow=False)))
    wider = {}
    for name, result in results.items():
        factor: Array | float = usual
        if result.overflow is not None:
            own = factor_of(share_used(outputs, results, after_overflow=True))
            factor = np.where(result.overflow, max(usual, own), usual)
        wider[name] = result._replace(bound=factor * result.full_bound())
    return wider


def chaos_factor(share: float) -> float:
    return min((share / USUAL_SHARE) ** WIDENING_POWER, MOST_HEADROOM * share)


def expected_of(result: Noisy) -> Expected:
    overflow = None if result.overflow is None else np.ascontiguousarray(flagged(result.overflow, NOT_FINITE))
    return Expected(np.ascontiguousarray(result.value), result.bound(), overflow=overflow)


def may_overflow(problem: Recurrent, accuracy: Accuracy) -> bool:
    return not problem.has_bounded_state or accuracy.operands_in_f16 or accuracy.sums_in_f16


def forward_arithmetic(problem: Recurrent, accuracy: Accuracy, rounds_to_types: bool) -> Statistical:
    types = [problem.dt, problem.state_type] if rounds_to_types else ["f32"]
    return (Overflowing if may_overflow(problem, accuracy) else Statistical)(accuracy, types)


class Rules(NamedTuple):
    """What differs between the bounds of the two passes."""

    # Its last argument tells whether a kernel may round to the problem's types, or only to f32.
    arithmetic: Callable[[Recurrent, Accuracy, bool], Statistical]
    witnesses: Sequence[Compute]


FORWARD = Rules(forward_arithmetic, WITNESSES)


def estimated(problem: Recurrent, inputs: Arrays, arithmetic: Statistical) -> Results:
    """Return the bounds in a network that is not chaotic."""
    accuracy = arithmetic.accuracy
    outputs = {name: arithmetic.operand(held) for name, held in reference(problem, inputs, arithmetic).items()}
    if arithmetic.has_wide_state and "scratch" in outputs:
        # It holds the cell in the problem's type.
        outputs["scratch"] = arithmetic.add(outputs["scratch"], Noisy(np.zeros(())))
    results = {name: expected_of(output) for name, output in outputs.items()}
    if not accuracy.activation_allowance and not accuracy.power_allowance:
        return results
    # Functions may err to one side in every cell, which variances miss. Two networks that do so show by how much.
    biased = [reference(problem, inputs, using(accuracy, sign)) for sign in (1, -1)]
    return widened(results, biased, lambda share: share / USUAL_SHARE)


def allowed_lean(problem: Recurrent, inputs: Arrays, accuracy: Accuracy, rules: Rules = FORWARD) -> Arrays:
    """The allowances move a result by at most the bound that it would have without the roundings to 16 bits."""
    results = estimated(problem, inputs, rules.arithmetic(problem, accuracy, False))
    return {name: result.full_bound() for name, result in results.items()}


def expected(problem: Recurrent, inputs: Arrays, accuracy: Accuracy, loaded: bool, rules: Rules = FORWARD) -> Results:
    results = estimated(problem, inputs, rules.arithmetic(problem, accuracy, True))
    if not loaded and is_stable(problem):
        return results
    if not loaded or all(np.isfinite(values).all() for values in inputs.values()):
        # float64 overflows later than a kernel and in other ways, so its NaN and infinity need not be met.
        for result in results.values():
            result.value[np.isinf(result.full_bound()) & ~np.isfinite(result.value)] = 0
    # Near chaos, errors grow in ways that variances miss. A few correct networks show by what factor.
    allowed = [computed_in(using(accuracy))] if accuracy.narrows_more_than(STRICT) else []
    results = widened(results, [witness(problem, inputs) for witness in (*rules.witnesses, *allowed)], chaos_factor)
    if not accuracy.computes_worse_than(STRICT):
        return results
    # The witnesses use less of a wider bound, so the factor may be smaller. But an allowance must narrow nothing.
    strict = expected(problem, inputs, STRICT, loaded, rules)
    return {name: own._replace(also=(strict[name],)) for name, own in results.items()}
