"""Random contract problems, and simpler versions of a given one."""

from collections.abc import Iterator
from random import Random

from nnbench.drivers.contract.problem import ALGORITHMS, LP_NORMS, Contract
from nnbench.drivers.sizes import edgy_dims, edgy_tag, smaller_dims, without
from nnbench.tensors.layout import Dims
from nnbench.tensors.types import USUAL_FLOATS, USUAL_TYPES

PLAIN_ALGORITHMS = ("sum", "max", *(alg for alg in ALGORITHMS if alg not in LP_NORMS))  # the commonest two twice
EMPTY_AXES_CHANCE = 0.05  # that the list of axes may be empty
LP_NORM_CHANCE = 0.12
KEEPDIMS_CHANCE = 0.8
BORDER_CHANCE = 0.1


def draw(rng: Random, elements: int) -> Contract:
    rank = rng.choice((1, 2, 2, 3, 4, 4, 4, 5, 6))
    least_axes = 1 if rng.random() > EMPTY_AXES_CHANCE else 0
    axes = tuple(rng.sample(range(rank), rng.randint(least_axes, rank)))
    alg = rng.choice(LP_NORMS if rng.random() < LP_NORM_CHANCE else PLAIN_ALGORITHMS)
    sdt = rng.choice((*USUAL_FLOATS, *USUAL_TYPES))

    def border() -> Dims:
        return tuple(rng.choice((0, 0, 1, 2)) for _ in range(rank)) if rng.random() < BORDER_CHANCE else ()

    return Contract(
        sdt=sdt,
        ddt=rng.choice((sdt, sdt, "f32", rng.choice(USUAL_TYPES))),
        stag=edgy_tag(rng, rank),
        dtag=rng.choice((None, None, edgy_tag(rng, rank))),
        alg=alg,
        p=rng.choice((1.0, 1.5, 2.0, 3.0)) if alg in LP_NORMS else 1.0,
        eps=rng.choice((0.0, 0.5)) if alg in LP_NORMS else 0.0,
        axes=axes,
        keepdims=not axes or rng.random() < KEEPDIMS_CHANCE,
        spad=border(),
        dpad=border(),
        dims=edgy_dims(rng, rank, elements),
    )


def simpler(problem: Contract) -> Iterator[Contract]:
    for dims in smaller_dims(problem.dims):
        yield problem.replace(dims=dims)
    for gone, size in enumerate(problem.dims):
        if size == 1 and len(problem.dims) > 1:
            yield problem.replace(
                axes=tuple(axis - 1 if axis > gone else axis for axis in problem.axes if axis != gone),
                dims=without(problem.dims, gone),
                spad=without(problem.spad, gone),
                dpad=without(problem.dpad, gone),
            )
