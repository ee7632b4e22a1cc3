"""Everything that a check, a diagnosis, the audit and the fuzzer need to know of one primitive."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nnbench.allowances import Allowances, kind_of
from nnbench.drivers import default_data, default_faults, default_fuzz, leeway
from nnbench.drivers.base import Driver, Problem
from nnbench.drivers.expected import Expected, worst_case
from nnbench.drivers.external import blaming_the_formula
from nnbench.drivers.faults import Fault, Probe, Variant
from nnbench.drivers.fills import Seeds
from nnbench.numerics.accuracy import STRICT, Accuracy
from nnbench.numerics.exact import EXACT
from nnbench.numerics.value import Formula, evaluate
from nnbench.tensors.arrays import Arrays

# Makes one call of an implementation, given a key for each distinct call, its problem and its inputs.
RunCall = Callable[[object, Any, Arrays], Arrays]


class Batch(NamedTuple):
    """An axis along which results are independent, so that a diagnosis can look at one member."""

    axis: str  # as the tensors name it
    field: str  # of the problem, which holds its size


def in_one_call(problem: Problem, inputs: Arrays, run: RunCall) -> Arrays:
    return run(0, problem, inputs)


def no_conventions(problem: Problem) -> Iterable[Problem]:
    return ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Primitive:
    """Only the problem's class and the formula have to be given."""

    problem: type[Problem]
    formula: Formula
    # How text becomes problems, for a primitive from outside whose problem is no `ShapedProblem`.
    grammar: Driver | None = None
    # Takes a problem, its inputs, the accuracy, and whether the inputs are a user's own. By default, the formula runs
    # on whole tensors in the worst-case arithmetic.
    bound: Callable[[Any, Arrays, Accuracy, bool], dict[str, Expected]] | None = None
    # For a problem in which a choice that is left to a kernel changes all that follows. It takes a problem, its inputs,
    # the outputs that have missed `bound`, and the accuracy, and returns what is expected after that kernel's choices.
    following: Callable[[Any, Arrays, Arrays, Accuracy], dict[str, Expected]] | None = None
    # Names the allowances that can change a problem's bounds. The others cost no time, and are never offered.
    touched_by: Callable[[Any], Collection[str]] = leeway.kinds_of_any_formula
    # Tells how far the allowances alone may move each result. By default, that is what they add to its bound.
    allowed_lean: Callable[[Any, Arrays, Accuracy], Arrays] | None = None
    # Yields the inputs of each run of a fill.
    generate: Callable[[Any, str, Seeds], Iterator[Arrays]] = default_data.generate
    # Turns the inputs of the fill `random` into others, where an allowance excuses a kernel that is wrong on them.
    timed_inputs: Callable[[Any, Arrays, Accuracy], Arrays | None] | None = None
    # Draws a problem of about so many elements, which may be invalid. The default draws a shape, and the options.
    random_problem: Callable[[Random, int], Problem] | None = None
    # Yields the candidates of one step of shrinking.
    simpler: Callable[[Any], Iterator[Problem]] = default_fuzz.simpler
    faults: Sequence[Fault] = default_faults.FAULTS
    variants: Sequence[Variant] = default_faults.VARIANTS
    # Yields the data that tells whether a fault changes a problem's results at all.
    probes: Callable[[Any, Generator], Iterator[Probe]] = default_faults.probes
    # Yields the problem as other frameworks read it, for a diagnosis to try.
    conventions: Callable[[Any], Iterable[Problem]] = no_conventions
    batch: Batch | None = None
    run_calls: Callable[[Any, Arrays, RunCall], Arrays] = in_one_call
    # The values of `Problem.family` that have a primitive of their own, each in the package of that name.
    families: tuple[str, ...] = ()

    def reference(self, problem: Problem, inputs: Arrays) -> Arrays:
        with blaming_the_formula(problem):
            return evaluate(self.formula, problem, inputs, EXACT)

    def touching(self, problem: Problem, allowances: Allowances) -> Allowances:
        names = self.touched_by(problem) if allowances else ()
        return tuple(allowance for allowance in allowances if allowance in names or kind_of(allowance) in names)

    def accuracy(self, problem: Problem, allowances: Allowances) -> Accuracy:
        touching = self.touching(problem, allowances)
        return Accuracy.allowing(touching, leeway.narrowest_float(problem)) if touching else STRICT

    def expected(
        self, problem: Problem, inputs: Arrays, loaded: bool, accuracy: Accuracy = STRICT
    ) -> dict[str, Expected]:
        def expect(given: Arrays) -> dict[str, Expected]:
            if self.bound:
                return self.bound(problem, given, accuracy, loaded)
            with blaming_the_formula(problem):
                return worst_case(self.formula, problem, given, accuracy)

        results = expect(inputs)
        if accuracy.flush:
            results = leeway.with_flush(expect, problem, inputs, results)
        if accuracy.finite:
            results = leeway.with_finite(self.formula, problem, inputs, results)
        return results

    def lean(self, problem: Problem, inputs: Arrays, accuracy: Accuracy) -> Arrays:
        if self.allowed_lean:
            return self.allowed_lean(problem, inputs, accuracy)
        strict = self.expected(problem, inputs, loaded=False)
        wider = self.expected(problem, inputs, loaded=False, accuracy=accuracy)
        return {name: np.maximum(wider[name].full_bound() - strict[name].full_bound(), 0) for name in strict}

    def draw(self, rng: Random, elements: int) -> Problem:
        if self.random_problem:
            return self.random_problem(rng, elements)
        return default_fuzz.draw(self.problem, rng, elements)
