"""Random concat problems, and simpler versions of a given one."""

import math
from collections.abc import Iterator, Sequence
from random import Random

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.sizes import edgy_dims, edgy_size, edgy_tag, smaller, smaller_dims, without
from nnbench.tensors.layout import Dims
from nnbench.tensors.types import TYPES, USUAL_TYPES

FEW_SOURCES_CHANCE = 0.98
EMPTY_SOURCE_CHANCE = 0.05
SCALES_CHANCE = 0.2
SCALES = (0.5, 1.5, 2.5, -0.75, 0.3)
MOST_SINGLE_DROPS = 8  # sources that shrinking tries to leave out one by one


def shapes_of(dims: Dims, axis: int, widths: Sequence[int]) -> tuple[Dims, ...]:
    return tuple((*dims[:axis], width, *dims[axis + 1 :]) for width in widths)


def draw_type(rng: Random) -> str:
    return rng.choice((*USUAL_TYPES, *TYPES))


def draw(rng: Random, elements: int) -> Concat:
    rank = rng.choice((1, 2, 2, 3, 4, 4, 4, 5, 6))
    has_few_sources = rng.random() < FEW_SOURCES_CHANCE
    count = rng.choice((1, 2, 2, 2, 2, 3, 3, 4, 5, 17)) if has_few_sources else rng.randint(100, 300)
    axis = rng.choice((min(1, rank - 1), rng.randrange(rank)))
    dims = edgy_dims(rng, rank, max(1, elements // count))
    affordable = max(4, elements // count // max(1, math.prod(without(dims, axis))))
    widest = min(affordable, max(48, 2 * dims[axis]))
    widths = [0 if rng.random() < EMPTY_SOURCE_CHANCE else edgy_size(rng, widest) for _ in range(count)]
    sdt = draw_type(rng)
    scaled = rng.sample(range(count), rng.randint(1, min(3, count)))
    return Concat(
        sdt=sdt,
        ddt=rng.choice((sdt, draw_type(rng))),
        stag=tuple(edgy_tag(rng, rank) for _ in range(rng.choice((1, count)))),
        dtag=rng.choice((None, edgy_tag(rng, rank))),
        axis=axis,
        attr_scales=tuple((source, rng.choice(SCALES)) for source in scaled) if rng.random() < SCALES_CHANCE else (),
        shapes=shapes_of(dims, axis, widths),
    )


def with_sources(problem: Concat, kept: Sequence[int]) -> Concat:
    return problem.replace(
        shapes=tuple(problem.shapes[source] for source in kept),
        stag=problem.stag if len(problem.stag) == 1 else tuple(problem.stag[source] for source in kept),
        attr_scales=tuple((kept.index(source), scale) for source, scale in problem.attr_scales if source in kept),
    )


def simpler(problem: Concat) -> Iterator[Concat]:
    problem = problem.replace(dst_dims=None)
    axis = problem.axis
    widths = tuple(shape[axis] for shape in problem.shapes)
    sources = tuple(range(len(widths)))
    for count in smaller(len(sources)):
        yield with_sources(problem, sources[:count])
    for gone in sources[:-1][:MOST_SINGLE_DROPS]:
        yield with_sources(problem, without(sources, gone))
    (one_wide,) = shapes_of(problem.dims, axis, [1])
    for dims in smaller_dims(one_wide):
        yield problem.replace(shapes=shapes_of(dims, axis, widths))
    for most in smaller(max(widths)):
        yield problem.replace(shapes=shapes_of(problem.dims, axis, [min(width, most) for width in widths]))
    for narrower in smaller_dims(widths):
        yield problem.replace(shapes=shapes_of(problem.dims, axis, narrower))
    if axis < len(problem.dims) - 1:
        yield problem.replace(shapes=tuple(shape[:-1] for shape in problem.shapes))
