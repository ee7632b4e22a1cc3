"""Which other convention, or which known fault, gives the output that a kernel gave."""

import math
from collections.abc import Iterator
from functools import partial
from time import perf_counter

import numpy as np

from nnbench.drivers import primitive_of
from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.drivers.faults import Compute
from nnbench.drivers.options import declared_options
from nnbench.errors import Invalid
from nnbench.harness.calls import in_calls
from nnbench.harness.compare import shares
from nnbench.harness.explain import Place
from nnbench.harness.rounds import Round
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.slabs import SLAB
from nnbench.tensors.types import TYPES

BUDGET_SECONDS = 2.0
MOST_NAMED = 3
SMALL, TOO_LARGE = 1 << 19, 1 << 26  # elements


def candidates(problem: Problem) -> Iterator[tuple[str, Compute]]:
    primitive, seen = primitive_of(problem.driver), {problem}
    for other in primitive.conventions(problem):
        try:
            other.validate()
        except Invalid:
            continue
        if other not in seen and other.tensors == problem.tensors:
            seen.add(other)
            values = ((option, getattr(other, option.key)) for option in declared_options(type(problem)))
            words = (option.spell(value) for option, value in values if value != getattr(problem, option.key))
            yield " ".join(words), partial(lambda other, _, inputs: primitive.reference(other, inputs), other)
    for fault in primitive.faults:
        if fault.when(problem):
            yield f'the fault "{fault.name}"', partial(in_calls, fault.compute)


class Evidence:
    """Of one output: a sample of its wrong elements, and one of all."""

    def __init__(self, got: Array, expected: Expected, type: str) -> None:
        wrong = np.flatnonzero(shares(got, expected, type) > 1)
        wrong = wrong[:: len(wrong) // SLAB + 1]
        self.places = np.concatenate([wrong, np.arange(0, got.size, got.size // SLAB | 1)])
        self.wrong, self.type, self.got = len(wrong), type, got.flat[self.places].astype(np.float64)
        self.error = np.abs(self.got - expected.value.flat[self.places])
        bound = np.zeros(len(self.places)) if expected.bound is None else expected.bound.flat[self.places]
        known = bound[np.isfinite(bound)]
        self.exact, self.leeway = expected.bound is None, 2 * np.fmax(bound, known.mean() if known.size else 0)

    @property
    def is_telling(self) -> bool:
        """Many faults give nothing but zeros or NaN, or turn one truth value."""
        plain = np.isin(np.nan_to_num(self.got, posinf=0, neginf=0), (0,) if self.wrong > 3 else (-1, 0, 1))
        return self.wrong > 0 and not plain.all()

    def explained_by(self, other: Array) -> int | None:
        """How many of the wrong elements it accounts for; None if it differs from the output."""
        value = convert(other.flat[self.places], self.type).astype(np.float64)
        distance = np.where((value == self.got) | (np.isnan(value) & np.isnan(self.got)), 0, np.abs(self.got - value))
        leeway = 0 if self.exact else self.leeway + 16 * TYPES[self.type].unit * np.nan_to_num(np.abs(value), posinf=0)
        if not (distance <= leeway).all():
            return None
        explained = (self.error != 0) & ((distance == 0) | (4 * distance < self.error))
        return int(explained[: self.wrong].sum())


def elements(problem: Problem) -> int:
    return sum(math.prod(spec.dims) for spec in problem.tensors.values())


def excerpt(problem: Problem, round: Round, outputs: Arrays, worst: Place) -> tuple[Problem, Round, Arrays]:
    """Of a large problem whose batch members are independent, the member with the worst element."""
    batch = primitive_of(problem.driver).batch
    if not batch or elements(problem) + problem.flops // 64 < SMALL:
        return problem, round, outputs
    axis = batch.axis
    member = worst.indices[problem.tensors[worst.tensor].axes.index(axis)]

    def cut(name: str, values: Array) -> Array:
        axes = problem.tensors[name].axes
        return values.take([member], axes.index(axis)) if axis in axes else values

    inputs = {name: cut(name, values) for name, values in round.inputs.items()}
    expected = {
        name: Expected(cut(name, value), None if bound is None else cut(name, bound), copied)
        for name, (value, bound, copied) in round.expected.items()
    }
    single = problem.replace(**{batch.field: 1})
    return single, Round(round.fill, inputs, expected), {n: cut(n, got) for n, got in outputs.items()}


def diagnose(problem: Problem, round: Round, outputs: Arrays, worst: Place) -> str:
    """A clause such as "matches --gates=iofz", or nothing. Conventions go first, and the search is cut off in time."""
    problem, round, outputs = excerpt(problem, round, outputs, worst)
    if elements(problem) > TOO_LARGE:
        return ""
    evidence = {name: Evidence(got, round.expected[name], problem.outputs[name].type) for name, got in outputs.items()}
    wrong, matches = sum(item.wrong for item in evidence.values()), []
    if not any(item.is_telling for item in evidence.values()):
        return ""
    deadline = perf_counter() + BUDGET_SECONDS
    for name, compute in candidates(problem):
        other = compute(problem, round.inputs)
        counts = [item.explained_by(other[output]) for output, item in evidence.items()]
        if None not in counts and sum(filter(None, counts)) >= 0.9 * wrong:
            matches.append(name)
            deadline = min(deadline, perf_counter() + BUDGET_SECONDS / 10)
        if perf_counter() > deadline or len(matches) == MOST_NAMED:
            break
    return f"matches {' or '.join(matches)}" if matches else ""
