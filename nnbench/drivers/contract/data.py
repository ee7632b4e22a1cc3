"""Contract data, made as one row per result, such that every element of a row can decide it."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.fills import Dice, draw, integers, landmarks, signed, spread, uniform
from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.slabs import SLAB
from nnbench.tensors.types import FLOATS, TYPES

F32_WHOLE_NUMBERS = 2**24


class Rows:
    """The shape and types that every maker of rows needs, and ways to mark one element in each row."""

    def __init__(self, problem: Contract, rng: Generator) -> None:
        self.problem, self.rng, self.type = problem, rng, problem.sdt
        self.count, self.length = self.shape = math.prod(problem.dst_dims), problem.length
        self.source, self.target = TYPES[problem.sdt], TYPES[problem.ddt]
        self.is_float, self.has_sign = problem.sdt in FLOATS, problem.sdt != "u8"
        # Whole numbers up to this are exact in a type.
        self.source_whole, self.target_whole = (
            int(1 / t.unit if t.unit else t.greatest) for t in (self.source, self.target)
        )

    def turns(self, most: int) -> Iterator[Array]:
        """A place in each row, in as many turns as a few rows need to cover the places that matter."""
        most = most if self.count * self.length <= SLAB else min(most, 2)
        turns = -(-min(self.length, most) // self.count)
        yield from landmarks(self.rng, self.length, turns * self.count).reshape(turns, self.count)

    def mark(self, rows: Array, places: Array, values: Array | float, chosen: slice = slice(None)) -> Array:
        rows[np.arange(self.count)[chosen], places[chosen]] = values
        return rows

    def between(self, low: float, high: float) -> Array:
        return (uniform if self.is_float else integers)(self.rng, self.shape, self.type, low, high)

    def nonzero(self, low: float, high: float) -> Array:
        if not self.has_sign:
            return self.between(max(1, low), max(1, high))
        if self.is_float:
            return signed(self.rng, self.shape, self.type, low, high)
        return self.whole(high)

    def whole(self, high: float, quantum: float = 1) -> Array:
        """Multiples of `quantum` of either sign, from 1 to `high` times it."""
        top = max(1, int(min(high, self.source_whole)))

        def sample(rng: Generator, count: int) -> Array:
            values = rng.integers(-top if self.has_sign else 0, top, count, np.int32)
            return np.multiply(values + (values >= 0), np.int32(quantum))

        return draw(self.rng, self.shape, self.type, sample)

    def thinned(self, rows: Array, keep: int, neutral: float) -> Array:
        """About `keep` elements of each row; the rest become neutral."""
        if self.length > keep:
            dropped = draw(
                self.rng, self.shape, "u8", lambda rng, n: (spread(rng, n, 0, self.length) >= keep).view(np.uint8)
            )
            np.putmask(rows, dropped, neutral)
        return rows

    def nonfinite(self, make: Callable[[], Array], kinds: tuple[float, ...]) -> Iterator[Array]:
        """Rows take turns at holding each kind of value, at each of the places that matter."""
        if not self.is_float or self.problem.ddt not in FLOATS:
            return
        wanted = min(self.length, 3) * len(kinds) if self.count * self.length <= SLAB else len(kinds)
        turns = -(-wanted // self.count)
        numbers = np.arange(turns * self.count).reshape(turns, self.count)
        places = landmarks(self.rng, self.length, numbers.size)
        for turn in numbers:
            yield self.mark(make(), places[turn // len(kinds)], np.array(kinds)[turn % len(kinds)])


def selections(rows: Rows, fill: str) -> Iterator[Array]:
    """For max and min."""
    sign = 1 if rows.problem.alg == "max" else -1
    top = min(rows.source.greatest, rows.target.greatest, 30000)
    least = max(rows.source.least, rows.target.least, -top)
    if fill == "random":
        yield rows.between(least or 1, top)
    elif fill == "sharp":  # one winner in each row, and for the most part a crowd on the wrong side of 0
        low, high = (least, least / 2) if least and sign > 0 else (top / 2, top) if sign < 0 else (0, top / 2)
        margin = (high - low) * 0.9
        for places in rows.turns(48):
            lead = sign * rows.rng.uniform(0.1 * margin, margin, rows.count)
            yield rows.mark(rows.between(low, high), places, convert((high if sign > 0 else low) + lead, rows.type))
    elif fill == "extreme":  # the far end of the type, which a wrong start value beats, and its whole range
        end = rows.source.least if sign > 0 else rows.source.greatest
        values = np.full(rows.shape, -sign * np.inf if rows.is_float else end, DTYPES[rows.type])
        anywhere = rows.nonzero(0, rows.source.greatest / 2)
        values[1::3] = anywhere[1::3]
        yield rows.mark(values, landmarks(rows.rng, rows.length, rows.count), end, slice(2, None, 3))
    else:
        yield from rows.nonfinite(lambda: rows.between(least, top), (np.nan, sign * np.inf))


def truths(rows: Rows, fill: str) -> Iterator[Array]:
    """For all and any: a row is settled by one element, or by none."""
    is_all = rows.problem.alg == "all"
    # True values that a narrower type, or a test of the sign, would take for false.
    odd = [0.25, -3, 4 * rows.source.tiny, np.nan, -np.inf] if rows.is_float else [1, 2, 128, -1, 256, 65536, -(2**31)]
    true = convert([v for v in odd if rows.is_float or rows.source.least <= v <= rows.source.greatest], rows.type)

    def undecided() -> Array:
        return rows.nonzero(0.25, 100) if is_all else np.zeros(rows.shape, DTYPES[rows.type])

    def decided(places: Array, chosen: slice) -> Array:
        return rows.mark(undecided(), places, 0 if is_all else rows.rng.choice(true, rows.count)[chosen], chosen)

    if fill == "random":  # timed, so nothing is settled before the end
        yield decided(np.full(rows.count, rows.length - 1), slice(1 if is_all else 0, None, 2))
    elif fill == "sharp":
        yield from (decided(places, slice(None)) for places in rows.turns(48))
    elif fill == "extreme" and is_all:
        yield rows.mark(undecided(), landmarks(rows.rng, rows.length, rows.count), np.resize(true[::-1], rows.count))
    elif fill == "extreme":
        yield -undecided() if rows.is_float else undecided()
    else:  # several deciding elements, which a count or a sum in a reduction's place would show
        values = undecided()
        values[::2, ::2] = 0 if is_all else np.resize(convert([3, -3], rows.type), values[0, ::2].shape)
        values[1::4] = 0 if is_all else 64
        yield values
        if not is_all and rows.count < len(true):
            yield from rows.nonfinite(undecided, (np.nan,))


def products(rows: Rows, fill: str) -> Iterator[Array]:
    def units() -> Array:
        return rows.whole(1)

    def near_one() -> Array:
        width = min(0.5, max(1 / math.sqrt(rows.length), 4 * rows.source.unit))
        return rows.thinned(rows.nonzero(1 - width, 1 + width), min(2**16, int(2 / width**2) + 8), 1)

    def with_factors(factors: list[float], first: Array) -> Array:
        values = units()
        for number, factor in enumerate(factors[: rows.length]):
            rows.mark(values, (first + number * max(1, rows.length // len(factors))) % rows.length, factor)
        if rows.problem.ddt == "u8" and rows.has_sign:  # a negative product would only ever give 0
            values[np.count_nonzero(values < 0, 1) % 2 == 1, 0] *= -1
        return values

    scattered = rows.rng.integers(rows.length, size=rows.count)
    if fill == "random":
        yield near_one() if rows.is_float and rows.problem.ddt in FLOATS else with_factors([2, 3, 5, 2], scattered)
    elif fill == "sharp":
        yield from (with_factors([3, 2, 2, 5], places) for places in rows.turns(16))
    elif fill == "extreme" and rows.is_float:  # partial products beyond f16
        yield with_factors([1024, 768, 2**-10, 2**-9], scattered)
    elif fill == "extreme":  # saturation, and a zero after it
        values = with_factors([min(rows.source.greatest, 46341)] * (5 if rows.source.size == 1 else 3), scattered)
        yield rows.mark(values, np.full(rows.count, rows.length - 1), 0, slice(1, None, 2))
    else:
        yield from rows.nonfinite(units, (np.nan, np.inf, 0))


def cancelling(rows: Rows, high: float, quantum: float) -> Array:
    """Whole numbers, none of them 0, whose sum is so small that dst shows the loss of any one."""
    values = rows.whole(high, quantum)
    half = (rows.length - 1) // 2
    if rows.has_sign and half:
        order = rows.rng.permutation(half) if half <= SLAB else slice(None, None, -1)
        values[:, half : 2 * half] = -values[:, :half][:, order]
        values = np.roll(values, int(rows.rng.integers(rows.length)), 1)
    return values


def sums(rows: Rows, fill: str) -> Iterator[Array]:
    """For sum and mean."""
    n, is_mean = rows.length, rows.problem.alg == "mean"
    room = min(rows.target.greatest, 1e6) * (n if is_mean else 1)  # what a sum may reach
    high = min(room / (4 * math.sqrt(n) if rows.has_sign else n), rows.source.greatest)

    def plain() -> Array:
        if rows.is_float:
            return rows.nonzero(high / 64, high) if rows.problem.ddt not in FLOATS else rows.nonzero(top / 64, top)
        return (
            rows.nonzero(1, high) if high >= 1 else rows.thinned(rows.whole(1), int(n * high ** (1 + rows.has_sign)), 0)
        )

    top = min(high, max(2, math.sqrt(n) / 16 if is_mean else 0))
    if fill == "random":
        yield plain()
    elif fill == "sharp":
        # A mean's quantum grows with the row, so that one element still moves dst by a normal number.
        lift = n * (4 * rows.target.tiny if rows.target.unit else 1) if is_mean else 1
        quantum = 2 ** math.ceil(math.log2(min(max(1, lift), rows.source.greatest / 4, 2**20)))
        most = min(F32_WHOLE_NUMBERS / n, rows.source.greatest / quantum, room / quantum / 2)
        if rows.target_whole < F32_WHOLE_NUMBERS or is_mean:
            most = min(most, 8)
        values = cancelling(rows, most, quantum)
        if rows.has_sign or n * most * quantum <= room:
            yield values
        else:
            yield from (rows.mark(rows.thinned(values.copy(), 8, 0), places, 9) for places in rows.turns(16))
    elif fill == "extreme":  # long runs of one sign, whose sums overflow or stall a narrow accumulator
        big = min(rows.source.greatest, 2.0**15) if rows.is_float else rows.source.greatest
        values = rows.between(big / 2, big)
        if rows.has_sign and not is_mean:
            halves = values[::2] if rows.count > 1 or rows.target.greatest < 1e5 else values[:0]
            halves[:, n - n // 2 :] = -halves[:, : n // 2]
        elif rows.has_sign:
            values[1::2] = -values[1::2]
        yield rows.thinned(values, 2**16, 0) if rows.is_float else values
    else:
        yield from rows.nonfinite(plain, (np.nan, np.inf, -np.inf))


def norms(rows: Rows, fill: str) -> Iterator[Array]:
    """For the sums of magnitudes and powers, in which nothing cancels."""
    p, alg = rows.problem, rows.problem.alg
    power = p.p if alg in LP_NORMS else 2 if alg == "l2" else 1
    n = min(rows.length, 2**20)  # a serial f32 sum of many more would stall
    reach = min(rows.target.greatest / 2, 1e6)
    room = reach ** (1 if "power" in alg else min(power, 4))
    high = min((room / n) ** (1 / power), rows.source.greatest, 10 ** (12 / power))
    top = min(high, 2) if rows.is_float and p.ddt in FLOATS else min(high, 1000)

    def plain() -> Array:
        keep = n if rows.is_float or top >= 1 else int(n * top**power) + 1
        return rows.thinned(rows.nonzero(top / 8, top), keep, 0)

    if fill == "random":
        yield plain()
    elif fill == "sharp":
        if rows.target_whole >= F32_WHOLE_NUMBERS and rows.length > 64:
            yield rows.thinned(rows.whole(min(3, high)), F32_WHOLE_NUMBERS // 16, 0)
        # So few terms that dst shows the loss of any one.
        keep, size = (min(rows.target_whole // 32, 64) or 1), min(3, 10 ** (12 / power))
        for places in rows.turns(16):
            yield rows.mark(
                rows.thinned(rows.whole(1), keep, 0), places, convert(-size if rows.has_sign else size, rows.type)
            )
    elif fill == "extreme":  # powers beyond f16, and rows of next to nothing, where eps decides
        values = rows.thinned(rows.nonzero(high / 2, high), n, 0)
        values[1::3] = 0
        yield rows.mark(
            values,
            landmarks(rows.rng, rows.length, rows.count),
            min(300, rows.source.greatest, 10 ** (12 / power)),
            slice(2, None, 3),
        )
        if p.eps and rows.count == 1:
            yield np.zeros_like(values)
    else:
        yield from rows.nonfinite(plain, (np.nan, -np.inf))


MAKERS = {
    "max": selections,
    "min": selections,
    "all": truths,
    "any": truths,
    "prod": products,
    "sum": sums,
    "mean": sums,
}


def generate(problem: Contract, fill: str, dice: Dice) -> Iterator[Arrays]:
    if 0 in problem.dims:
        yield {"src": np.empty(problem.dims, DTYPES[problem.sdt])}
        return
    order = problem.kept_axes + problem.axes
    for rows in MAKERS.get(problem.alg, norms)(Rows(problem, dice.fresh), fill):
        yield {"src": rows.reshape([problem.dims[axis] for axis in order]).transpose(np.argsort(order))}
