"""Concat data: no two places alike, and the values at which conversions go wrong."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import accumulate

import numpy as np
from numpy.random import Generator

from nnbench.drivers import patterns
from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.fills import Seeds, integers, signed, sprinkle
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.slabs import SLAB
from nnbench.tensors.types import F8_TYPES, FLOATS, TYPES

FULL_NAN = np.uint64(2**63 - 1).view(np.float64)  # as CUDA makes it: rounding by an addition carries it over to 0
BYTE_EDGES = [126.5, 127.5, 128.5, 254.5, 255.5, 256]
HALF_EDGES = [257, 259, 2049, 2051, 65519, 65520]  # ties of bf16 and of f16, and the last finite f16
BELOW_ONE_HALF = 0.49999997  # adding 0.5 to it in f32 gives 1
WORD_EDGES = [2**24 + 1, 2**24 + 3, 2**31 - 128, 2**31, 2**32]  # ties of f32, and the end of s32
F32_ULP = 2**-23  # at 1
F64_NUDGE = 2**-40  # which f32 loses
BEYOND_S32 = 3e9
ALL_BYTES = np.arange(256, dtype=np.uint8)
# The fill `special` has about so many edge values, or this share if that is more.
EDGE_COUNT = 1024
EDGE_SHARE = 1 / 64


def floats(rng: Generator, count: int, type: str, high: float) -> Array:
    values = signed(rng, (count,), type, 0.25, high)
    if type == "f64":  # `signed` fills only the bits of an f32
        values *= 1 + F32_ULP * rng.random(count)
    return values


def plain(problem: Concat, rng: Generator, count: int) -> Array:
    """Draw values that dst can tell apart."""
    if problem.sdt in FLOATS:
        return floats(rng, count, problem.sdt, 120)
    target = TYPES[problem.ddt]
    return integers(rng, (count,), problem.sdt, max(target.least, -(2**15)), min(target.greatest, 2**15))


def wide(problem: Concat, rng: Generator, count: int) -> Array:
    """Draw values that need every bit of the source, up to half as much again as dst holds."""
    beyond_dst = 1.5 * TYPES[problem.ddt].greatest
    if problem.sdt in FLOATS:
        return floats(rng, count, problem.sdt, min(TYPES[problem.sdt].greatest, beyond_dst, BEYOND_S32))
    return integers(rng, (count,), problem.sdt, -beyond_dst, beyond_dst)


def with_both_signs(values: Array | list[float]) -> Array:
    return np.outer(values, [1.0, -1.0]).ravel()


def f8_ties(type: str) -> list[float]:
    """Return the ties between the first subnormals, below the least normal number, and above the greatest."""
    facts = TYPES[type]
    half_spacing = facts.tiny * facts.unit
    overflow = facts.greatest + 2 ** math.floor(math.log2(facts.greatest)) * facts.unit
    return [3 * half_spacing, half_spacing, facts.tiny - half_spacing, overflow]


@cache
def edge_values(sdt: str, ddt: str, is_scaled: bool) -> Array:
    """List the most telling values first, for a problem that has no room for all."""
    source = TYPES[sdt]
    target = TYPES[ddt]
    ties = [1 + target.unit, 1 + 3 * target.unit] if ddt in FLOATS else [2.5, 1.5, 0.5]
    if ddt in F8_TYPES:
        ties += f8_ties(ddt)
    nudges = (F32_ULP, -F32_ULP, *((F64_NUDGE, -F64_NUDGE) if sdt == "f64" else ()))
    near_ties = [tie + nudge * (tie if ddt in F8_TYPES else 1) for tie in ties for nudge in nudges]
    ends = [source.greatest, 0, target.greatest]
    values = [*ties, *ends, *BYTE_EDGES, *HALF_EDGES, BELOW_ONE_HALF, *WORD_EDGES, *near_ties]
    if sdt not in FLOATS:
        return convert(with_both_signs(values), sdt)
    first = [FULL_NAN, np.nan, np.inf] if ddt in FLOATS else [np.inf]
    if sdt == ddt and not is_scaled:
        first += [-0.0, source.tiny / 4]
    elif source.tiny < target.tiny:
        # These are too small for the exponent of dst.
        first += [0.3 * target.tiny, target.tiny**3]
    finite = np.minimum(values, source.greatest)
    edges = convert([*first, *with_both_signs(finite), *np.negative(first)], sdt)
    return np.concatenate([edges, ALL_BYTES.view(edges.dtype)]) if sdt in F8_TYPES else edges


def patterns_of(problem: Concat) -> list[patterns.Pattern]:
    chosen = [patterns.scale_per_element, patterns.zero_stretches, *patterns.LIKENESSES, patterns.at_least]
    chosen += [patterns.at_greatest, patterns.negative_zeros]
    return [*chosen, patterns.subnormal] if problem.sdt in FLOATS else chosen


def impose_patterns(problem: Concat, rng: Generator, values: Array) -> None:
    """Give each pattern a stretch of the values."""
    chosen = patterns_of(problem)
    length = max(1, len(values) // len(chosen))
    lines = values[: len(values) // length * length].reshape(-1, length)
    patterns.impose(rng, lines, patterns.Span.of(problem.sdt), chosen)


def as_sources(problem: Concat, values: Array) -> Arrays:
    starts = [0, *accumulate(map(math.prod, problem.shapes))]
    return {
        f"src{source}": values[starts[source] : starts[source + 1]].reshape(shape)
        for source, shape in enumerate(problem.shapes)
    }


def patterned(problem: Concat, rng: Generator, count: int) -> Array:
    """Make one of several sources all zeros, and give the patterns to the rest."""
    sizes = [math.prod(shape) for shape in problem.shapes]
    silent = rng.choice(np.flatnonzero(sizes)) if count else 0
    silence = sizes[silent] if sizes[silent] < count else 0
    values = plain(problem, rng, count - silence)
    impose_patterns(problem, rng, values)
    start = sum(sizes[:silent])
    return np.concatenate([values[:start], np.zeros(silence, values.dtype), values[start:]])


def generate(problem: Concat, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    if fill == "sharp":
        return
    rng = seeds.fresh(fill)
    count = math.prod(problem.dims)
    values = wide(problem, rng, count) if fill == "extreme" else plain(problem, rng, count)
    if fill == "special":
        edges = edge_values(problem.sdt, problem.ddt, bool(problem.attr_scales))
        sprinkle(rng, values, edges, max(EDGE_SHARE, min(1, EDGE_COUNT / max(1, count))))
    if fill == "extreme" and not patterns.spare_runs(problem):
        impose_patterns(problem, rng, values[count // 2 :][:SLAB])
    yield as_sources(problem, values)
    if fill == "extreme" and patterns.spare_runs(problem):
        yield as_sources(problem, patterned(problem, rng, count))
