"""The data of a check, with the reference's results for it."""

import hashlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from nnbench.drivers import primitive_for
from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.drivers.fills import Seeds
from nnbench.numerics.accuracy import STRICT, Accuracy
from nnbench.settings import Settings
from nnbench.tensors.arrays import Arrays, convert
from nnbench.tensors.files import read_array

REPEATS = 10
FEW_ELEMENTS = 1 << 18
FEW_FLOPS = 1 << 27


class Round(NamedTuple):
    """One set of inputs, and what must come of them."""

    fill: str
    inputs: Arrays
    expected: dict[str, Expected]
    repeats: int = 0  # further calls after a check's first run, for a race or a leak of state to show in
    file: str = ""  # of an exported run
    accuracy: Accuracy = STRICT  # that `expected` is for
    # A cache that its checks share: what is expected under another accuracy, or of certain outputs.
    known: dict[object, dict[str, Expected]] | None = None

    def under(self, problem: Problem, accuracy: Accuracy) -> "Round":
        """Return it with what is expected of a kernel that has other allowances."""
        if accuracy == self.accuracy:
            return self
        known = {} if self.known is None else self.known
        if accuracy not in known:
            known[accuracy] = make_round(problem, self.fill, self.inputs, accuracy=accuracy).expected
        return self._replace(expected=known[accuracy], accuracy=accuracy)

    def following(self, problem: Problem, outputs: Arrays) -> "Round | None":
        """Return it with what is expected after the choices that these outputs show, if the primitive has such."""
        follow = primitive_for(problem).following
        if not follow:
            return None
        known = {} if self.known is None else self.known
        key = (self.accuracy, *(hashlib.blake2b(values.tobytes()).digest() for values in outputs.values()))
        if key not in known:
            known[key] = follow(problem, self.inputs, outputs, self.accuracy)
        return self._replace(expected=known[key])


def make_round(problem: Problem, fill: str, inputs: Arrays, repeats: int = 0, accuracy: Accuracy = STRICT) -> Round:
    expected = primitive_for(problem).expected(problem, inputs, fill == "loaded", accuracy)
    return Round(fill, inputs, expected, repeats, accuracy=accuracy, known={})


def generated_inputs(problem: Problem, seed: int, fills: tuple[str, ...]) -> Iterator[tuple[str, Arrays]]:
    """Yield the fill and the inputs of each run. They depend on the seed, the problem and the fill alone."""
    seeds = Seeds(f"{seed} {problem.option_words()} {problem.descriptor()}")
    for fill in fills:
        for inputs in primitive_for(problem).generate(problem, fill, seeds):
            yield fill, inputs


def is_quick(problem: Problem) -> bool:
    """Tell whether more calls are a small part of a check's cost."""
    changing = sum(math.prod(spec.dims) for spec in problem.tensors.values() if spec.role != "fixed")
    return changing <= FEW_ELEMENTS and problem.flops <= FEW_FLOPS


def loaded_inputs(problem: Problem, path: str) -> Arrays:
    return {name: convert(read_array(path, name), spec.type) for name, spec in problem.inputs.items()}


def loaded_runs(problem: Problem, load: str) -> Iterator[tuple[str, Arrays, str]]:
    """Yield the fill and the inputs of each run that a file stands for, and the file of an exported one."""
    from nnbench.tensors.exports import file_of, is_index, read_index  # loads msgspec, which other checks do without

    if is_index(load):
        for run in read_index(load).runs:
            file = file_of(load, run)
            yield run.fill, loaded_inputs(problem, file), file
    else:
        yield "loaded", loaded_inputs(problem, load), ""


def loaded_rounds(problem: Problem, load: str, accuracy: Accuracy) -> Iterator[Round]:
    for fill, inputs, file in loaded_runs(problem, load):
        # A lone file runs once for each poison.
        yield from [make_round(problem, fill, inputs, accuracy=accuracy)._replace(file=file)] * (1 if file else 2)


def rounds(problem: Problem, load: str | None, settings: Settings, accuracy: Accuracy = STRICT) -> Iterator[Round]:
    if load:
        yield from loaded_rounds(problem, load, accuracy)
        return
    repeats = REPEATS if len(settings.fills) > 1 and is_quick(problem) else 0
    has_data = False
    for fill, inputs in generated_inputs(problem, settings.seed, settings.fills):
        yield make_round(problem, fill, inputs, repeats, accuracy)
        has_data = True
    if not has_data:  # the chosen fills have nothing for this problem
        yield make_round(problem, *next(generated_inputs(problem, settings.seed, ("random",))), accuracy=accuracy)
