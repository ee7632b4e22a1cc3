"""Random LSTM problems, and simpler versions of a given one."""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from nnbench.drivers.lstm.activations import parse_activations
from nnbench.drivers.lstm.problem import ORDERS, SIZES, Lstm
from nnbench.drivers.sizes import edgy_size, smaller
from nnbench.tensors.types import FLOATS

GATES = ("sigmoid", "sigmoid", "sigmoid", "hardsigmoid", "hardsigmoid:0.25:0.375", "tanh", "softsign", "relu")
OTHERS = (
    *("tanh", "tanh", "sigmoid", "relu", "softsign", "softplus", "leakyrelu:0.125", "elu:0.5"),
    *("thresholdedrelu:0.25", "affine:0.5:0.25", "scaledtanh:1.5:0.5", "hardsigmoid"),
)
CHANCES = {"bias": 0.8, "h0": 0.7, "c0": 0.7, "peep": 0.25, "proj": 0.25, "projb": 0.5, "ln": 0.15, "lens": 0.25}


def draw(rng: Random, elements: int) -> Lstm:
    """It may be invalid, since its options are drawn apart."""

    def rarely(chance: float, key: str, *values: Any) -> dict[str, Any]:
        return {key: rng.choice(values)} if rng.random() < chance else {}

    optional = [name for name, chance in CHANCES.items() if rng.random() < chance]
    optional = [name for name in optional if name != "projb" or "proj" in optional]
    widest = math.isqrt(elements) // 2 + 1
    dhc = edgy_size(rng, widest)
    dic = edgy_size(rng, widest) if "proj" in optional else dhc
    t, direction = edgy_size(rng, max(4, widest // 5), 0), rng.choice(("fwd", "fwd", "rev", "bi", "bi", "bisum"))
    count = 2 if direction.startswith("bi") and rng.random() < 0.5 else 1
    activations = "+".join("+".join((rng.choice(GATES), *rng.choices(OTHERS, k=2))) for _ in range(count))
    problem = Lstm(
        dt=rng.choice(FLOATS),
        dir=direction,
        with_=tuple(optional),
        l=rng.choice((1, 1, 1, 2, 3)),
        t=t,
        mb=edgy_size(rng, max(4, widest // 2), 0),
        sic=edgy_size(rng, widest) if t == 1 and rng.random() < 0.3 else dic,
        slc=edgy_size(rng, widest),
        dhc=dhc,
        dic=dic,
        stack=rng.choice(("concat", "split")),
        **rarely(0.1, "cdt", "f32")
        | rarely(0.3, "out", ("dst",), ("hn",), ("hn", "cn"), ("dst", "cn"), ("dst", "hn", "cn", "scratch"))
        | rarely(0.3, "gates", "iofz", "ifoz", "".join(rng.sample("ifzo", 4)))
        | rarely(0.25, "act", parse_activations(activations))
        | rarely(0.25, "couple", "cifg", "onnx", "cldnn")
        | rarely(0.2, "clip", 0.3, 1.0, 3.0)
        | rarely(0.3, "clip_gates", "ifz")
        | rarely(0.2, "cell_clip", 0.05, 0.5, 3.0)
        | rarely(0.4 * ("proj" in optional), "proj_clip", 0.25, 0.93)
        | rarely(0.2, "rev_out", "step")
        | rarely(0.3, "empty_state", "zero")
        | rarely(0.3, "tag", *((tag,) for tag in ORDERS), ("tnc", "ntc"))
        | rarely(0.15, "wtag", "ldigo")
        | rarely(0.1, "trivial_strides", False)
        | rarely(0.05, "chain", 2, 3)
        | rarely(0.1, "chunks", 2, 3),
    )
    if rng.random() < 0.02 and problem.sic == dic:  # errors add up along a sequence
        return problem.replace(l=1, t=rng.choice((50, 100, 257, 1000)), mb=min(problem.mb, 3))
    if rng.random() < 0.06:
        basic = tuple(name for name in optional if name in ("bias", "h0", "c0"))
        return problem.replace(part=rng.choice(("gemm", "elt")), with_=basic, l=1, t=1, sic=dhc, dic=dhc, dir="fwd")
    return problem


def simpler(problem: Lstm) -> Iterator[Lstm]:
    for tied in ("sic", "slc", "dhc", "dic"), ("sic", "dhc", "dic"), ("sic", "dic"), *((key,) for key in SIZES):
        for size in smaller(min(getattr(problem, key) for key in tied)):
            yield problem.replace(**dict.fromkeys(tied, size))
    for extra in set(problem.with_) - set(Lstm.with_):
        fewer = problem.replace(with_=tuple(name for name in problem.with_ if name != extra))
        yield fewer.replace(sic=problem.dhc, dic=problem.dhc) if extra == "proj" else fewer
