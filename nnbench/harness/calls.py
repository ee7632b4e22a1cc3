"""A primitive may have a module `calls`, which makes several calls of one problem."""

import importlib.util
from collections.abc import Callable
from functools import cache

from nnbench.drivers import part
from nnbench.drivers.base import Problem
from nnbench.drivers.faults import Compute
from nnbench.tensors.arrays import Arrays


@cache
def call_splitter(primitive: str) -> Callable[..., Arrays]:
    if importlib.util.find_spec(f"nnbench.drivers.{primitive}.calls"):
        return part(primitive, "calls").run_calls  # type: ignore[no-any-return]
    return lambda problem, inputs, run: run(0, problem, inputs)


def in_calls(compute: Compute, problem: Problem, inputs: Arrays) -> Arrays:
    """What an implementation gives whose every call is `compute`."""
    return call_splitter(problem.driver)(problem, inputs, lambda _, piece, given: compute(piece, given))
