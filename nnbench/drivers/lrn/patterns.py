"""The patterns of an LRN's pixels or planes, and how far their magnitudes go."""

import math
from collections.abc import Sequence

from numpy.random import Generator

from nnbench.drivers import patterns
from nnbench.drivers.lrn.problem import Lrn
from nnbench.drivers.patterns import Pattern, Span
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import TYPES

# A kernel may take omega^(beta + 1), and multiply it by a gradient. Within these, that stays within f32.
POWER_BINADES = 100
GRADIENT_BINADES = 16
LEAST_TAP = 2.0**-20  # beside the greatest, its result is still normal
GRADIENT_PATTERNS = (patterns.zeros, patterns.at_least, patterns.at_greatest, patterns.zero_stretches)


def span_of(problem: Lrn) -> Span:
    greatest_omega = 2 ** (POWER_BINADES / (problem.beta + 1))
    factor = problem.alpha / problem.divisor or 1
    greatest = math.sqrt(min(greatest_omega / factor, 2**POWER_BINADES) / problem.taps)
    if problem.k:
        # A subnormal result may be flushed, so it would not show that a small input was lost.
        least = TYPES[problem.dt].tiny * min(max(1, problem.k), greatest_omega) ** problem.beta
    else:
        least = math.sqrt(max(1 / greatest_omega / factor, 2**-POWER_BINADES))
    return Span.of(problem.dt, least, greatest)


def scale_per_tap(rng: Generator, lines: Array, span: Span) -> Array:
    return patterns.scale_per_element(rng, lines, Span.of(span.type, max(span.least, LEAST_TAP), span.greatest))


def subnormal_results(rng: Generator, lines: Array, span: Span) -> Array:
    """Make the least normal inputs, which a k above 1 divides into subnormals."""
    return patterns.at_least(rng, lines, Span.of(span.type))


def patterns_of(problem: Lrn) -> list[Pattern]:
    chosen = [patterns.at_least, patterns.at_greatest, patterns.scale_per_line, *patterns.LIKENESSES]
    if not problem.backward:
        # A gradient multiplies the least and the greatest of a window, and in some right orders that underflows.
        chosen.append(scale_per_tap)
    if problem.k > 1:
        chosen.append(subnormal_results)
    # Without k, a window of zeros has no result.
    return [*patterns.SILENCES, *chosen, patterns.subnormal] if problem.k else chosen


def lines_of(problem: Lrn, values: Array) -> Array:
    """Return a view whose lines hold whole windows: each pixel's channels, or each plane."""
    planes = values.reshape(problem.mb, problem.ic, math.prod(problem.dims[2:]))
    return planes.swapaxes(1, 2) if problem.alg == "across" else planes


def impose_on_inputs(
    problem: Lrn, rng: Generator, inputs: Arrays, chosen: Sequence[Pattern], lines: range | None = None
) -> None:
    patterns.impose(rng, lines_of(problem, inputs["src"]), span_of(problem), chosen, lines)
    if problem.backward:
        span = Span.of(problem.dt, 2**-GRADIENT_BINADES, 2**GRADIENT_BINADES if problem.dt != "f16" else 1)
        patterns.impose(rng, lines_of(problem, inputs["diff_dst"]), span, GRADIENT_PATTERNS, lines)
    if problem.k and problem.ic > 2:
        # These channels are dead in all of one image.
        inputs["src"][:1, problem.ic // 2 : problem.ic * 3 // 4] = 0
