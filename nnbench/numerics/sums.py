"""The error of a sum or a product of a whole row, accumulated in any order.

The worst case of n terms is n * u * sum(|x|), within which a long row could lose whole elements. Two rules are
tighter. Multiples of one power of two add up without any error while the accumulator holds them. Otherwise,
error <= u * (the largest partial sum) * k, with k = sqrt(n) for zero-mean terms and up to n if they share a sign.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.arithmetic import Terms
from nnbench.numerics.bounded import Bounded, Special, flagged, greatest, has_any, least, sum_flags
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, FLOATS, TYPES

F32 = TYPES["f32"]
F32_GREATEST_BITS = 0x7F7FFFFF
SHORT = 256  # up to this many terms, the worst case is tight enough
LANES = 32  # a long row is sampled as this many interleaved lanes, and as this many consecutive runs
WALK_REACH = 3  # a random walk stays within this many standard deviations of its end point's
WALK_RANGE = 7  # partial sums that span more than this many standard deviations are no random walk
SCALING_ROUNDINGS = 32  # of a sum of squares that is scaled by its largest element so far, and rescaled as that grows
ROUNDINGS_PER_SCALED_TERM = 6
OVERFLOW_SHARE = 0.9
Result = TypeVar("Result")


def in_pieces(work: Callable[[Array], Result], rows: Array) -> list[Result]:
    """Apply `work` to each slab of columns."""
    return in_slabs(lambda columns: work(rows[:, columns]), rows.shape[1])


def terms_of(values: Array, terms: Terms | None) -> Array:
    if terms is None:
        return values
    if terms.power == 2:
        return values * values
    return np.abs(values) if terms.power == 1 else np.abs(values) ** terms.power


class PartialSums(NamedTuple):
    """For each row, what the error of its sum depends on."""

    total: Array
    nonzero: Array  # how many of its terms are not 0
    largest: Array  # how large a partial sum can get
    roundings: Array  # the error is at most this many units of `largest`


class PieceSums(NamedTuple):
    """Sums over one slab of the columns of some long rows."""

    runs: Array  # of consecutive terms
    run_magnitudes: Array
    lanes: Array  # of every LANES-th term
    squares: Array
    nonzero: Array

    @classmethod
    def of(cls, terms: Array) -> "PieceSums":
        rows, length = terms.shape
        vectors = length // LANES
        starts = np.arange(0, length, ceil_div(length, LANES))
        return cls(
            runs=np.add.reduceat(terms, starts, 1),
            run_magnitudes=np.add.reduceat(np.abs(terms), starts, 1),
            lanes=np.einsum("ijk->ik", terms[:, : vectors * LANES].reshape(rows, vectors, LANES)),
            squares=np.einsum("ij,ij->i", terms, terms),
            nonzero=(terms != 0).sum(1, np.int32),
        )


def partial_sums(rows: Array, to_terms: Callable[[Array], Array]) -> PartialSums:
    """`to_terms` turns a slab of the rows into float64 terms."""
    if rows.shape[1] <= SHORT:
        terms = to_terms(rows)
        count = (terms != 0).sum(1, np.int32)
        return PartialSums(terms.sum(1), count, np.abs(terms).sum(1), count)
    pieces = in_pieces(lambda piece: PieceSums.of(to_terms(piece)), rows)
    runs, run_magnitudes, lanes, squares, counts = zip(*pieces, strict=True)
    prefixes = np.concatenate(runs, 1).cumsum(1)
    magnitudes = np.concatenate(run_magnitudes, 1)
    count = np.sum(counts, 0)
    magnitude = magnitudes.sum(1)
    deviation = np.sqrt(sum(squares))
    # Without a trend along the row or across its lanes, the partial sums are a random walk.
    along = prefixes.max(1, initial=0) - prefixes.min(1, initial=0)
    across = np.abs(sum(lanes)).sum(1)
    without_trend = np.maximum(WALK_REACH * deviation, magnitudes.max(1))
    largest = np.fmin(magnitude, without_trend + np.maximum(2 * along, across))
    # This share of the roundings may have one sign. It is 1 if the terms share a sign, and near 0 for a random walk.
    biased = np.fmax((largest / magnitude) ** 2, np.maximum(along, across) / (WALK_RANGE * deviation) - 1)
    return PartialSums(prefixes[:, -1], count, largest, np.fmin(count, np.sqrt(count) + biased * count))


def least_positive(magnitudes: Array) -> float:
    # Less 1, the bits of 0 wrap around to the greatest integer.
    bits = min(least(magnitudes.view(np.uint32) - 1), F32_GREATEST_BITS) + 1
    # A power of a NumPy float overflows without an exception.
    return np.float64(np.uint32(bits).view(np.float32))


def least_and_quantum(rows: Array) -> tuple[float, float]:
    """Return the least magnitude above 0, and a number such that a power of two, no smaller, divides every element."""

    def of_piece(piece: Array) -> tuple[float, float]:
        magnitudes = np.abs(piece.astype(np.float32, copy=False))
        bits = magnitudes.view(np.uint32)
        lowest_bits = magnitudes - (bits & (bits - 1)).view(np.float32)
        return least_positive(magnitudes), least_positive(lowest_bits)

    leasts, quanta = zip(*in_pieces(of_piece, rows), strict=True)
    return min(leasts), min(quanta)


def accumulation_error(sums: PartialSums, accuracy: Accuracy) -> Array:
    error: Array = accuracy.partial_sums.unit * sums.largest * sums.roundings
    return error


def overflow_limit(accuracy: Accuracy) -> float:
    """Return the exact partial sum beyond which a kernel's may be infinite. It leaves room for that one's error."""
    return accuracy.partial_sums.greatest * OVERFLOW_SHARE


def sum_overflow(rows: Array, to_terms: Callable[[Array], Array], sums: PartialSums, limit: float) -> Array | None:
    """Return the `Special` numbers that each row's sum may become, where a partial sum passes `limit`."""
    if greatest(sums.largest) <= limit:
        return None
    at_risk = ~(sums.largest <= limit) & ~np.isnan(sums.total)
    if not has_any(at_risk):
        return None

    def both_sides(piece: Array) -> Array:
        terms = to_terms(piece[at_risk])
        return np.stack([np.maximum(terms, 0).sum(1), np.minimum(terms, 0).sum(1)])

    sides = np.zeros((2, len(rows)))
    sides[:, at_risk] = sum(in_pieces(both_sides, rows))
    return sum_flags(sides[0] > limit, sides[1] < -limit)


def scaling_error(rows: Array, sums: PartialSums, is_exact: Array, error: Array) -> Array:
    """Return the error of sums of squares that are taken as m^2 * sum((x / m)^2), with m the largest magnitude.

    An exact sum stays so only if m is a power of two.
    """
    peaks = reduce(np.maximum, in_pieces(lambda piece: np.abs(piece.astype(np.float32)).max(1, initial=0), rows))
    stays_exact = is_exact & (np.frexp(peaks)[0] == 0.5)
    roundings = np.minimum(SCALING_ROUNDINGS, ROUNDINGS_PER_SCALED_TERM * sums.nonzero)
    result: Array = np.where(stays_exact, 0, error) + roundings * F32_UNIT * sums.largest
    return result


def sum_inputs(rows: Array, type: str, terms: Terms | None, accuracy: Accuracy, divisor: int | None = None) -> Bounded:
    """Return the sum of each row of a stored input.

    A `divisor` says that a kernel may divide each float by it before adding, as for a mean.
    """

    def to_terms(piece: Array) -> Array:
        return terms_of(piece.astype(np.float64), terms)

    sums = partial_sums(rows, to_terms)
    power = terms.power if terms else 1
    smallest, quantum = least_and_quantum(rows) if type in FLOATS else (1, 1)
    error = accumulation_error(sums, accuracy)
    # An s32 is rounded as it is loaded, and a square as it is taken.
    if type == "s32":
        error += F32_UNIT * sums.largest
    if power == 2:
        error += F32_UNIT * sums.largest
    if power in (1, 2) and (divisor is None or type not in FLOATS):
        exact_up_to = min(quantum**power / accuracy.partial_sums.unit, accuracy.partial_sums.greatest)
        is_exact = sums.largest <= exact_up_to
        if terms and terms.may_scale and type in FLOATS:
            error = scaling_error(rows, sums, is_exact, error)
        else:
            error[is_exact] = 0
    if smallest < TYPES[type].flushable:
        is_subnormal = np.abs(rows) < TYPES[type].flushable
        error += np.abs(np.where(is_subnormal, to_terms(rows), 0)).sum(1)
    flushed_below = accuracy.partial_sums.tiny * (divisor or 1)
    if smallest**power < flushed_below:
        error += sums.nonzero * flushed_below
    if power != 1 and accuracy.intermediates != "f32":
        narrow = TYPES[accuracy.intermediates]
        error += narrow.unit * sums.total + sums.nonzero * narrow.tiny
    limit = overflow_limit(accuracy)
    may_overflow = rows.shape[1] * np.float64(TYPES[type].greatest) ** power > limit
    overflow = sum_overflow(rows, to_terms, sums, limit) if may_overflow else None
    return Bounded(sums.total, absolute=error, overflow=overflow)


def logarithms(piece: Array) -> Array:
    exponents: Array = np.log2(np.abs(piece.astype(np.float32, copy=False)))
    exponents[np.isinf(exponents)] = 0
    return exponents.astype(np.float64)


def bounded_product(rows: Array, type: str, product: Array, accuracy: Accuracy) -> Bounded:
    """Bound the product of each row of a stored input."""
    exponents = partial_sums(rows, logarithms)
    roundings_per_factor = 2 if type == "s32" else 1
    accumulator = accuracy.partial_sums
    error: Array = np.abs(product) * np.expm1(accumulator.unit * roundings_per_factor * exponents.nonzero)
    if type in FLOATS and least_and_quantum(rows)[0] < TYPES[type].flushable:
        has_subnormal = ((rows != 0) & (np.abs(rows) < TYPES[type].flushable)).any(1)
        error += np.where(has_subnormal, np.abs(product), 0)
    binades = -math.log2(accumulator.tiny)  # on each side of 1
    at_risk = exponents.largest + np.abs(exponents.total) > 2 * binades
    if not has_any(at_risk):
        return Bounded(product, absolute=error)
    # In some order a partial product would leave the accumulator's range.
    risky = rows[at_risk]
    powers = logarithms(risky)
    may_overflow = np.maximum(powers, 0).sum(1) > binades
    may_underflow = np.minimum(powers, 0).sum(1) < -binades
    is_negative = np.signbit(risky.astype(np.float32)).sum(1) % 2 == 1
    may_be_infinite = may_overflow | np.isinf(risky).any(1)
    may_be_zero = may_underflow | (risky == 0).any(1)
    flags = flagged(may_overflow & ~is_negative, Special.POSITIVE)
    flags |= flagged(may_overflow & is_negative, Special.NEGATIVE)
    flags |= flagged(may_be_infinite & may_be_zero, Special.NAN) | flagged(may_underflow, Special.ZERO)
    overflow = np.zeros(len(rows), np.uint8)
    overflow[at_risk] = flags
    # A partial product that is subnormal has lost any number of its bits.
    return Bounded(product, absolute=error, flushable=(overflow & Special.ZERO) != 0, overflow=overflow)
