"""A primitive may run one problem as several calls of an implementation."""

from nnbench.drivers import primitive_for
from nnbench.drivers.base import Problem
from nnbench.drivers.faults import Compute
from nnbench.tensors.arrays import Arrays


def in_calls(compute: Compute, problem: Problem, inputs: Arrays) -> Arrays:
    """Return what an implementation gives whose every call is `compute`."""
    return primitive_for(problem).run_calls(problem, inputs, lambda _, piece, given: compute(piece, given))
