"""Everything that a check, a diagnosis, the audit and the fuzzer need to know of one primitive."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from numpy.random import Generator

from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.drivers.faults import Compute, Fault, Probe, Variant
from nnbench.drivers.fills import Seeds
from nnbench.tensors.arrays import Arrays

# Makes one call of an implementation, given a key for each distinct call, its problem and its inputs.
RunCall = Callable[[object, Any, Arrays], Arrays]


class Batch(NamedTuple):
    """An axis along which results are independent, so that a diagnosis can look at one member."""

    axis: str  # as the tensors name it
    field: str  # of the problem, which holds its size


def in_one_call(problem: Problem, inputs: Arrays, run: RunCall) -> Arrays:
    return run(0, problem, inputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class Primitive:
    reference: Compute
    expected: Callable[[Any, Arrays, bool], dict[str, Expected]]
    generate: Callable[[Any, str, Seeds], Iterator[Arrays]]
    draw: Callable[[Random, int], Problem]
    simpler: Callable[[Any], Iterator[Problem]]
    faults: Sequence[Fault]
    variants: Sequence[Variant]
    probes: Callable[[Any, Generator], Iterator[Probe]]
    conventions: Callable[[Any], Iterable[Problem]]
    batch: Batch | None = None
    run_calls: Callable[[Any, Arrays, RunCall], Arrays] = in_one_call
