"""Random concat problems, and simpler versions of a given one."""

import math
from collections.abc import Iterator
from random import Random

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.sizes import edgy_dims, edgy_size, edgy_tag, smaller, smaller_dims
from nnbench.tensors.layout import Dims
from nnbench.tensors.types import TYPES


def shapes_of(dims: Dims, axis: int, widths: list[int]) -> tuple[Dims, ...]:
    return tuple((*dims[:axis], width, *dims[axis + 1 :]) for width in widths)


def draw(rng: Random, elements: int) -> Concat:
    rank = rng.choice((1, 2, 2, 3, 4, 4, 4, 5, 6))
    count = rng.choice((1, 2, 2, 2, 2, 3, 3, 4, 5, 17)) if rng.random() < 0.98 else rng.randint(100, 300)
    axis, dims = rng.choice((min(1, rank - 1), rng.randrange(rank))), edgy_dims(rng, rank, max(1, elements // count))
    room = max(4, elements // count // max(1, math.prod(dims[:axis] + dims[axis + 1 :])))
    widths = [0 if rng.random() < 0.05 else edgy_size(rng, min(room, max(48, 2 * dims[axis]))) for _ in range(count)]
    sdt, scaled = rng.choice(list(TYPES)), rng.sample(range(count), rng.randint(1, min(3, count)))
    return Concat(
        sdt=sdt,
        ddt=rng.choice((sdt, rng.choice(list(TYPES)))),
        stag=tuple(edgy_tag(rng, rank) for _ in range(rng.choice((1, count)))),
        dtag=rng.choice((None, edgy_tag(rng, rank))),
        axis=axis,
        attr_scales=tuple((n, rng.choice((0.5, 1.5, 2.5, -0.75, 0.3))) for n in scaled) if rng.random() < 0.2 else (),
        shapes=shapes_of(dims, axis, widths),
    )


def simpler(problem: Concat) -> Iterator[Concat]:
    problem, axis = problem.replace(dst_dims=None), problem.axis
    widths = [shape[axis] for shape in problem.shapes]
    subsets = [list(range(count)) for count in smaller(len(widths))]
    for kept in subsets + [[n for n in range(len(widths)) if n != gone] for gone in range(min(8, len(widths) - 1))]:
        yield problem.replace(
            shapes=tuple(problem.shapes[n] for n in kept),
            stag=problem.stag if len(problem.stag) == 1 else tuple(problem.stag[n] for n in kept),
            attr_scales=tuple((kept.index(n), scale) for n, scale in problem.attr_scales if n in kept),
        )
    for dims in smaller_dims(shapes_of(problem.dims, axis, [1])[0]):
        yield problem.replace(shapes=shapes_of(dims, axis, widths))
    for narrower in (
        *([min(width, most) for width in widths] for most in smaller(max(widths))),
        *smaller_dims(tuple(widths)),
    ):
        yield problem.replace(shapes=shapes_of(problem.dims, axis, list(narrower)))
    if axis < len(problem.dims) - 1:
        yield problem.replace(shapes=tuple(shape[:-1] for shape in problem.shapes))
