"""Random and simpler problems of a primitive whose descriptor is one shape."""

from collections.abc import Iterator
from random import Random
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.drivers.options import TAG, declared_options
from nnbench.drivers.shaped import ShapedProblem
from nnbench.drivers.sizes import edgy_dims, edgy_tag, smaller_dims, without

RANKS = (1, 2, 2, 2, 3, 3, 4, 5)


def draw(problem_type: type[Problem], rng: Random, elements: int) -> Problem:
    """Draw a shape, and each option from its default and the samples of its kind. The result may be invalid."""
    rank = rng.choice(RANKS)
    values: dict[str, Any] = {"dims": edgy_dims(rng, rank, elements)}
    for option in declared_options(problem_type):
        if option.kind is TAG:
            values[option.key] = edgy_tag(rng, rank)
        else:
            values[option.key] = rng.choice((option.default, *option.kind.samples))
    return problem_type(**values)


def simpler(problem: ShapedProblem) -> Iterator[Problem]:
    dims = problem.dims
    for smaller in smaller_dims(dims):
        yield problem.replace(dims=smaller)
    for axis, size in enumerate(dims):
        if size == 1 and len(dims) > 1:
            yield problem.replace(dims=without(dims, axis))
