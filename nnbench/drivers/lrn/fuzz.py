"""Random LRN problems, and simpler versions of a given one."""

from collections.abc import Iterator
from random import Random

from nnbench.drivers.lrn.problem import PARAMETERS, Lrn
from nnbench.drivers.sizes import edgy_dims, edgy_tag, smaller, smaller_dims
from nnbench.tensors.layout import Dims
from nnbench.tensors.types import USUAL_FLOATS


def reshaped(problem: Lrn, dims: Dims) -> Lrn:
    spatial = (None,) * (5 - len(dims)) + dims[2:]
    return problem.replace(**dict(zip(("mb", "ic", "id", "ih", "iw"), dims[:2] + spatial, strict=True)))


def draw(rng: Random, elements: int) -> Lrn:
    rank = rng.choice((2, 3, 4, 4, 4, 5))
    problem = Lrn(
        dir=rng.choice(("FWD_D", "FWD_I", "BWD_D", "BWD_D")),
        dt=rng.choice(USUAL_FLOATS),
        tag=edgy_tag(rng, rank),
        alg=rng.choice(("across", "across", "within")),
        even=rng.choice(("high", "low", "shrink")),
        ic=1,
        ls=rng.choice((1, 2, 3, 3, 4, 5, 5, 5, 6, 7, 9, 16, 19)),
        alpha=rng.choice((Lrn.alpha, 1e-4, 5e-5, 0.01, 1.0, 20.0)),
        beta=rng.choice((0.75, 0.75, 0.75, 0.7, 0.5, 1.0, 1.25, 2.0)),
        k=rng.choice((1.0, 1.0, 2.0, 0.1, 14.2)),
    )
    return reshaped(problem, edgy_dims(rng, rank, elements))


def simpler(problem: Lrn) -> Iterator[Lrn]:
    yield from (reshaped(problem, dims) for dims in smaller_dims(problem.dims))
    if len(problem.dims) > 2:
        yield reshaped(problem, problem.dims[:2] + problem.dims[3:])
    yield from (problem.replace(**{key: getattr(Lrn, key)}) for key in PARAMETERS if key != "ls" or problem.ls > Lrn.ls)
    yield from (problem.replace(ls=ls) for ls in smaller(problem.ls))
