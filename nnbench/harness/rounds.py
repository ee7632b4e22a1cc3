"""The data of a check, with the reference's results for it."""

from collections.abc import Iterator

from nnbench.drivers import part
from nnbench.drivers.base import Problem
from nnbench.drivers.fills import Dice
from nnbench.harness.compare import Round
from nnbench.settings import Settings
from nnbench.tensors.arrays import Arrays, convert
from nnbench.tensors.files import read_array


def make_round(problem: Problem, fill: str, inputs: Arrays) -> Round:
    return Round(fill, inputs, part(problem.driver, "bound").expected(problem, inputs))


def generated_inputs(problem: Problem, seed: int, fills: tuple[str, ...]) -> Iterator[tuple[str, Arrays]]:
    """They depend on the seed, the problem and the fill alone."""
    dice = Dice(f"{seed} {problem.option_words()} {problem.descriptor()}")
    for fill in fills:
        for inputs in part(problem.driver, "data").generate(problem, fill, dice):
            yield fill, inputs


def rounds(problem: Problem, load: str | None, settings: Settings) -> Iterator[Round]:
    if load:
        inputs = {name: convert(read_array(load, name), spec.type) for name, spec in problem.inputs.items()}
        yield from [make_round(problem, "loaded", inputs)] * 2  # once for each poison
        return
    none = True
    for fill, inputs in generated_inputs(problem, settings.seed, settings.fills):
        none = False
        yield make_round(problem, fill, inputs)
    if none:  # the chosen fills have nothing for this problem
        yield make_round(problem, *next(generated_inputs(problem, settings.seed, ("random",))))
