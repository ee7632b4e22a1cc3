"""Data for sums, means and norms.

Long rows hold multiples of one quantum, so few that f32 adds them exactly in any order. The bound is then 0 however
long the row is, and the loss of one element shows.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from nnbench.drivers.contract.operands import as_stored
from nnbench.drivers.contract.rows import Maker, Rows
from nnbench.drivers.contract.variants import finish
from nnbench.drivers.patterns import spare_runs
from nnbench.numerics.sums import SHORT
from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.slabs import SLAB, copy_into
from nnbench.tensors.types import FLOATS

QUANTA = 2**23  # in a row: half of what f32 can count
BURST = 1024  # large terms in a row
F16_OVERFLOW = 2**16
# A term, after its power is taken, stays between these. That is far from both ends of f32.
LEAST_TERM_BINADES = 40
GREATEST_TERM_DECADES = 12
# Results stay below these, unless dst ends sooner.
GREATEST_RESULT = 1e6
GREATEST_S32_RESULT = 1e9
TIE_SIZES = {1.0: (2.0, 3.0), 2.0: (3.0, 4.0)}  # by the power; for squares, the larger is a power of two
LONE_TURNS = 16


def power_of_two_below(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1])


def greatest_total(rows: Rows) -> float:
    """Return the sum of terms up to which dst tells results apart."""
    problem = rows.problem
    result = min(0.9 * rows.target.greatest, GREATEST_S32_RESULT if rows.type == "s32" else GREATEST_RESULT)
    if problem.alg == "mean":
        return result * rows.length
    return result if "power" in problem.alg else result ** min(problem.power, 4)


def least_quantum(rows: Rows) -> float:
    """Return the least quantum that no kernel may flush."""
    if not rows.is_float:
        return 1
    return max(rows.source.tiny, 2 ** -math.floor(LEAST_TERM_BINADES / rows.problem.power))


def greatest_element(rows: Rows) -> float:
    return min(rows.source.greatest, 10 ** (GREATEST_TERM_DECADES / rows.problem.power))


def dense(rows: Rows, high: float, most_quanta: float, share: float = 1) -> Array:
    """Draw magnitudes up to about `high`. In long rows they are whole numbers of quanta."""
    high = max(min(high, greatest_element(rows)), least_quantum(rows))
    if rows.length <= SHORT and share >= 1:
        return rows.nonzero(high / 8, high)
    most_quanta = max(1, min(most_quanta, rows.most_whole, high / least_quantum(rows)))
    if rows.is_float and rows.problem.power == 2:
        # A norm that is scaled by its largest element is then exact too.
        most_quanta = power_of_two_below(most_quanta)
    quantum = power_of_two_below(high / most_quanta) if rows.is_float else 1
    return rows.whole(most_quanta, quantum, share)


def dense_terms(rows: Rows) -> Array:
    """Draw terms without any 0, whose sum has a tight bound."""
    return dense(rows, 2 if rows.is_float else 100, (QUANTA / rows.length) ** (1 / rows.problem.power))


def for_positive_terms(rows: Rows) -> Array:
    """Where nothing cancels, make the rows as dense as f32 and the range of dst allow."""
    power = rows.problem.power
    high = (greatest_total(rows) / rows.length) ** (1 / power)
    if rows.is_float and rows.problem.ddt in FLOATS:
        high = min(high, max(2, 2 * rows.problem.eps ** (1 / power)))
    share = 1.0
    if high < least_quantum(rows) or rows.length > QUANTA:
        share = min(1, (high / least_quantum(rows)) ** power / 2, 0.9 * QUANTA / rows.length)
    return dense(rows, high, (QUANTA / rows.length) ** (1 / power), share)


def zero_mean(rows: Rows) -> Array:
    """Draw terms of either sign, for a float dst. Their sum grows like the root of the length."""
    root = math.sqrt(rows.length)
    if not rows.is_float:
        usual = GREATEST_S32_RESULT
    elif rows.problem.alg == "mean":
        usual = max(2, root / 16)
    else:
        usual = 2
    headroom = 4 if rows.length <= SLAB else 16
    return dense(rows, min(usual, greatest_total(rows) / root / headroom), max(4, QUANTA / rows.length))


def cancelling(rows: Rows, most_quanta: float, quantum: float, most_left: float = 50) -> Array:
    """No element is 0, yet each sum is so small that dst shows the loss of any one."""
    values = rows.whole(most_quanta, quantum)
    half = (rows.length - 1) // 2
    order = rows.rng.permutation(half) if 4 < half <= SLAB else slice(None, None, -1)
    copy_into(values[:, half : 2 * half], -values[:, :half][:, order])
    # The last one or two elements are all that is left of the sum.
    top = max(1, int(min(most_quanta, most_left)))
    left = rows.rng.integers(1, top, (rows.count, rows.length - 2 * half), endpoint=True)
    signs = 1 if rows.problem.ddt == "u8" else rows.rng.choice([-1, 1], (rows.count, 1))
    values[:, 2 * half :] = convert(left * signs * quantum, rows.type)
    return values


def off_centre(rows: Rows) -> Array:
    """Give each row a mean far from 0, which an integer dst can show."""
    reach = int(min(rows.source.greatest, rows.target.greatest, 100 if rows.length <= SLAB else 12))
    centres = rows.rng.integers(reach // 4, reach * 3 // 4, (rows.count, 1), np.int8)
    if rows.has_sign and rows.problem.ddt != "u8":
        centres[1::2] *= -1
    noise = rows.whole(reach // 4)
    values: Array = noise + centres.astype(noise.dtype)
    return values


def next_to_a_tie(rows: Rows) -> Iterator[Array]:
    """Yield totals just above, and then just below, one at which dst's rounding tips. One element more or less shows.

    Each row has two sizes of element, and the count of the larger one sets the total.
    """
    problem = rows.problem
    length = rows.length
    sizes = np.array(TIE_SIZES.get(problem.power, (4.0, 5.0)))
    if length * sizes[1] ** problem.power > QUANTA or sizes[1] > greatest_element(rows):
        return
    if rows.is_float:
        fitting = power_of_two_below((greatest_total(rows) / length) ** (1 / problem.power) / sizes[1])
        sizes *= max(least_quantum(rows), min(1, fitting))
    small_term, large_term = sizes**problem.power
    results = finish(problem, length * small_term + np.arange(length + 1.0) * (large_term - small_term))
    # Within its bound, a result may fall on either side of the tie.
    margin = 0 if problem.is_exact or problem.alg in ("sum", "l1") else 0.2 / length / problem.power
    for is_above in (True, False) if rows.is_small else (True,):
        rounded = as_stored(problem, results * (1 - margin if is_above else 1 + margin))
        ties = np.flatnonzero((rounded[1:] != rounded[:-1]) & ~np.isnan(rounded[:-1]))
        if not len(ties):
            return
        below_tie = ties[len(ties) // 2]
        large_count = below_tie + 1 if is_above else below_tie
        row = np.where(rows.rng.permutation(length) < large_count, sizes[1], sizes[0])
        if rows.has_sign and problem.alg not in ("sum", "mean"):
            row *= rows.rng.choice([-1, 1], length)
        yield np.tile(convert(row, rows.type), (rows.count, 1))


def one_large(rows: Rows, places: Array) -> Array:
    """Draw a few small terms, and a large one that dominates the result."""
    top = min(greatest_total(rows) ** (1 / rows.problem.power), greatest_element(rows), 64 * rows.length)
    sign = -1 if rows.has_sign and rows.problem.alg != "mean" else 1
    sizes = sign * rows.rng.uniform(top / 3, top / 1.5, rows.count)
    small_count = min(4, top / 8)
    return rows.mark(rows.whole(1, share=small_count / rows.length), places, sizes)


def burst(rows: Rows, sign: int = 1, undone: bool = False, longest: int = BURST) -> Array:
    """Draw large terms of one sign, which overflow or stall a narrow accumulator.

    If the burst is `undone`, its second half cancels its first, but for a little.
    """
    count = min(rows.length, longest)
    power = rows.problem.power
    if rows.is_float:
        most = int(min(rows.most_whole - 1, greatest_element(rows)))
        most = max(2, min(most, int((QUANTA / count) ** (1 / power))))
    else:
        most = int(min(rows.most_whole, greatest_element(rows)))
    values = rows.rng.integers(most // 2 + 1, most, (rows.count, count), endpoint=True).astype(np.float64)
    if undone:
        half = count // 2
        leftovers = np.minimum(rows.rng.integers(-1, 2, (rows.count, half)), 0) + 1
        values[:, count - half :] = leftovers - values[:, :half]
        values[:, half : count - half] = 1
    high = min(F16_OVERFLOW, greatest_element(rows))
    if power > 1:
        high = min(high, 4 * greatest_total(rows) ** (1 / power))
    quantum = power_of_two_below(high / most) if rows.is_float else 1
    return rows.embed(sign * values * quantum)


def precise(rows: Rows) -> Array:
    """Draw so few terms that the bound is tight although they have all their bits."""
    high = min((greatest_total(rows) / 4) ** (1 / rows.problem.power), greatest_element(rows))
    if rows.is_float:
        high = min(high, 1000)
    return rows.embed(rows.rng.uniform(high / 2, high, (rows.count, min(rows.length, 3))))


def for_narrowing(rows: Rows) -> list[Maker]:
    """Wide sources must keep all their bits, and sums of bytes must not turn negative beyond 15 bits."""
    if rows.source.size == 1 and rows.length > SHORT:
        return [partial(burst, longest=int(2**16 / rows.source.greatest))]
    return [precise] if rows.source.size == 4 else []


def integer_extremes(rows: Rows) -> Iterator[Array]:
    """The least integer has no opposite, and rows of one sign overflow a lane of 16 or 24 bits."""
    if rows.is_small and rows.has_sign:
        yield rows.mark(rows.full(0), rows.anywhere(), rows.source.least)
    if rows.source.size == 1 and rows.length > BURST:
        yield rows.between(rows.source.greatest // 2, rows.source.greatest)


def halves(rows: Rows) -> Array:
    """Make results that lie half-way between two integers."""
    return rows.mark(rows.full(0), rows.anywhere(), 2 * rows.rng.integers(1, 30, rows.count) + 0.5)


def without_cancelling(rows: Rows) -> Iterator[Array]:
    """Make each element count where nothing cancels, and the result is large beside each term."""
    has_ties = False
    for values in next_to_a_tie(rows):
        has_ties = True
        yield values
    is_inexact = rows.problem.power not in (1, 2) or (rows.is_float and rows.problem.alg == "mean")
    if not has_ties or is_inexact:
        for places in rows.turns(LONE_TURNS):
            yield one_large(rows, places)
    elif rows.is_small:
        yield one_large(rows, rows.anywhere())


def can_cancel(rows: Rows) -> bool:
    """A mean of terms that cancel would round to 0 in an integer dst."""
    return rows.has_sign and (rows.problem.ddt in FLOATS or rows.problem.alg != "mean")


def random_sums(rows: Rows) -> Array:
    has_float_dst = rows.problem.ddt in FLOATS
    if not can_cancel(rows):
        return off_centre(rows) if rows.problem.alg == "mean" and not has_float_dst else for_positive_terms(rows)
    if has_float_dst:
        return zero_mean(rows)
    quantum = 0.25 if rows.is_float else 1
    most_quanta = min(max(4, QUANTA / rows.length), 4096, rows.most_whole)
    return cancelling(rows, most_quanta, quantum, greatest_total(rows) / 2 / quantum)


def sharp_sums(rows: Rows) -> Iterator[Array]:
    if not can_cancel(rows):
        yield from without_cancelling(rows)
        return
    is_mean = rows.problem.alg == "mean"
    # A mean's quantum grows with the row, so that one element still moves dst by a normal number.
    least = max(1, 8 * rows.length * rows.target.tiny) if is_mean else 1
    quantum = power_of_two_below(min(least, rows.source.greatest / 4))
    most_quanta = min(QUANTA / rows.length / (32 if is_mean else 1), rows.source.greatest / quantum, 2048)
    if rows.is_float and rows.problem.ddt in FLOATS and not is_mean and not spare_runs(rows.problem):
        # There may be neither runs nor rows for small magnitudes, and this run loses nothing by having them.
        quantum = max(least_quantum(rows), rows.target.tiny)
    yield cancelling(rows, most_quanta, quantum)
    if is_mean and rows.is_small and rows.target.size <= 2:
        # This shows a divisor that is off by one.
        yield from islice(next_to_a_tie(rows), 1)


def extreme_sums(rows: Rows) -> Iterator[Array]:
    makers: list[Maker] = [burst]
    if rows.has_sign:
        makers.append(partial(burst, undone=True))
    if rows.has_sign and rows.is_small:
        makers.append(partial(burst, sign=-1))
    if rows.problem.alg == "mean" or rows.is_small:
        makers += for_narrowing(rows)
    return rows.alternate(*makers)


def special_sums(rows: Rows) -> Iterator[Array]:
    if not rows.is_float:
        yield from integer_extremes(rows)
    elif rows.problem.ddt not in FLOATS:
        yield halves(rows)
    else:
        yield from rows.nonfinite(zero_mean)
        if rows.is_small and rows.length > 1:
            with_infinity = rows.mark(zero_mean(rows), rows.anywhere(), np.inf)
            yield rows.mark(with_infinity, rows.anywhere(), -np.inf)


def sums(rows: Rows, fill: str) -> Iterator[Array]:
    """Yield the runs of a sum or a mean."""
    if fill == "random":
        yield random_sums(rows)
    else:
        yield from {"sharp": sharp_sums, "extreme": extreme_sums, "special": special_sums}[fill](rows)


def norms(rows: Rows, fill: str) -> Iterator[Array]:
    if fill == "random":
        yield for_positive_terms(rows)
    elif fill == "sharp":
        yield from without_cancelling(rows)
    elif fill == "extreme":
        makers: list[Maker] = [burst, *for_narrowing(rows)]
        if rows.is_small or rows.problem.eps:
            # In rows of zeros, eps decides.
            makers.append(lambda some: some.full(0))
        yield from rows.alternate(*makers)
    elif rows.is_float:
        yield from rows.nonfinite(for_positive_terms)
    else:
        yield from integer_extremes(rows)
