"""The order of the products within a chunk of steps.

With few rows, a step takes as long as reading R does. So the cells are cut into stages, which the steps go through
forwards and backwards in turn. When a stage's turn comes, the stages behind it already have their new h, and one
reading of its weights for those serves this step and the next. What lies ahead of it was added by the step before.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnbench.impls.numba.kernel import Step
from nnbench.impls.numba.lstm.division import Division
from nnbench.impls.numba.lstm.team import Phase


class Side(NamedTuple):
    """Products that add to a stage's W x what comes from the stages on one side of it."""

    two_steps: Step
    one_step: Step


class Stage(NamedTuple):
    own: Step  # the product with the stage's own h, which ends in the update
    inputs: Step | None = None  # W x for a band of steps, unless `own` includes it
    lower: Side | None = None
    upper: Side | None = None

    def products(self, backwards: bool, first_of_chunk: bool) -> list[Step]:
        behind, ahead = (self.upper, self.lower) if backwards else (self.lower, self.upper)
        sides = [behind.two_steps] if behind else []
        if ahead and first_of_chunk:
            sides.append(ahead.one_step)
        return [*sides, self.own]


def step_phases(stages: list[Stage], closing: Sequence[Step], steps: range, division: Division) -> Iterator[Phase]:
    """W x of the first band comes first. That of each further one is the prelude to the steps of the one before."""
    first, pieces, inputs = steps.start, division.pieces, [stage.inputs for stage in stages if stage.inputs]
    if inputs:
        yield Phase([(product, first * pieces + piece) for product in inputs for piece in range(pieces)])
    for step in steps:
        backwards, piece = step % 2 == 1, (step - first) % division.band
        next_band = step - piece + division.band
        for stage in reversed(stages) if backwards else stages:
            prelude = [(stage.inputs, next_band * pieces + piece)] if stage.inputs and next_band in steps else []
            yield Phase([(product, step) for product in stage.products(backwards, step == first)], prelude)
        for kernel in closing:
            yield Phase([(kernel, step)])
