"""The error of a sum or a product of a whole row, accumulated in any order.

The worst case of n terms is n * u * sum(|x|), within which a long row could lose whole elements. Two rules are
tighter. Multiples of one power of two add up without any error while the accumulator holds them. Otherwise,
error <= u * (the largest partial sum) * k, with k = sqrt(n) for zero-mean terms and up to n if they share a sign.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.arithmetic import Terms
from nnbench.numerics.bounded import least
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, FLOATS, TYPES

F32 = TYPES["f32"]
F32_GREATEST_BITS = 0x7F7FFFFF
F32_BINADES = 126  # on each side of 1
SHORT = 256  # up to this many terms, the worst case is tight enough
LANES = 32  # a long row is sampled as this many interleaved lanes, and as this many consecutive runs
WALK_REACH = 3  # a random walk stays within this many standard deviations of its end point's
WALK_RANGE = 7  # partial sums that span more than this many standard deviations are no random walk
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
    prefixes = np.hstack(runs).cumsum(1)
    magnitudes = np.hstack(run_magnitudes)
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
    bits = np.uint32(min(least(magnitudes.view(np.uint32) - np.uint32(1)), F32_GREATEST_BITS))
    # A power of a NumPy float overflows without an exception.
    return np.float64((bits + np.uint32(1)).view(np.float32))


def least_and_quantum(rows: Array) -> tuple[float, float]:
    """Return the least magnitude above 0, and a number such that a power of two, no smaller, divides every element."""

    def of_piece(piece: Array) -> tuple[float, float]:
        magnitudes = np.abs(piece.astype(np.float32, copy=False))
        bits = magnitudes.view(np.uint32)
        lowest_bits = magnitudes - (bits & (bits - np.uint32(1))).view(np.float32)
        return least_positive(magnitudes), least_positive(lowest_bits)

    leasts, quanta = zip(*in_pieces(of_piece, rows), strict=True)
    return min(leasts), min(quanta)


def accumulation_error(sums: PartialSums, accuracy: Accuracy) -> Array:
    error: Array = accuracy.partial_sums.unit * sums.largest * sums.roundings
    error[sums.largest > accuracy.partial_sums.greatest] = np.inf
    return error


def sum_inputs(
    rows: Array, type: str, terms: Terms | None, accuracy: Accuracy, divisor: int | None = None
) -> tuple[Array, Array]:
    """Return the sum of each row of a stored input, and its error.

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
        error[sums.largest <= exact_up_to] = 0
    if smallest < TYPES[type].tiny:
        is_subnormal = np.abs(rows) < TYPES[type].tiny
        error += np.abs(np.where(is_subnormal, to_terms(rows), 0)).sum(1)
    flushed_below = accuracy.partial_sums.tiny * (divisor or 1)
    if smallest**power < flushed_below:
        error += sums.nonzero * flushed_below
    return sums.total, error


def logarithms(piece: Array) -> Array:
    exponents: Array = np.log2(np.abs(piece.astype(np.float32, copy=False)))
    exponents[np.isinf(exponents)] = 0
    return exponents.astype(np.float64)


def product_error(rows: Array, type: str, product: Array) -> Array:
    """Return the error of the product of each row of a stored input."""
    exponents = partial_sums(rows, logarithms)
    roundings_per_factor = 2 if type == "s32" else 1
    error: Array = np.abs(product) * np.expm1(F32_UNIT * roundings_per_factor * exponents.nonzero)
    # In some order a partial product would leave f32's range, and anything could follow.
    error[exponents.largest + np.abs(exponents.total) > 2 * F32_BINADES] = np.inf
    if type in FLOATS and least_and_quantum(rows)[0] < TYPES[type].tiny:
        has_subnormal = ((rows != 0) & (np.abs(rows) < TYPES[type].tiny)).any(1)
        error += np.where(has_subnormal, np.abs(product), 0)
    return error
