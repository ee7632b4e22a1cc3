"""Sets the outputs of one run against what is expected of them."""

from typing import NamedTuple

from nnbench.drivers.base import Problem
from nnbench.harness.compare import is_truncated, worst_share
from nnbench.harness.rounds import Round
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.types import TYPES

NEGLIGIBLE_LEAN = 1 / 64  # of an output's unit roundoff; allowances beyond this may make all its errors lean one way


class Judgement(NamedTuple):
    bound_used: float
    wrong: list[str]  # the outputs that miss their bounds
    bias: str = ""  # how an output that keeps to its bounds leans

    @property
    def is_right(self) -> bool:
        return not (self.wrong or self.bias)


def bias_of(problem: Problem, round: Round, outputs: Arrays) -> str:
    if round.fill == "random" and problem.rounds_evenly:
        for name, got in outputs.items():
            type = problem.outputs[name].type
            may_lean = round.accuracy.lean > NEGLIGIBLE_LEAN * TYPES[type].unit
            if not may_lean and is_truncated(got, round.expected[name], type):
                return f"{name} leans toward 0, as if truncated and not rounded"
    return ""


def judged(problem: Problem, round: Round, outputs: Arrays) -> Judgement:
    used = {name: worst_share(got, round.expected[name], problem.outputs[name].type) for name, got in outputs.items()}
    wrong = [name for name, share in used.items() if share > 1]
    return Judgement(max(used.values(), default=0.0), wrong, "" if wrong else bias_of(problem, round, outputs))
