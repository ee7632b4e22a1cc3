"""Random contract problems, and simpler versions of a given one."""

from collections.abc import Iterator
from random import Random

from nnbench.drivers.contract.problem import ALGORITHMS, LP_NORMS, Contract
from nnbench.drivers.sizes import edgy_dims, edgy_tag, smaller_dims
from nnbench.tensors.layout import Dims
from nnbench.tensors.types import FLOATS, TYPES


def draw(rng: Random, elements: int) -> Contract:
    rank = rng.choice((1, 2, 2, 3, 4, 4, 4, 5, 6))
    axes = tuple(rng.sample(range(rank), rng.randint(rng.random() > 0.05, rank)))
    alg = rng.choice(LP_NORMS if rng.random() < 0.12 else ("sum", "max", *ALGORITHMS[: -len(LP_NORMS)]))
    sdt = rng.choice((*FLOATS, *TYPES))

    def border() -> Dims:
        return tuple(rng.choice((0, 0, 1, 2)) for _ in range(rank)) if rng.random() < 0.1 else ()

    return Contract(
        sdt=sdt,
        ddt=rng.choice((sdt, sdt, "f32", rng.choice(list(TYPES)))),
        stag=edgy_tag(rng, rank),
        dtag=rng.choice((None, None, edgy_tag(rng, rank))),
        alg=alg,
        p=rng.choice((1.0, 1.5, 2.0, 3.0)) if alg in LP_NORMS else 1.0,
        eps=rng.choice((0.0, 0.5)) if alg in LP_NORMS else 0.0,
        axes=axes,
        keepdims=not axes or rng.random() < 0.8,
        spad=border(),
        dpad=border(),
        dims=edgy_dims(rng, rank, elements),
    )


def simpler(problem: Contract) -> Iterator[Contract]:
    yield from (problem.replace(dims=dims) for dims in smaller_dims(problem.dims))
    for gone in range(len(problem.dims) if len(problem.dims) > 1 else 0):
        if problem.dims[gone] == 1:
            sizes = {
                key: (values := getattr(problem, key))[:gone] + values[gone + 1 :] for key in ("dims", "spad", "dpad")
            }
            yield problem.replace(axes=tuple(axis - (axis > gone) for axis in problem.axes if axis != gone), **sizes)
