"""Random contract problems, and simpler versions of a given one."""

from collections.abc import Iterator
from random import Random

from nnbench.drivers.contract.post_ops import BINARY, ELTWISE, EVERY_AXIS, PostOp
from nnbench.drivers.contract.problem import ALGORITHMS, CONTRACT_TYPES, LP_NORMS, Contract
from nnbench.drivers.sizes import edgy_dims, edgy_tag, smaller_dims, without
from nnbench.tensors.layout import Dims
from nnbench.tensors.types import TYPES, USUAL_FLOATS, USUAL_TYPES

PLAIN_ALGORITHMS = ("sum", "max", *(alg for alg in ALGORITHMS if alg not in LP_NORMS))  # the commonest two twice
EMPTY_AXES_CHANCE = 0.05  # that the list of axes may be empty
LP_NORM_CHANCE = 0.12
KEEPDIMS_CHANCE = 0.8
BORDER_CHANCE = 0.1
POST_OPS_CHANCE = 0.25
SCALES = (1.0, 1.0, 2.0, 0.5, 0.25, -1.5, 0.1)
SHIFTS = (0.0, 0.5, 1.0, 3.0, -0.375)
EXPONENTS = (2.0, 0.5, -1.0, 3.0, 1.5, -0.5)


def draw_post_op(rng: Random, rank: int, ddt: str) -> PostOp:
    name = rng.choice(rng.choice((("sum", "linear", "add", "mul"), tuple(ELTWISE), BINARY)))
    if name == "sum":
        same_size = [type for type in USUAL_TYPES if TYPES[type].size == TYPES[ddt].size]
        return PostOp(name, rng.choice(SCALES), rng.choice((0.0, 0.0, 3.0)), rng.choice((None, None, None, *same_size)))
    if name in ELTWISE:
        constants = [rng.choice(SCALES), rng.choice(EXPONENTS if name == "pow" else SHIFTS)]
        if name == "clip":
            constants = [constants[0] - 2, constants[0] + 2]
        if name == "relu" and rng.getrandbits(1):
            constants = []
        return PostOp(name, *constants[: ELTWISE[name]])  # type: ignore[arg-type]

    def tag() -> str | None:
        return rng.choice((None, None, edgy_tag(rng, rank)))

    mask = rng.choice((0, 2, EVERY_AXIS, rng.getrandbits(rank)))
    type = rng.choice(("f32", rng.choice(USUAL_TYPES)))
    return PostOp(name, type=type, mask=mask, tag=tag(), condition_tag=tag() if name == "select" else None)


def draw(rng: Random, elements: int) -> Contract:
    rank = rng.choice((1, 2, 2, 3, 4, 4, 4, 5, 6))
    least_axes = 1 if rng.random() > EMPTY_AXES_CHANCE else 0
    axes = tuple(rng.sample(range(rank), rng.randint(least_axes, rank)))
    alg = rng.choice(LP_NORMS if rng.random() < LP_NORM_CHANCE else PLAIN_ALGORITHMS)
    sdt = rng.choice((*USUAL_FLOATS, *USUAL_FLOATS, *USUAL_TYPES, *CONTRACT_TYPES))

    def border() -> Dims:
        return tuple(rng.choice((0, 0, 1, 2)) for _ in range(rank)) if rng.random() < BORDER_CHANCE else ()

    problem = Contract(
        sdt=sdt,
        ddt=rng.choice((sdt, sdt, "f32", rng.choice(CONTRACT_TYPES))),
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
    count = rng.choice((1, 1, 2, 3, 4)) if rng.random() < POST_OPS_CHANCE else 0
    return problem.replace(attr_post_ops=tuple(draw_post_op(rng, rank, problem.ddt) for _ in range(count)))


def simpler_post_ops(problem: Contract) -> Iterator[Contract]:
    ops = problem.attr_post_ops
    for number, op in enumerate(ops):
        plainer = [op._replace(tag=None, condition_tag=None)]
        if op.name == "sum":
            plainer = [op._replace(alpha=1.0), op._replace(beta=0.0), op._replace(type=None)]
        if op.name in BINARY:
            plainer += [op._replace(mask=0), op._replace(type="f32")]
        for replacement in [(), *((other,) for other in plainer if other != op)]:
            yield problem.replace(attr_post_ops=(*ops[:number], *replacement, *ops[number + 1 :]))


def without_axis(problem: Contract, op: PostOp, gone: int) -> PostOp:
    """Take the bit for an axis of src out of the mask."""
    bit = problem.source_axes.index(gone)
    low_bits = op.mask & ((1 << bit) - 1)
    return op if op.mask == EVERY_AXIS else op._replace(mask=op.mask >> (bit + 1) << bit | low_bits)


def simpler(problem: Contract) -> Iterator[Contract]:
    yield from simpler_post_ops(problem)
    for dims in smaller_dims(problem.dims):
        yield problem.replace(dims=dims)
    for gone, size in enumerate(problem.dims):
        if size == 1 and len(problem.dims) > 1:
            yield problem.replace(
                axes=tuple(axis - 1 if axis > gone else axis for axis in problem.axes if axis != gone),
                dims=without(problem.dims, gone),
                spad=without(problem.spad, gone),
                dpad=without(problem.dpad, gone),
                attr_post_ops=tuple(without_axis(problem, op, gone) for op in problem.attr_post_ops),
            )
