"""A test for errors that lean one way, where a 16-bit bound is too wide to show them in any one element.

Roundings to nearest are as often up as down. So the errors are gathered into votes, and their sum is set against the
root of the sum of their squares. For independent votes that are symmetric about 0, of any sizes, Hoeffding's
inequality puts the chance that this ratio exceeds z below exp(-z^2 / 2).
"""

import math
from operator import itemgetter

import numpy as np

from nnbench.drivers import primitive_for
from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.harness.rounds import Round
from nnbench.numerics.accuracy import STRICT
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.types import TYPES

FALSE_ALARM_RATE = 1e-9  # for each output
LEANINGS = ("away from 0", "toward 0, as if truncated and not rounded", "upward", "downward")
THRESHOLD = math.sqrt(2 * math.log(len(LEANINGS) / FALSE_ALARM_RATE))
# Of the unit roundoff. A bias below this is allowed, which covers f32's own errors and those of second order.
MARGIN = 1 / 8
STEPS_PER_VOTE = 8  # a state carries its error on, so neighbouring steps are not independent
MOST_ELEMENTS = 1 << 15


def sampled(values: Array, steps: int) -> Array:
    """Return all steps of some evenly spaced lines, as float64 columns."""
    columns = values.reshape(steps, -1)
    return columns[:, :: values.size // MOST_ELEMENTS | 1].astype(np.float64)


def is_significant(excesses: Array) -> bool:
    votes = np.add.reduceat(excesses, np.arange(0, len(excesses), STEPS_PER_VOTE))
    return bool(votes.sum() > THRESHOLD * np.sqrt(np.square(votes).sum()))


def leaning(got: Array, expected: Expected, spec: TensorSpec, allowed: Array | None = None) -> str:
    """Say which way an output's errors lean by more than is `allowed`, or nothing."""
    facts = TYPES[spec.type]
    if facts.size != 2 or not got.size:
        return ""
    steps = len(got) if spec.axes[:1] == ("step",) else 1
    want = sampled(expected.value, steps)
    errors = sampled(got, steps) - want
    magnitudes = np.abs(want)
    # A subnormal may be flushed, which is toward 0.
    counts = np.isfinite(errors) & (magnitudes > 2 * facts.tiny)
    if not counts.any():
        return ""
    # A small result is a difference of larger terms, and has their errors.
    scales = facts.unit * np.maximum(magnitudes, magnitudes[counts].mean())
    upward = errors / scales
    outward = upward * np.sign(want)
    margins = MARGIN if allowed is None else MARGIN + sampled(allowed, steps) / scales
    counts &= np.isfinite(margins)
    for words, leans in zip(LEANINGS, (outward, -outward, upward, -upward), strict=True):
        if is_significant(np.where(counts, leans - margins, 0)):
            return words
    return ""


def bias_of(problem: Problem, round: Round, outputs: Arrays) -> str:
    """Describe the first biased output, if there is one. Only random data makes the roundings independent."""
    if round.fill != "random" or not problem.rounds_evenly:
        return ""
    for name, whole in outputs.items():
        spec = problem.outputs[name]
        part = itemgetter(problem.evenly_rounded_part(name))
        got = part(whole)
        expected = round.expected[name].part(part)
        direction = leaning(got, expected, spec)
        if direction and round.accuracy.computes_worse_than(STRICT):
            # This costs another reference, so it is left until it matters.
            allowed = primitive_for(problem).lean(problem, round.inputs, round.accuracy)
            direction = leaning(got, expected, spec, part(allowed[name]))
        if direction:
            return f"{name} leans {direction}"
    return ""
