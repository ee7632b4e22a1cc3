"""Which patterns the rows of a reduction get, and how far their magnitudes go."""

from collections.abc import Iterator

from numpy.random import Generator

from nnbench.drivers import patterns
from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.contract.rows import Maker, Rows
from nnbench.drivers.patterns import Pattern, Span, impose, in_turns, spare_lines, spare_runs
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import FLOATS

# Between these, no partial sum overflows f32, and none that is flushed matters.
LEAST_TERM = 2.0**-90
GREATEST_SUM = 2.0**120
MOST_RUNS = 8


def span_of(problem: Contract) -> Span:
    if problem.alg in ("max", "min", "all", "any"):
        return Span.of(problem.sdt)
    root = 1 / problem.power
    return Span.of(problem.sdt, LEAST_TERM**root, (GREATEST_SUM / problem.length) ** root)


def one_factor_scaled(pattern: Pattern) -> Pattern:
    """A product leaves every range unless only one of its factors is scaled."""

    def scale_one(rng: Generator, lines: Array, span: Span) -> Array:
        place = rng.integers(lines.shape[1])
        lines[:, place, None] = pattern(rng, lines[:, place, None], span)
        return lines

    return scale_one


def patterns_of(problem: Contract) -> list[Pattern]:
    """List the most telling first, since a problem with few rows has no runs for all."""
    is_float = problem.sdt in FLOATS
    ends: list[Pattern] = [patterns.at_least, patterns.at_greatest] if is_float else []
    silences: list[Pattern] = [patterns.zero_stretches, patterns.zeros]
    if problem.alg == "prod":
        return [*map(one_factor_scaled, ends), *silences]
    if problem.alg in ("all", "any"):
        return [*ends, *silences]
    chosen = [*ends, patterns.last_bits, *silences]
    if problem.alg in ("max", "min"):
        # In these rows 0 wins.
        chosen += [patterns.nonpositive if problem.alg == "max" else patterns.rectified]
        chosen += [patterns.ascending, patterns.descending]
    else:
        chosen += [patterns.few_terms]
    # A flushed subnormal would show in a wider dst, where an exact result has no bound to allow for it.
    if is_float and (problem.sdt == problem.ddt or not problem.is_exact):
        chosen += [patterns.subnormal]
    return [*chosen, patterns.scale_per_element, patterns.scale_per_line, patterns.constant]


def with_patterns(rows: Rows, runs: Iterator[Array], ordinary: Maker) -> Iterator[Array]:
    """Add runs of patterns to a fill. A problem that is too large for that gets them in some rows of its first run."""
    problem = rows.problem
    chosen = patterns_of(problem)
    spare = min(spare_runs(problem), MOST_RUNS)
    if not spare:
        values = next(runs)
        spared = spare_lines(values, chosen)
        if spared:
            values[spared.start : spared.stop] = ordinary(Rows(problem, rows.rng, len(spared)))
            impose(rows.rng, values, span_of(problem), chosen, spared)
        yield values
        del values  # so that two runs are not in memory at once
    yield from runs
    for turn in in_turns(chosen, rows.count, spare):
        values = ordinary(rows)
        impose(rows.rng, values, span_of(problem), turn)
        yield values
