"""The data of the post-ops' operands, and what becomes of a result that meets them."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from nnbench.drivers.contract.post_ops import PostOp
from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.fills import draw, integers, signed, sprinkle
from nnbench.numerics.arithmetic import Arithmetic
from nnbench.numerics.exact import EXACT
from nnbench.numerics.value import Value
from nnbench.ref.post_ops import post_ops
from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.layout import Dims
from nnbench.tensors.types import FLOATS, TYPES

Draw = Callable[[Generator, PostOp, Dims, str], Array]  # an operand of a post-op, with this shape and type

# Most operands have magnitudes between these, as have the results that they meet.
LEAST = 0.25
GREATEST = 4
WIDE_BINADES = 14  # on each side of 1, which f16 still has
CONDITIONS = np.array([0, 0, 1, -1, 2, -128])  # all but 0 are true
SPECIAL_NUMBERS = np.array([np.nan, 0, np.inf, -np.inf])
SPECIAL_SHARE = 0.3


def after_post_ops(problem: Contract, results: Array, operands: Arrays, arithmetic: Arithmetic[Array] = EXACT) -> Array:
    values = {name: Value(arithmetic, array) for name, array in operands.items()}
    finished: Array = post_ops(problem, Value(arithmetic, results), values).held
    return finished


def offset_of(op: PostOp) -> float:
    """Return the operand that adds nothing."""
    return op.beta if op.name == "sum" else 0


def moderate(rng: Generator, op: PostOp, dims: Dims, type: str) -> Array:
    """Draw values with all the bits of the type, which neither swamp a result nor vanish beside it."""
    if type not in FLOATS:
        return whole(rng, op, dims, type)
    return convert(signed(rng, dims, "f32", LEAST, GREATEST) + np.float32(offset_of(op)), type)


def whole(rng: Generator, op: PostOp, dims: Dims, type: str) -> Array:
    """Draw small whole numbers, which a result can equal, and with which a sum stays exact."""
    offset = np.clip(offset_of(op), TYPES[type].least, TYPES[type].greatest)
    steps = np.r_[-2 * GREATEST : 0, 1 : 2 * GREATEST + 1]
    choices = offset + steps[(offset + steps >= TYPES[type].least) & (offset + steps <= TYPES[type].greatest)]
    return draw(rng, dims, type, lambda rng, count: rng.choice(choices, count))


def wide(rng: Generator, op: PostOp, dims: Dims, type: str) -> Array:
    """Draw from all over an integer type, or from many binades."""
    if type not in FLOATS:
        reach = 2 ** (2 * WIDE_BINADES)
        return integers(rng, dims, type, -reach, reach)
    binades = rng.integers(-WIDE_BINADES, WIDE_BINADES, dims, np.int32)
    return convert(np.ldexp(signed(rng, dims, "f32", 1, 2), binades), type)


def special(rng: Generator, op: PostOp, dims: Dims, type: str) -> Array:
    values = moderate(rng, op, dims, type)
    numbers = SPECIAL_NUMBERS if type in FLOATS else np.array([0, TYPES[type].least, TYPES[type].greatest])
    sprinkle(rng, values, convert(rng.permutation(numbers), type), SPECIAL_SHARE)
    return values


def condition(rng: Generator, op: PostOp, dims: Dims, type: str) -> Array:
    return draw(rng, dims, type, lambda rng, count: rng.choice(CONDITIONS, count))


def neutral_operands(problem: Contract) -> Arrays:
    """Return scalars that leave a result as it is. A comparison has none, and gets one that tells 1 from 0."""
    operands = {}
    for op, names in zip(problem.attr_post_ops, problem.operand_names, strict=True):
        for name in names:
            stored_type = problem.inputs[name].type
            type = op.reads_as(stored_type)
            zeros = dict.fromkeys(("add", "sub", "sum", "gt", "le"), offset_of(op))
            value = (zeros | {"max": TYPES[type].least, "min": TYPES[type].greatest}).get(op.name, 1)
            operands[name] = convert(value, type).view(DTYPES[stored_type])
    return operands


def as_stored(problem: Contract, results: Array) -> Array:
    """Return what dst holds for these results, if the operands are neutral."""
    return convert(after_post_ops(problem, results, neutral_operands(problem)), problem.ddt)


def draw_operands(problem: Contract, rng: Generator, kind: Draw) -> Arrays:
    operands = {}
    for op, names in zip(problem.attr_post_ops, problem.operand_names, strict=True):
        for name, draw_one in zip(names, (kind, condition), strict=False):
            spec = problem.inputs[name]
            operands[name] = draw_one(rng, op, spec.dims, op.reads_as(spec.type)).view(DTYPES[spec.type])
    return operands
