"""The parts of a recurrent primitive that training replaces."""

from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from nnbench.drivers.primitive import Primitive
from nnbench.drivers.training import bound, data, faults, variants
from nnbench.ref import gradients
from nnbench.tensors.types import USUAL_FLOATS

ADDING_CHANCE = 0.3
OWN_TYPE_CHANCE = 0.25


def draw(forward: Primitive, rng: Random, elements: int) -> Any:
    return forward.draw(rng, elements).replace(
        prop=rng.choice(("TRAIN", "TRAIN", "BWD_DW")),
        grads="add" if rng.random() < ADDING_CHANCE else "overwrite",
        gdt=rng.choice(("f32", *USUAL_FLOATS)) if rng.random() < OWN_TYPE_CHANCE else None,
        chain=1,
        chunks=1,
    )


def derive(forward: Primitive) -> Primitive:
    return replace(
        forward,
        formula=partial(gradients.formula, forward.formula),
        bound=bound.expected,
        touched_by=bound.touched_by,
        allowed_lean=bound.allowed_lean,
        generate=data.generate,
        random_problem=partial(draw, forward),
        faults=faults.FAULTS[forward.problem.driver],
        variants=[*forward.variants, *variants.VARIANTS],
        batch=None,  # the gradient of a weight is a sum over all rows
        families=(),
    )
