"""Sets the outputs of one run against what is expected of them."""

from typing import NamedTuple

from nnbench.drivers.base import Problem
from nnbench.harness.bias import bias_of
from nnbench.harness.compare import worst_share
from nnbench.harness.rounds import Round
from nnbench.tensors.arrays import Arrays


class Judgement(NamedTuple):
    round: Round  # with what is expected of these very outputs
    bound_used: float
    wrong: list[str]  # the outputs that miss their bounds
    bias: str = ""  # how an output that keeps to its bounds leans

    @property
    def is_right(self) -> bool:
        return not (self.wrong or self.bias)


def compared(problem: Problem, round: Round, outputs: Arrays) -> Judgement:
    used = {name: worst_share(got, round.expected[name], problem.outputs[name].type) for name, got in outputs.items()}
    wrong = [name for name, share in used.items() if share > 1]
    return Judgement(round, max(used.values(), default=0.0), wrong, "" if wrong else bias_of(problem, round, outputs))


def judged(problem: Problem, round: Round, outputs: Arrays) -> Judgement:
    judgement = compared(problem, round, outputs)
    followed = round.following(problem, outputs) if judgement.wrong else None
    return compared(problem, followed, outputs) if followed else judgement
