"""Rows that are aimed at results which show through the post-ops.

A post-op may hide most results: relu the negative ones, tanh the large ones, a comparison all but those beside its
operand. So the post-ops are first run on a grid of results, with each row's own operands. A point is live if the
next one gives another dst. Each row is then made to give a live point, and to leave it if an element is lost.
"""

import math
from typing import NamedTuple

import numpy as np

from nnbench.drivers.contract.operands import GREATEST, LEAST, after_post_ops
from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.contract.rows import Rows
from nnbench.drivers.fills import spread
from nnbench.numerics.rounding import flushed, rounded
from nnbench.numerics.sums import SHORT
from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.slabs import in_slabs

# Quarters up to 8, and four points a binade below and above them. Every float type holds each.
QUARTERS = np.arange(1, 8, 0.25)
BINADES = np.outer(2.0 ** np.r_[-8:0, 3:14], [1, 1.25, 1.5, 1.75]).ravel()
MAGNITUDES = np.sort(np.r_[QUARTERS, BINADES])
GRID = np.r_[-MAGNITUDES[::-1], 0, MAGNITUDES]
SURVEYED_ROWS = 64  # the others take the aims of these
# Two values of dst differ visibly if they do so by this share of their magnitude, or of the floor if that is more.
VISIBLE_SHARE = 2.0**-9
VISIBLE_FLOOR = 2.0**-3
UNWANTED = 0.01  # the weight of a live point that has not the wanted magnitude
STRAY_SHARE = 0.25
QUANTA_PER_STEP = 4
MOST_STEPS = 8  # of the grid, in a term of a sum or between a winner and a loser
MOST_MEAN_SCALE = 2**10  # of a mean's terms, which f16 must hold
LARGE_TERM = 0.75  # its share of a norm's total


class Survey(NamedTuple):
    """What the post-ops do to the results that a row can have. The masks have a row for each surveyed one."""

    points: Array
    surveyed: Array  # the rows' numbers
    is_live: Array
    is_finite: Array

    @property
    def live_share(self) -> float:
        return float(self.is_live.any(1).mean())


class Aims(NamedTuple):
    """For each row, its result, and the step from there to the farther of the next points."""

    results: Array
    steps: Array


def attainable(rows: Rows) -> Array:
    problem = rows.problem
    if problem.alg in ("all", "any"):
        return np.array([0.0, 1.0])
    terms = problem.length if problem.alg in ("sum", "l1") else 1
    least = rows.source.least * terms if problem.alg in ("sum", "mean", "prod", "max", "min") else 0
    points: Array = GRID[(least <= GRID) & (rows.source.greatest * terms >= GRID)]
    return points if rows.is_float else points[points % 1 == 0]


@np.errstate(all="ignore")
def survey(rows: Rows, operands: Arrays) -> Survey:
    problem = rows.problem
    count = min(rows.count, SURVEYED_ROWS)
    surveyed = np.linspace(0, rows.count - 1, count).round().astype(int)
    own = {name: np.broadcast_to(x, problem.dst_dims).flat[surveyed][:, None] for name, x in operands.items()}
    points = attainable(rows)
    dst = rounded(after_post_ops(problem, np.tile(points, (count, 1)), own), problem.ddt)
    differs = np.abs(np.diff(dst)) > VISIBLE_SHARE * np.maximum(np.abs(dst[:, 1:]), VISIBLE_FLOOR)
    is_finite = np.isfinite(dst)
    is_live = np.zeros_like(is_finite)
    is_live[:, 1:] = differs
    is_live[:, :-1] |= differs
    return Survey(points, surveyed, is_live & is_finite, is_finite)


def choose(rows: Rows, found: Survey, *, strays: bool, large: bool = False, between: bool = False) -> Aims:
    """Choose live points, by default of about the operands' magnitude.

    With `strays`, some rows take any point, as where a clip takes effect. `between` moves the results off the grid,
    so that they have all their bits.
    """
    magnitudes = np.abs(found.points)
    is_wanted = (magnitudes > 2 * GREATEST) if large else (magnitudes >= LEAST) & (magnitudes <= 2 * GREATEST)
    is_stray = rows.rng.random((len(found.surveyed), 1)) < (STRAY_SHARE if strays else 0)
    is_live = np.where(is_stray, found.is_finite, found.is_live)
    weights = np.where(is_wanted, 1, UNWANTED) * np.where(is_live, 1, UNWANTED**3)
    own = (weights * rows.rng.random(weights.shape)).argmax(1)
    chosen = rows.rng.choice(own, rows.count)
    chosen[found.surveyed] = own
    gaps = np.diff(found.points)
    steps = np.maximum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])[chosen]
    results = found.points[chosen]
    if between:
        results = results + steps * rows.rng.uniform(-0.5, 0.5, rows.count)
    return Aims(results, steps)


def aimed_selection(rows: Rows, aims: Aims, places: Array) -> Array:
    """The winner is the aim, and the losers lie some steps behind it."""
    sign = 1 if rows.problem.alg == "max" else -1
    values = np.empty(rows.shape, DTYPES[rows.type])
    gaps = rows.whole(MOST_STEPS)

    def fill(slab: slice) -> None:
        behind = sign * aims.steps[slab, None] * np.abs(gaps[slab].astype(np.float32))
        values[slab] = convert(aims.results[slab, None] - behind, rows.type)

    in_slabs(fill, *rows.shape)
    return rows.mark(values, places, aims.results)


def aimed_sum(rows: Rows, aims: Aims, places: Array) -> Array:
    """The total is spread evenly in whole quanta, under pairs of terms that cancel. Each of those is a step or more."""
    length = rows.length
    is_mean = rows.problem.alg == "mean"
    totals = aims.results * (length if is_mean else 1)
    quanta = np.ones(rows.count)
    if rows.is_float:
        # The terms of a mean grow with the row, so that each still moves the result by about a step.
        scale = 2 ** math.floor(math.log2(min(length, MOST_MEAN_SCALE))) if is_mean else 1
        quanta = np.minimum(aims.steps * scale, MOST_MEAN_SCALE) / QUANTA_PER_STEP
    counts = np.floor(totals / quanta)
    half = length // 2
    sizes = Rows(rows.problem.replace(sdt="s8"), rows.rng, rows.count).whole(MOST_STEPS)
    values = np.empty(rows.shape, DTYPES[rows.type])

    def fill(slab: slice) -> None:
        even, left_over = np.divmod(counts[slab, None], length)
        terms = even + (np.arange(length) < left_over)
        room = (
            np.inf
            if rows.is_float
            else np.maximum(0, np.minimum(rows.source.greatest - even - 1, even - rows.source.least))
        )
        pairs = np.clip(sizes[slab, :half] * QUANTA_PER_STEP, -room, room)
        terms[:, :half] += pairs
        terms[:, length - half :] -= pairs[:, ::-1]
        terms *= quanta[slab, None]
        if rows.is_float and length <= SHORT:
            # A longer row has to stay in whole quanta, or its bound would grow with its length.
            terms[np.arange(len(terms)), places[slab]] += (totals - counts * quanta)[slab]
        values[slab] = convert(terms, rows.type)

    in_slabs(fill, *rows.shape)
    return values


def aimed_product(rows: Rows, aims: Aims, places: Array) -> Array:
    """Among factors of 1 and -1, one is the aim."""
    values = rows.mark(rows.whole(1), places, 1)
    is_negative = np.count_nonzero(values < 0, 1) % 2 == 1
    return rows.mark(values, places, np.where(is_negative, -aims.results, aims.results))


def total_for(problem: Contract, results: Array) -> Array:
    """Return the sum of terms that gives each norm, as far as eps lets it."""
    totals = np.abs(results) if "power" in problem.alg else np.abs(results) ** problem.power
    has_addend = problem.alg in LP_NORMS and problem.alg.endswith("sum")
    return np.maximum(totals - problem.eps, totals / MOST_STEPS) if has_addend else totals


def aimed_norm(rows: Rows, aims: Aims, places: Array) -> Array:
    """One term is most of the total. The others are few enough for a tight bound."""
    root = 1 / rows.problem.power
    totals = total_for(rows.problem, aims.results)
    count = min(rows.length, SHORT)
    sizes = ((1 - LARGE_TERM) * totals / count) ** root
    factors = spread(rows.rng, rows.count * count, -2 if rows.has_sign else 0, 2).reshape(rows.count, count)
    values = rows.embed(flushed(factors * sizes[:, None].astype(np.float32), rows.type))
    return rows.mark(values, places, (LARGE_TERM * totals) ** root * (-1 if rows.has_sign else 1))


def aimed_truth(rows: Rows, aims: Aims, places: Array) -> Array:
    values = rows.nonzero(LEAST, GREATEST) if rows.problem.alg == "all" else rows.full(0)
    return rows.mark(values, places, np.rint(aims.results))


MAKERS = {
    "max": aimed_selection,
    "min": aimed_selection,
    "all": aimed_truth,
    "any": aimed_truth,
    "prod": aimed_product,
    "sum": aimed_sum,
    "mean": aimed_sum,
}


@np.errstate(all="ignore")
def aimed(rows: Rows, aims: Aims, places: Array) -> Array:
    """Return rows that give about these results. In each, the element at its place matters."""
    return MAKERS.get(rows.problem.alg, aimed_norm)(rows, aims, places)
