"""Random LSTM problems."""

from random import Random

from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent import fuzz
from nnbench.drivers.recurrent.fuzz import Rare

MEMBER_CHANCES = {"c0": 0.7, "peep": 0.25, "proj": 0.25, "projb": 0.5, "ln": 0.15}
RARE_OPTIONS = {
    "out": Rare(0.3, [("dst",), ("hn",), ("hn", "cn"), ("dst", "cn"), ("dst", "hn", "cn", "scratch")]),
    "gates": Rare(0.3, ["iofz", "ifoz"]),
    "couple": Rare(0.25, ["cifg", "onnx", "cldnn"]),
    "clip_gates": Rare(0.3, ["ifz"]),
    "cell_clip": Rare(0.2, [0.05, 0.5, 3.0]),
    "proj_clip": Rare(0.4, [0.25, 0.93], needs="proj"),
}
HALF_STEP_CHANCE = 0.06


def draw(rng: Random, elements: int) -> Lstm:
    problem = fuzz.draw(Lstm, rng, elements, MEMBER_CHANCES, RARE_OPTIONS)
    if "proj" not in problem.with_:
        problem = problem.replace(with_=tuple(name for name in problem.with_ if name != "projb"))
    if problem.t not in fuzz.LONG_SEQUENCES and rng.random() < HALF_STEP_CHANCE:
        basic = tuple(name for name in problem.with_ if name in Lstm.with_)
        part = rng.choice(("gemm", "elt"))
        return problem.replace(part=part, with_=basic, l=1, t=1, sic=problem.dhc, dic=problem.dhc, dir="fwd")
    return problem
