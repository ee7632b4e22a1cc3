"""Random LSTM problems, and simpler versions of a given one."""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from nnbench.drivers.lstm.activations import parse_activations
from nnbench.drivers.lstm.problem import ORDERS, SIZES, Lstm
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
CHANCES = {"bias": 0.8, "h0": 0.7, "c0": 0.7, "peep": 0.25, "proj": 0.25, "projb": 0.5, "ln": 0.15, "lens": 0.25}
OWN_ACTIVATIONS_CHANCE = 0.5  # for the second direction
OWN_STATE_WIDTH_CHANCE = 0.3  # of a single step
LONG_SEQUENCE_CHANCE = 0.02
HALF_STEP_CHANCE = 0.06
# These sizes shrink together, since some problems need them to be equal.
TIED_SIZES = (("sic", "slc", "dhc", "dic"), ("sic", "dhc", "dic"), ("sic", "dic"), *((key,) for key in SIZES))


def draw_activations(rng: Random, directions: int) -> str:
    names = []
    for _ in range(directions):
        names += [rng.choice(GATE_FUNCTIONS), *rng.choices(OTHER_FUNCTIONS, k=2)]
    return "+".join(names)


def rare_options(rng: Random, activations: str, has_projection: bool) -> dict[str, Any]:
    options = {}

    def maybe(chance: float, key: str, *values: Any) -> None:
        if rng.random() < chance:
            options[key] = rng.choice(values)

    maybe(0.1, "cdt", "f32")
    maybe(0.3, "out", ("dst",), ("hn",), ("hn", "cn"), ("dst", "cn"), ("dst", "hn", "cn", "scratch"))
    maybe(0.3, "gates", "iofz", "ifoz", "".join(rng.sample("ifzo", 4)))
    maybe(0.25, "act", parse_activations(activations))
    maybe(0.25, "couple", "cifg", "onnx", "cldnn")
    maybe(0.2, "clip", 0.3, 1.0, 3.0)
    maybe(0.3, "clip_gates", "ifz")
    maybe(0.2, "cell_clip", 0.05, 0.5, 3.0)
    maybe(0.4 if has_projection else 0, "proj_clip", 0.25, 0.93)
    maybe(0.2, "rev_out", "step")
    maybe(0.3, "empty_state", "zero")
    maybe(0.3, "tag", *((tag,) for tag in ORDERS), ("tnc", "ntc"))
    maybe(0.15, "wtag", "ldigo")
    maybe(0.1, "trivial_strides", False)
    maybe(0.05, "chain", 2, 3)
    maybe(0.1, "chunks", 2, 3)
    return options


def draw(rng: Random, elements: int) -> Lstm:
    """The problem may be invalid, since its options are drawn apart."""
    optional = [name for name, chance in CHANCES.items() if rng.random() < chance]
    optional = [name for name in optional if name != "projb" or "proj" in optional]
    widest = math.isqrt(elements) // 2 + 1
    dhc = edgy_size(rng, widest)
    dic = edgy_size(rng, widest) if "proj" in optional else dhc
    steps = edgy_size(rng, max(4, widest // 5), least=0)
    direction = rng.choice(("fwd", "fwd", "rev", "bi", "bi", "bisum"))
    has_own_activations = direction.startswith("bi") and rng.random() < OWN_ACTIVATIONS_CHANCE
    activations = draw_activations(rng, 2 if has_own_activations else 1)
    problem = Lstm(
        dt=rng.choice(FLOATS),
        dir=direction,
        with_=tuple(optional),
        l=rng.choice((1, 1, 1, 2, 3)),
        t=steps,
        mb=edgy_size(rng, max(4, widest // 2), least=0),
        sic=edgy_size(rng, widest) if steps == 1 and rng.random() < OWN_STATE_WIDTH_CHANCE else dic,
        slc=edgy_size(rng, widest),
        dhc=dhc,
        dic=dic,
        stack=rng.choice(("concat", "split")),
        **rare_options(rng, activations, "proj" in optional),
    )
    if rng.random() < LONG_SEQUENCE_CHANCE and problem.sic == dic:
        # Errors add up along a sequence.
        return problem.replace(l=1, t=rng.choice((50, 100, 257, 1000)), mb=min(problem.mb, 3))
    if rng.random() < HALF_STEP_CHANCE:
        basic = tuple(name for name in optional if name in ("bias", "h0", "c0"))
        return problem.replace(part=rng.choice(("gemm", "elt")), with_=basic, l=1, t=1, sic=dhc, dic=dhc, dir="fwd")
    return problem


def simpler(problem: Lstm) -> Iterator[Lstm]:
    for tied in TIED_SIZES:
        for size in smaller(min(getattr(problem, key) for key in tied)):
            yield problem.replace(**dict.fromkeys(tied, size))
    for extra in problem.with_:
        if extra not in Lstm.with_:
            fewer = problem.replace(with_=tuple(name for name in problem.with_ if name != extra))
            yield fewer.replace(sic=problem.dhc, dic=problem.dhc) if extra == "proj" else fewer
