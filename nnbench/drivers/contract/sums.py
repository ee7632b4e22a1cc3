"""Data for sums, means and norms.

Long rows hold multiples of one quantum, so few that f32 adds them exactly in any order. The bound is then 0 however
long the row is, and the loss of one element shows.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from nnbench.drivers.contract.rows import Rows
from nnbench.drivers.contract.variants import finish
from nnbench.numerics.sums import SHORT
from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.slabs import SLAB, copy_into
from nnbench.tensors.types import FLOATS

QUANTA = 2**23  # in a row
BURST = 1024  # large terms in a row
F16_LARGE = 2**15


def power_of_two_below(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1])


def room(rows: Rows) -> float:
    """The sum of terms up to which dst tells results apart."""
    p, reach = rows.problem, min(0.9 * rows.target.greatest, 1e9 if rows.type == "s32" else 1e6)
    return reach * rows.length if p.alg == "mean" else reach if "power" in p.alg else reach ** min(p.power, 4)


def finest(rows: Rows) -> float:
    """The least quantum that no kernel may flush."""
    return max(rows.source.tiny, 2 ** -math.floor(40 / rows.problem.power)) if rows.is_float else 1


def greatest(rows: Rows) -> float:
    return min(rows.source.greatest, 10 ** (12 / rows.problem.power))


def dense(rows: Rows, high: float, most: float, share: float = 1) -> Array:
    """Up to about `high`. In long rows, up to `most` quanta."""
    high = max(min(high, greatest(rows)), finest(rows))
    if rows.length <= SHORT and share >= 1:
        return rows.nonzero(high / 8, high)
    most = max(1, min(most, rows.most_whole, high / finest(rows)))
    return rows.whole(most, power_of_two_below(high / most) if rows.is_float else 1, share)


def climbing(rows: Rows) -> Array:
    """Where nothing cancels: as dense as f32 and the range of dst allow."""
    n, power = rows.length, rows.problem.power
    high = (room(rows) / n) ** (1 / power)
    if rows.is_float and rows.problem.ddt in FLOATS:
        high = min(high, max(2, 2 * rows.problem.eps ** (1 / power)))
    share = min(1, (high / finest(rows)) ** power / 2, 0.9 * QUANTA / n) if high < finest(rows) or n > QUANTA else 1
    return dense(rows, high, (QUANTA / n) ** (1 / power), share)


def walking(rows: Rows) -> Array:
    """Either sign, for a dst that floats."""
    n, is_mean = rows.length, rows.problem.alg == "mean"
    usual = max(2, math.sqrt(n) / 16 * is_mean) if rows.is_float else 1e9
    high = min(usual, room(rows) / math.sqrt(n) / (4 if n <= SLAB else 16))
    return dense(rows, high, max(4, QUANTA / n))


def cancelling(rows: Rows, most: float, quantum: float, remainder: float = 50) -> Array:
    """No element is 0, yet each sum is so small that dst shows the loss of any one."""
    values, half = rows.whole(most, quantum), (rows.length - 1) // 2
    order = rows.rng.permutation(half) if 4 < half <= SLAB else slice(None, None, -1)
    copy_into(values[:, half : 2 * half], -values[:, :half][:, order])
    left = rows.rng.integers(1, max(1, int(min(most, remainder))), (rows.count, rows.length - 2 * half), endpoint=True)
    signs = 1 if rows.problem.ddt == "u8" else rows.rng.choice([-1, 1], (rows.count, 1))
    values[:, 2 * half :] = convert(left * signs * quantum, rows.type)
    return values


def centred(rows: Rows) -> Array:
    """For a mean in an integer type, which data around 0 would round to 0."""
    reach = int(min(rows.source.greatest, rows.target.greatest, 100 if rows.length <= SLAB else 12))
    centres = rows.rng.integers(reach // 4, reach * 3 // 4, (rows.count, 1), np.int8)
    if rows.has_sign and rows.problem.ddt != "u8":
        centres[1::2] *= -1
    noise = rows.whole(reach // 4)
    return noise + centres.astype(noise.dtype)  # type: ignore[no-any-return]


def brink(rows: Rows) -> Iterator[Array]:
    """Totals just above, and then just below, one at which dst's rounding tips: one element more or less shows."""
    p, n = rows.problem, rows.length
    sizes = np.array([[2.0, 3.0] if p.power == 1 else [4.0, 5.0]])
    if n * sizes[0, 1] ** p.power > QUANTA or sizes[0, 1] > greatest(rows):
        return
    if rows.is_float:
        sizes *= max(finest(rows), min(1, power_of_two_below((room(rows) / n) ** (1 / p.power) / sizes[0, 1])))
    small, large = sizes[0] ** p.power
    results = finish(p, n * small + np.arange(n + 1.0) * (large - small))
    margin = 0 if p.is_exact or p.alg in ("sum", "l1") else 0.2 / n / p.power  # within its bound, either side is right
    for above in (1, 0)[: 1 + rows.is_small]:
        rounded = convert(results * (1 - margin if above else 1 + margin), p.ddt)
        tips = np.flatnonzero(rounded[1:] != rounded[:-1])
        if not len(tips):
            return
        row = np.where(rows.rng.permutation(n) < tips[len(tips) // 2] + above, sizes[0, 1], sizes[0, 0])
        if rows.has_sign and p.alg not in ("sum", "mean"):
            row *= rows.rng.choice([-1, 1], n)
        yield np.tile(convert(row, rows.type), (rows.count, 1))


def lone(rows: Rows, places: Array) -> Array:
    """A few small terms, and a large one that rules the result."""
    p, top = rows.problem, min(room(rows) ** (1 / rows.problem.power), greatest(rows), 64 * rows.length)
    sizes = rows.rng.uniform(top / 3, top / 1.5, rows.count) * (-1 if rows.has_sign and p.alg != "mean" else 1)
    return rows.mark(rows.whole(1, share=min(4, top / 8) / rows.length), places, sizes)


def burst(rows: Rows, sign: int = 1, undone: bool = False, longest: int = BURST) -> Array:
    """Large terms of one sign, which overflow or stall a narrow accumulator; `undone` by as many of the other sign."""
    count, power = min(rows.length, longest), rows.problem.power
    most = int(min(rows.most_whole - rows.is_float, greatest(rows)))
    most = max(2, min(most, int((QUANTA / count) ** (1 / power)))) if rows.is_float else most
    values = rows.rng.integers(most // 2 + 1, most, (rows.count, count), endpoint=True).astype(np.float64)
    if undone:
        half = count // 2
        values[:, count - half :] = np.minimum(rows.rng.integers(-1, 2, (rows.count, half)), 0) - values[:, :half] + 1
        values[:, half : count - half] = 1
    high = min(2 * F16_LARGE, greatest(rows), 4 * room(rows) ** (1 / power) if power > 1 else math.inf)
    return rows.embed(sign * values * (power_of_two_below(high / most) if rows.is_float else 1))


def precise(rows: Rows) -> Array:
    """So few terms that the bound is tight although they have all their bits."""
    high = min((room(rows) / 4) ** (1 / rows.problem.power), greatest(rows), 1000 if rows.is_float else math.inf)
    return rows.embed(rows.rng.uniform(high / 2, high, (rows.count, min(rows.length, 3))))


def for_narrowing(rows: Rows) -> list[Callable[[Rows], Array]]:
    """Wide sources must keep all their bits; and sums of bytes must not turn negative beyond 15 bits."""
    if rows.source.size == 1 and rows.length > SHORT:
        return [partial(burst, longest=int(2**16 / rows.source.greatest))]
    return [precise] if rows.source.size == 4 else []


def whole_range(rows: Rows) -> Iterator[Array]:
    """Integers: the least, which has no opposite; and rows of one sign, which overflow a lane of 16 or 24 bits."""
    if rows.is_small and rows.has_sign:
        yield rows.mark(rows.full(0), rows.anywhere(), rows.source.least)
    if rows.source.size == 1 and rows.length > BURST:
        yield rows.between(rows.source.greatest // 2, rows.source.greatest)


def halves(rows: Rows) -> Array:
    """Results that lie between two integers."""
    return rows.mark(rows.full(0), rows.anywhere(), 2 * rows.rng.integers(1, 30, rows.count) + 0.5)


def sums(rows: Rows, fill: str) -> Iterator[Array]:
    """For sum and mean."""
    p, n = rows.problem, rows.length
    is_mean, floats = p.alg == "mean", p.ddt in FLOATS
    can_cancel = rows.has_sign and (floats or not is_mean)
    if fill == "random" and can_cancel and not floats:
        quantum = 0.25 if rows.is_float else 1
        yield cancelling(rows, min(max(4, QUANTA / n), 4096, rows.most_whole), quantum, room(rows) / 2 / quantum)
    elif fill == "random":
        yield walking(rows) if can_cancel else climbing(rows) if floats or not is_mean else centred(rows)
    elif fill == "sharp" and can_cancel:
        # A mean's quantum grows with the row, so that one element still moves dst by a normal number.
        quantum = power_of_two_below(min(max(1, 8 * n * rows.target.tiny * is_mean), rows.source.greatest / 4))
        yield cancelling(rows, min(QUANTA / n / (32 if is_mean else 1), rows.source.greatest / quantum, 2048), quantum)
        if is_mean and rows.is_small and rows.target.size == 2:  # a divisor that is off by one
            yield from islice(brink(rows), 1)
    elif fill == "sharp":
        yield from one_by_one(rows)
    elif fill == "extreme":
        signed = (partial(burst, undone=True), partial(burst, sign=-1))[: 1 + rows.is_small] if rows.has_sign else ()
        yield from rows.alternate(burst, *signed, *for_narrowing(rows)[: is_mean or rows.is_small])
    elif not rows.is_float:
        yield from whole_range(rows)
    elif not floats:
        yield halves(rows)
    else:
        yield from rows.nonfinite(walking)
        if rows.is_small and n > 1:
            yield rows.mark(rows.mark(walking(rows), rows.anywhere(), np.inf), rows.anywhere(), -np.inf)


def one_by_one(rows: Rows) -> Iterator[Array]:
    """Where nothing cancels, and the result is large beside each term."""
    brinks = 0
    for values in brink(rows):
        brinks += 1
        yield values
    if not brinks or rows.problem.power not in (1, 2) or (rows.is_float and rows.problem.alg == "mean"):
        yield from (lone(rows, places) for places in rows.turns(16))
    elif rows.is_small:
        yield lone(rows, rows.anywhere())


def norms(rows: Rows, fill: str) -> Iterator[Array]:
    if fill == "random":
        yield climbing(rows)
    elif fill == "sharp":
        yield from one_by_one(rows)
    elif fill == "extreme":  # in rows of zeros, eps decides
        nothing = (lambda some: some.full(0),) * (rows.is_small or bool(rows.problem.eps))
        yield from rows.alternate(burst, *for_narrowing(rows), *nothing)
    else:
        yield from rows.nonfinite(climbing) if rows.is_float else whole_range(rows)
