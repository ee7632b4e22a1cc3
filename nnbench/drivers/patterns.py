"""Patterns that real tensors have and random numbers lack, such as silence, extreme magnitudes and near ties.

A pattern changes lines of ordinary data. Every primitive says what its lines are, and how far their magnitudes may go.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from nnbench.drivers.base import Problem
from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.slabs import SLAB
from nnbench.tensors.types import FLOATS, TYPES

SPARE_ELEMENTS = 1 << 20  # over all runs that a problem gets for patterns alone
FLOPS_PER_ELEMENT = 256  # so many operations of a matrix product cost the reference about as much as one element
LEAST_PEAK = 64  # times the least magnitude, so that a line at the low end still has different values
LINES_PER_PATTERN = 2  # with fewer, a run has no room for patterns beside its own data
FEW_TERMS = 3
Item = TypeVar("Item")


class Span(NamedTuple):
    """A type, and the magnitudes between which a primitive can judge its values."""

    type: str
    least: float
    greatest: float

    @classmethod
    def of(cls, type: str, least: float = 0, greatest: float = math.inf) -> "Span":
        """Cut the limits to the type's normal numbers."""
        facts = TYPES[type]
        greatest = min(max(greatest, facts.tiny or 1), facts.greatest)
        return cls(type, min(max(least, facts.tiny or 1), greatest), greatest)


# It takes and returns float64 lines, as the rows of a matrix.
Pattern = Callable[[Generator, Array, Span], Array]


def peaks_of(lines: Array) -> Array:
    """Return each line's element of the largest magnitude as a column, or 1 for a line of zeros."""
    peaks: Array = lines[np.arange(len(lines)), np.abs(lines).argmax(1)]
    peaks[peaks == 0] = 1
    return peaks[:, None]


def scaled_to(lines: Array, peaks: Array | float, span: Span) -> Array:
    """Bring each line's largest magnitude close below a peak. The factor is a power of two, which keeps all bits."""
    factors = np.exp2(np.floor(np.log2(peaks / np.abs(peaks_of(lines)))))
    result: Array = np.sign(lines) * (np.abs(lines) * factors).clip(span.least, span.greatest)
    return result


def any_magnitude(rng: Generator, shape: tuple[int, ...], span: Span) -> Array:
    """Draw magnitudes such that each power of two is as likely as any other."""
    return np.exp2(rng.uniform(math.log2(span.least), math.log2(span.greatest), shape))


def at_least(rng: Generator, lines: Array, span: Span) -> Array:
    return scaled_to(lines, LEAST_PEAK * span.least, span)


def at_greatest(rng: Generator, lines: Array, span: Span) -> Array:
    return scaled_to(lines, span.greatest, span)


def scale_per_line(rng: Generator, lines: Array, span: Span) -> Array:
    """A scale or a state that is shared between lines loses the small ones."""
    return scaled_to(lines, any_magnitude(rng, (len(lines), 1), span), span)


def scale_per_element(rng: Generator, lines: Array, span: Span) -> Array:
    return np.copysign(any_magnitude(rng, lines.shape, span), lines)


def subnormal(rng: Generator, lines: Array, span: Span) -> Array:
    """They may be flushed, but a conversion by shifts makes larger numbers of them."""
    result: Array = lines / np.abs(peaks_of(lines)) * TYPES[span.type].tiny / 2
    return result


def zeros(rng: Generator, lines: Array, span: Span) -> Array:
    return np.zeros(lines.shape)


def negative_zeros(rng: Generator, lines: Array, span: Span) -> Array:
    return -np.zeros(lines.shape)


def zero_stretches(rng: Generator, lines: Array, span: Span) -> Array:
    """Keep only the second quarter and the last eighth, so that data follows zeros at the start and in the middle."""
    length = lines.shape[1]
    lines[:, : (length + 2) // 4] = 0
    lines[:, length // 2 : length * 7 // 8] = 0
    return lines


def rectified(rng: Generator, lines: Array, span: Span) -> Array:
    """Make the output of a ReLU."""
    return np.maximum(lines, 0)


def nonpositive(rng: Generator, lines: Array, span: Span) -> Array:
    return np.minimum(lines, 0)


def few_terms(rng: Generator, lines: Array, span: Span) -> Array:
    """Leave so few elements that a sum's bound is tight although they have all their bits."""
    result = np.zeros(lines.shape)
    places = rng.integers(lines.shape[1], size=(len(lines), FEW_TERMS))
    result[np.arange(len(lines))[:, None], places] = peaks_of(lines) * rng.uniform(0.5, 1, places.shape)
    return result


def constant(rng: Generator, lines: Array, span: Span) -> Array:
    """Make all elements of all lines equal."""
    return np.full(lines.shape, peaks_of(lines[:1]).item())


def last_bits(rng: Generator, lines: Array, span: Span) -> Array:
    """Let a line's elements differ by a few ulps, with a single greatest and a single least one."""
    count, length = lines.shape
    peaks = peaks_of(lines)
    if span.type in FLOATS:
        ulps = 2 * TYPES[span.type].unit * np.exp2(np.floor(np.log2(np.abs(peaks))))
        # The last bits run from 7 down to 4, so that the two values at either end become one if bits are lost.
        peaks = np.copysign((np.abs(peaks) / ulps // 16 * 16 + 7) * ulps, peaks)
    else:
        # An integer has the most bits at the end of its range.
        peaks = np.copysign(span.greatest, peaks)
        ulps = np.ones_like(peaks)
    steps = rng.integers(1, 3, lines.shape)
    greatest, least = rng.integers(length, size=(2, count))
    steps[np.arange(count), greatest] = 0
    steps[np.arange(count), least] = 3
    result: Array = peaks - np.copysign(steps * ulps, peaks)
    return result


def ascending(rng: Generator, lines: Array, span: Span) -> Array:
    """A running maximum changes at every element."""
    return np.sort(lines)


def descending(rng: Generator, lines: Array, span: Span) -> Array:
    return np.sort(lines)[:, ::-1]


# The most telling come first, for data that has no room for all.
MAGNITUDES: tuple[Pattern, ...] = (at_least, at_greatest, scale_per_line, scale_per_element)
SILENCES: tuple[Pattern, ...] = (zeros, zero_stretches, rectified)
LIKENESSES: tuple[Pattern, ...] = (last_bits, constant)


def spare_runs(problem: Problem) -> int:
    """Tell how many more runs cost the problem's check next to nothing."""
    elements = sum(math.prod(spec.dims) for spec in problem.tensors.values())
    return SPARE_ELEMENTS // max(1, elements + problem.flops // FLOPS_PER_ELEMENT)


def line_count(lines: Array) -> int:
    return math.prod(lines.shape[:-1])


def impose(rng: Generator, lines: Array, span: Span, patterns: Sequence[Pattern], chosen: range | None = None) -> None:
    """Give each pattern a band of neighbouring lines, in place. The lines run along the last axis of any view."""
    chosen = range(line_count(lines)) if chosen is None else chosen
    if not lines.size or not chosen:
        return
    used = patterns[: len(chosen)]
    # A leading axis lets a single line be indexed like many.
    places = np.unravel_index(np.arange(chosen.start, chosen.stop), (1, *lines.shape[:-1]))
    values = lines[None][places].astype(np.float64)
    for band, number in enumerate(rng.permutation(len(used)).tolist()):
        own = slice(band * len(chosen) // len(used), (band + 1) * len(chosen) // len(used))
        values[own] = used[number](rng, values[own], span)
    lines[None][places] = convert(values, span.type)


def in_turns(patterns: Sequence[Item], lines: int, most_runs: int) -> list[Sequence[Item]]:
    """Share the patterns out among as few runs as give each of them a line."""
    return [patterns[first : first + lines] for first in range(0, len(patterns), max(1, lines))][:most_runs]


def spare_lines(lines: Array, patterns: Sequence[Pattern]) -> range:
    """Choose the lines that a large run gives up to patterns. They lie in its middle, and may be none."""
    count = line_count(lines)
    if count < LINES_PER_PATTERN * len(patterns) or not lines.size:
        return range(0)
    spared = min(max(len(patterns), SLAB // lines.shape[-1]), count // LINES_PER_PATTERN)
    first = (count - spared) // 2
    return range(first, first + spared)
