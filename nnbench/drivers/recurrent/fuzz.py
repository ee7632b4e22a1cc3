"""Random recurrent problems, and simpler versions of a given one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from nnbench.drivers.recurrent.activations import parse_activations
from nnbench.drivers.recurrent.grammar import P
from nnbench.drivers.recurrent.problem import ORDERS, SIZES
from nnbench.drivers.sizes import edgy_size, smaller
from nnbench.tensors.types import FLOATS

GATE_FUNCTIONS = (
    *("sigmoid", "sigmoid", "sigmoid", "hardsigmoid", "hardsigmoid:0.25:0.375"),
    *("tanh", "softsign", "relu"),
)
OTHER_FUNCTIONS = (
    *("tanh", "tanh", "sigmoid", "relu", "softsign", "softplus", "leakyrelu:0.125", "elu:0.5"),
    *("thresholdedrelu:0.25", "affine:0.5:0.25", "scaledtanh:1.5:0.5", "hardsigmoid"),
)
MEMBER_CHANCES = {"bias": 0.8, "h0": 0.7, "lens": 0.25}  # of those of --with
ACTIVATIONS_CHANCE = 0.25
OWN_ACTIVATIONS_CHANCE = 0.5  # for the second direction
GATE_ORDER_CHANCE = 0.3
OWN_STATE_WIDTH_CHANCE = 0.3  # of a single step
LONG_SEQUENCE_CHANCE = 0.02
# These sizes shrink together, since some problems need them to be equal.
TIED_SIZES = (("sic", "slc", "dhc", "dic"), ("sic", "dhc", "dic"), ("sic", "dic"), *((key,) for key in SIZES))


class Rare(NamedTuple):
    """How often an option leaves its default, and for which values."""

    chance: float
    values: Sequence[Any]


RARE_OPTIONS = {
    "cdt": Rare(0.1, ["f32"]),
    "out": Rare(0.3, [("dst",), ("hn",)]),
    "clip": Rare(0.2, [0.3, 1.0, 3.0]),
    "rev_out": Rare(0.2, ["step"]),
    "empty_state": Rare(0.3, ["zero"]),
    "tag": Rare(0.3, [*((tag,) for tag in ORDERS), ("tnc", "ntc")]),
    "wtag": Rare(0.15, ["ldigo"]),
    "trivial_strides": Rare(0.1, [False]),
    "chain": Rare(0.05, [2, 3]),
    "chunks": Rare(0.1, [2, 3]),
}


def draw_activations(rng: Random, problem: P) -> P:
    sets = problem.directions if rng.random() < OWN_ACTIVATIONS_CHANCE else 1
    names = []
    for _ in range(sets):
        one_set = rng.choices(OTHER_FUNCTIONS, k=len(problem.usual_act))
        if problem.gate_functions:
            one_set[0] = rng.choice(GATE_FUNCTIONS)
        names += one_set
    return problem.replace(act=parse_activations("+".join(names)))


def draw(
    problem_type: type[P],
    rng: Random,
    elements: int,
    own_members: Mapping[str, float] = {},
    own_options: Mapping[str, Rare] = {},
) -> P:
    """The problem may be invalid, since its options are drawn apart."""
    chances = {**MEMBER_CHANCES, **own_members}
    members = tuple(name for name in problem_type.optional if rng.random() < chances[name])
    rare_options = {**RARE_OPTIONS, **own_options}
    options = {key: rng.choice(values) for key, (chance, values) in rare_options.items() if rng.random() < chance}
    widest = math.isqrt(elements) // 2 + 1
    dhc = edgy_size(rng, widest)
    dic = edgy_size(rng, widest) if "proj" in members else dhc
    steps = edgy_size(rng, max(4, widest // 5), least=0)
    problem = problem_type(
        dt=rng.choice(FLOATS),
        dir=rng.choice(("fwd", "fwd", "rev", "bi", "bi", "bisum")),
        with_=members,
        l=rng.choice((1, 1, 1, 2, 3)),
        t=steps,
        mb=edgy_size(rng, max(4, widest // 2), least=0),
        sic=edgy_size(rng, widest) if steps == 1 and rng.random() < OWN_STATE_WIDTH_CHANCE else dic,
        slc=edgy_size(rng, widest),
        dhc=dhc,
        dic=dic,
        stack=rng.choice(("concat", "split")),
        **options,
    )
    if rng.random() < GATE_ORDER_CHANCE:
        problem = problem.replace(gates="".join(rng.sample(problem.gates, len(problem.gates))))
    if rng.random() < ACTIVATIONS_CHANCE:
        problem = draw_activations(rng, problem)
    if rng.random() < LONG_SEQUENCE_CHANCE and problem.sic == dic:
        # Errors add up along a sequence.
        return problem.replace(l=1, t=rng.choice((50, 100, 257, 1000)), mb=min(problem.mb, 3))
    return problem


def simpler(problem: P) -> Iterator[P]:
    for tied in TIED_SIZES:
        for size in smaller(min(getattr(problem, key) for key in tied)):
            yield problem.replace(**dict.fromkeys(tied, size))
    for extra in problem.with_:
        if extra not in type(problem).with_:
            fewer = problem.replace(with_=tuple(name for name in problem.with_ if name != extra))
            yield fewer.replace(sic=problem.dhc, dic=problem.dhc) if extra == "proj" else fewer
