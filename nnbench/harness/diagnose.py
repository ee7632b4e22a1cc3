"""Finds which other convention, or which known fault, gives the output that a kernel gave."""

import math
from collections.abc import Iterator
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from nnbench.drivers import primitive_for
from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.drivers.faults import Compute, with_options
from nnbench.drivers.named_faults import NAMED_BY
from nnbench.drivers.options import declared_options
from nnbench.errors import Invalid
from nnbench.harness.calls import in_calls
from nnbench.harness.compare import is_same, shares
from nnbench.harness.explain import Place
from nnbench.harness.rounds import Round
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.slabs import SLAB
from nnbench.tensors.types import TYPES

BUDGET_SECONDS = 2.0
SECONDS_AFTER_A_MATCH = 0.2
MOST_NAMED = 3
MOST_MATCHES = 8  # some of which other runs may yet refute
CONFIRMED_UP_TO = 1 << 18  # elements
SMALL_PROBLEM = 1 << 19  # elements; of a larger one, only one member of the batch is looked at
TOO_LARGE = 1 << 26
FLOPS_PER_ELEMENT = 64  # so many cost the reference about as much as one element
FEW_WRONG = 3
# A candidate matches if it is within so many bounds and roundings of the output everywhere, and if for this share of
# the wrong elements it is so many times as near as the reference.
MATCH_BOUNDS = 2
MATCH_ROUNDINGS = 16
EXPLAINED_SHARE = 0.9
TIMES_AS_NEAR = 4


class Match(NamedTuple):
    """Another convention, or a known fault."""

    name: str
    compute: Compute
    allowance: str = ""  # the kind that names it


class KeptRun(NamedTuple):
    """A run of the kernel, right or wrong."""

    round: Round
    outputs: Arrays


def candidates(problem: Problem) -> Iterator[Match]:
    """Yield each other convention, and then each fault."""
    primitive = primitive_for(problem)
    seen = {problem}
    for other in primitive.conventions(problem):
        try:
            other.validate()
        except Invalid:
            continue
        if other not in seen and other.tensors == problem.tensors:
            seen.add(other)
            options = declared_options(type(problem))
            changed = [option for option in options if getattr(other, option.key) != getattr(problem, option.key)]
            changes = {option.key: getattr(other, option.key) for option in changed}
            yield Match(" ".join(option.spell(changes[option.key]) for option in changed), with_options(**changes))
    for fault in primitive.faults:
        if fault.when(problem):
            allowance = NAMED_BY.get(fault.name, "")
            yield Match(f'the fault "{fault.name}"', partial(in_calls, fault.compute), allowance)


class Evidence:
    """A sample of one output: first some of its wrong elements, and then some from all over it."""

    def __init__(self, got: Array, expected: Expected, type: str) -> None:
        wrong = np.flatnonzero(shares(got, expected, type) > 1)
        wrong = wrong[:: len(wrong) // SLAB + 1]
        self.places = np.concatenate([wrong, np.arange(0, got.size, got.size // SLAB | 1)])
        self.wrong_count = len(wrong)
        self.type = type
        self.got = got.flat[self.places].astype(np.float64)
        self.right = convert(expected.value.flat[self.places], type).astype(np.float64)
        self.error = np.abs(self.got - expected.value.flat[self.places])
        self.leeway: Array | None = None  # None where the output has to be exact
        if expected.bound is not None:
            bound = expected.bound.flat[self.places]
            finite = bound[np.isfinite(bound)]
            self.leeway = MATCH_BOUNDS * np.fmax(bound, finite.mean() if finite.size else 0)

    @property
    def is_telling(self) -> bool:
        """Many faults give nothing but zeros or NaN, or turn one truth value, so such an output names none."""
        common_values = (0,) if self.wrong_count > FEW_WRONG else (-1, 0, 1)
        is_common = np.isin(np.nan_to_num(self.got, posinf=0, neginf=0), common_values)
        return self.wrong_count > 0 and not is_common.all()

    def is_nearer_to_the_reference(self, candidate: Array) -> bool:
        """Tell whether the output as a whole lacks the small errors that a candidate makes."""
        value = convert(candidate.flat[self.places], self.type).astype(np.float64)
        distances = np.abs(self.got - np.stack([value, self.right]))
        to_candidate, to_reference = distances[:, np.isfinite(distances).all(0)].sum(1)
        return bool(to_candidate > TIMES_AS_NEAR * to_reference)

    def explained_by(self, candidate: Array) -> int | None:
        """Count the wrong elements that a candidate's output accounts for. Return None if it differs from this one."""
        value = convert(candidate.flat[self.places], self.type).astype(np.float64)
        distance = np.where(is_same(self.got, value), 0, np.abs(self.got - value))
        rounding = MATCH_ROUNDINGS * TYPES[self.type].unit * np.nan_to_num(np.abs(value), posinf=0)
        if not (distance <= (0 if self.leeway is None else self.leeway + rounding)).all():
            return None
        is_explained = (self.error != 0) & ((distance == 0) | (TIMES_AS_NEAR * distance < self.error))
        # Where a candidate gives the right value, it explains nothing.
        is_explained &= value != self.right
        return int(is_explained[: self.wrong_count].sum())


def elements(problem: Problem) -> int:
    return sum(math.prod(spec.dims) for spec in problem.tensors.values())


def reference_cost(problem: Problem) -> int:
    """In elements."""
    return elements(problem) + problem.flops // FLOPS_PER_ELEMENT


def excerpt(problem: Problem, round: Round, outputs: Arrays, worst: Place) -> tuple[Problem, Round, Arrays]:
    """Cut a large problem whose batch members are independent down to the member with the worst element."""
    batch = primitive_for(problem).batch
    if not batch or reference_cost(problem) < SMALL_PROBLEM:
        return problem, round, outputs
    member = worst.indices[problem.tensors[worst.tensor].axes.index(batch.axis)]

    def cut(name: str, values: Array) -> Array:
        axes = problem.arrays[name].axes
        return values.take([member], axes.index(batch.axis)) if batch.axis in axes else values

    inputs = {name: cut(name, values) for name, values in round.inputs.items()}
    expected = {name: each.part(partial(cut, name)) for name, each in round.expected.items()}
    single = problem.replace(**{batch.field: 1})
    return single, Round(round.fill, inputs, expected), {name: cut(name, got) for name, got in outputs.items()}


def diagnose(problem: Problem, round: Round, outputs: Arrays, worst: Place) -> tuple[Match, ...]:
    """Return the candidates that give this run's outputs. The search is cut off in time."""
    problem, round, outputs = excerpt(problem, round, outputs, worst)
    if elements(problem) > TOO_LARGE:
        return ()
    evidence = {name: Evidence(got, round.expected[name], problem.outputs[name].type) for name, got in outputs.items()}
    if not any(sample.is_telling for sample in evidence.values()):
        return ()
    wrong_count = sum(sample.wrong_count for sample in evidence.values())
    matches = []
    deadline = perf_counter() + BUDGET_SECONDS
    for candidate in candidates(problem):
        results = candidate.compute(problem, round.inputs)
        counts = [sample.explained_by(results[output]) for output, sample in evidence.items()]
        if None not in counts and sum(filter(None, counts)) >= EXPLAINED_SHARE * wrong_count:
            matches.append(candidate)
            deadline = min(deadline, perf_counter() + SECONDS_AFTER_A_MATCH)
        if perf_counter() > deadline or len(matches) == MOST_MATCHES:
            break
    return tuple(matches)


def is_small(problem: Problem) -> bool:
    """Tell whether to keep a few runs, and to compute a candidate on them, costs little."""
    return reference_cost(problem) <= CONFIRMED_UP_TO


def is_confirmed(problem: Problem, match: Match, kept_runs: list[KeptRun]) -> bool:
    """Among a hundred candidates, one may fit a few elements by chance. The true one fits the other runs too."""
    for round, outputs in kept_runs:
        results = match.compute(problem, round.inputs)
        for name, got in outputs.items():
            evidence = Evidence(got, round.expected[name], problem.outputs[name].type)
            if evidence.explained_by(results[name]) is None or evidence.is_nearer_to_the_reference(results[name]):
                return False
    return True
