"""Random recurrent problems, and simpler versions of a given one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from nnbench.drivers.options import declared_options
from nnbench.drivers.recurrent.activations import Activation, parse_activations
from nnbench.drivers.recurrent.grammar import P
from nnbench.drivers.recurrent.problem import ORDERS, SIZES, Recurrent
from nnbench.drivers.sizes import edgy_size, smaller
from nnbench.tensors.types import USUAL_FLOATS

GATE_FUNCTIONS = (
    *("sigmoid", "sigmoid", "sigmoid", "hardsigmoid", "hardsigmoid:0.25:0.375"),
    *("tanh", "softsign", "relu"),
)
OTHER_FUNCTIONS = (
    *("tanh", "tanh", "sigmoid", "relu", "softsign", "softplus", "leakyrelu:0.125", "elu:0.5"),
    *("thresholdedrelu:0.25", "affine:0.5:0.25", "scaledtanh:1.5:0.5", "hardsigmoid"),
)
MEMBER_CHANCES = {"bias": 0.8, "h0": 0.7, "lens": 0.25}  # of those of --with
OWN_ACTIVATIONS_CHANCE = 0.5  # for the second direction
OWN_STATE_WIDTH_CHANCE = 0.3  # of a single step
LONG_SEQUENCE_CHANCE = 0.02
LONG_SEQUENCES = (50, 100, 257, 1000)
# These sizes shrink together, since some problems need them to be equal.
TIED_SIZES = (("sic", "slc", "dhc", "dic"), ("sic", "dhc", "dic"), ("sic", "dic"), *((key,) for key in SIZES))


class Rare(NamedTuple):
    """How often an option leaves its default, and for which values."""

    chance: float
    values: Sequence[Any] = ()  # for --gates and --act, one more is drawn
    needs: str = ""  # a member of --with


RARE_OPTIONS = {
    "cdt": Rare(0.1, ["f32"]),
    "out": Rare(0.3, [("dst",), ("hn",)]),
    "gates": Rare(0.3),
    "act": Rare(0.25),
    "clip": Rare(0.2, [0.3, 1.0, 3.0]),
    "rev_out": Rare(0.2, ["step"]),
    "empty_state": Rare(0.3, ["zero"]),
    "tag": Rare(0.3, [*((tag,) for tag in ORDERS), ("tnc", "ntc")]),
    "wtag": Rare(0.15, ["ldigo"]),
    "trivial_strides": Rare(0.1, [False]),
    "chain": Rare(0.05, [2, 3]),
    "chunks": Rare(0.1, [2, 3]),
}


def draw_activations(rng: Random, problem_type: type[Recurrent], direction: str) -> tuple[Activation, ...]:
    has_two_sets = direction.startswith("bi") and rng.random() < OWN_ACTIVATIONS_CHANCE
    names = []
    for _ in range(2 if has_two_sets else 1):
        of_gates = [rng.choice(GATE_FUNCTIONS)] if len(problem_type.gate_names) > 1 else []
        names += [*of_gates, *rng.choices(OTHER_FUNCTIONS, k=len(problem_type.usual_act) - len(of_gates))]
    return parse_activations("+".join(names))


def with_rare_options(rng: Random, problem: P, table: Mapping[str, Rare], activations: tuple[Activation, ...]) -> P:
    options = {}
    for key in (option.key for option in declared_options(type(problem)) if option.key in table):
        chance, values, needs = table[key]
        if key == "gates":
            values = [*values, "".join(rng.sample(problem.gate_names, len(problem.gate_names)))]
        elif key == "act":
            values = [*values, activations]
        if rng.random() < chance and (not needs or needs in problem.with_):
            options[key] = rng.choice(values)
    return problem.replace(**options)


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
    widest = math.isqrt(elements) // 2 + 1
    dhc = edgy_size(rng, widest)
    dic = edgy_size(rng, widest) if "proj" in members else dhc
    steps = edgy_size(rng, max(4, widest // 5), least=0)
    direction = rng.choice(("fwd", "fwd", "rev", "bi", "bi", "bisum"))
    activations = draw_activations(rng, problem_type, direction)
    problem = problem_type(
        dt=rng.choice(USUAL_FLOATS),
        dir=direction,
        with_=members,
        l=rng.choice((1, 1, 1, 2, 3)),
        t=steps,
        mb=edgy_size(rng, max(4, widest // 2), least=0),
        sic=edgy_size(rng, widest) if steps == 1 and rng.random() < OWN_STATE_WIDTH_CHANCE else dic,
        slc=edgy_size(rng, widest),
        dhc=dhc,
        dic=dic,
        stack=rng.choice(("concat", "split")),
    )
    problem = with_rare_options(rng, problem, {**RARE_OPTIONS, **own_options}, activations)
    if rng.random() < LONG_SEQUENCE_CHANCE and problem.sic == dic:
        # Errors add up along a sequence.
        return problem.replace(l=1, t=rng.choice(LONG_SEQUENCES), mb=min(problem.mb, 3))
    return problem


def simpler(problem: P) -> Iterator[P]:
    for tied in TIED_SIZES:
        for size in smaller(min(getattr(problem, key) for key in tied)):
            yield problem.replace(**dict.fromkeys(tied, size))
    for extra in problem.with_:
        if extra not in type(problem).with_:
            fewer = problem.replace(with_=tuple(name for name in problem.with_ if name != extra))
            yield fewer.replace(sic=problem.dhc, dic=problem.dhc) if extra == "proj" else fewer
