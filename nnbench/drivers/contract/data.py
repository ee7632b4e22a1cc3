"""Contract data, such that every element of a row can decide its result."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from nnbench.drivers.contract.operands import draw_operands, moderate
from nnbench.drivers.contract.patterns import with_patterns
from nnbench.drivers.contract.post_op_data import with_operands
from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.contract.rows import Maker, Rows
from nnbench.drivers.contract.sums import dense_terms, norms, sums
from nnbench.drivers.fills import Seeds, draw, spread
from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.types import FLOATS

PLACES = 48  # the edges, and every lane of a vector
GREATEST_SELECTED = 30000
SHORT_CONTEST = 16  # in a longer row of few bits, the end of the range would win every time


def selections(rows: Rows, fill: str) -> Iterator[Array]:
    """Yield the runs of max or min."""
    sign = 1 if rows.problem.alg == "max" else -1
    top = min(rows.source.greatest, rows.target.greatest, GREATEST_SELECTED)
    least = max(rows.source.least, rows.target.least, -top)
    # The losers stay in one half of the range, which is on the far side of 0 from the winner where it can be.
    if sign < 0:
        low = top / 2
        high = top
    else:
        low = least
        high = least / 2 if least else top / 2

    def contest(some: Rows, places: Array) -> Array:
        least_lead = max(0.1, 4 * rows.source.unit, 4 * rows.target.unit)  # which outlasts the rounding to an f8
        lead = sign * (high - low) * some.rng.uniform(least_lead, 0.9, some.count)
        return some.mark(some.between(low, high), places, (high if sign > 0 else low) + lead)

    def farthest(some: Rows) -> Array:
        return some.full(-sign * np.inf)

    def far(some: Rows) -> Array:
        return some.mark(farthest(some), some.anywhere(), rows.source.least if sign > 0 else rows.source.greatest)

    if fill == "random":
        yield rows.between(least or 1, top) if rows.length <= SHORT_CONTEST else contest(rows, rows.anywhere())
    elif fill == "sharp":
        yield from (contest(rows, places) for places in rows.all_turns(PLACES))
    elif fill == "extreme":
        # These have the whole range of the type, and its far end, which a wrong start value beats.
        makers: list[Maker] = [farthest, lambda some: some.nonzero(0, rows.source.greatest / 2)]
        if rows.is_small:
            makers.append(far)
        yield from rows.alternate(*makers)
    else:
        yield from rows.nonfinite(lambda some: some.between(least, top))


def truths(rows: Rows, fill: str) -> Iterator[Array]:
    """Yield the runs of all or any. A row is settled by one element, or by none."""
    is_all = rows.problem.alg == "all"
    # A kernel takes these true values for false if it narrows them, tests for > 0, or masks off the top bit.
    odd_integers = [-(2**31), 65536, -128, -1, 128, 256, 2, 1]
    odd = [4 * rows.source.tiny, np.nan, -3, 0.25, -np.inf] if rows.is_float else odd_integers
    true = np.array([v for v in odd if rows.is_float or rows.source.least <= v <= rows.source.greatest])

    def undecided(some: Rows) -> Array:
        return some.nonzero(0.25, 100) if is_all else some.full(0)

    def decided(some: Rows, places: Array) -> Array:
        """`all` is settled by -0, which a test of the bits would take for true."""
        return some.mark(undecided(some), places, -0.0 if is_all else some.rng.choice(true, some.count))

    def crowded(some: Rows) -> Array:
        """Draw many deciding elements, which a count, a sum or a product in the reduction's place would show."""
        values = undecided(some)
        values[:, 1::2] = 0 if is_all else 64
        values[:, :-1:2] = convert(1 if is_all else -64, some.type)
        return values

    def with_true(value: float) -> Maker:
        return lambda some: some.mark(undecided(some), some.anywhere(), value)

    if fill == "random":
        # This fill is timed, so nothing is settled before the end.
        values = undecided(rows)
        if is_all:
            values[1::2, -1] = 0
        else:
            values[0::2, -1] = 1
        yield values
    elif fill == "sharp":
        yield from (decided(rows, places) for places in rows.all_turns(PLACES))
    elif fill == "extreme":
        kinds = true if rows.is_small else true[: rows.count]  # which fit in one run
        yield from rows.alternate(*map(with_true, kinds))
    else:
        yield -undecided(rows) if rows.is_float else undecided(rows)
        yield crowded(rows)


def near_one(rows: Rows) -> Array:
    """Draw factors so near to 1, or so few others, that in no order does a partial product leave f32."""
    width = min(0.5, max(1 / math.sqrt(rows.length), 4 * rows.source.unit, 2**-8))
    share = (2 / width**2 + 8) / rows.length / 2

    def sample(rng: np.random.Generator, count: int) -> Array:
        values = spread(rng, count, -2 * width, 2 * width)
        magnitudes = np.abs(values) + np.float32(1 - width)
        if share < 1:
            magnitudes = np.where(spread(rng, count, 0, 1) < share, magnitudes, 1)
        return np.copysign(magnitudes, values)

    return draw(rows.rng, rows.shape, rows.type, sample)


def with_factors(rows: Rows, factors: list[float], first: Array, units: Array | None = None) -> Array:
    """Space the factors out among `units`, which by default are 1 and -1."""
    values = rows.whole(1) if units is None else units
    for number, factor in enumerate(factors[: rows.length]):
        rows.mark(values, (first + number * max(1, rows.length // len(factors))) % rows.length, factor)
    if rows.problem.ddt == "u8" and rows.has_sign:
        # A negative product would only ever give 0.
        values[np.count_nonzero(values < 0, 1) % 2 == 1, 0] *= -1
    return values


def products(rows: Rows, fill: str) -> Iterator[Array]:
    def small(some: Rows) -> Array:
        factors = [1.25, 2.5, 1.5, 3] if some.is_float else [2.0, 3.0, 2.0]
        values = with_factors(some, factors, some.anywhere())
        return some.mark(values, some.anywhere(), some.rng.integers(2, 9, some.count))

    def huge(some: Rows) -> Array:
        """Go beyond the range of an integer dst, or else beyond that of f16 and back."""
        if some.is_float and some.problem.ddt in FLOATS:
            return with_factors(some, [1024, 768, 2**-10, 2**-9], some.anywhere())
        factor = min(some.source.greatest - 2, 49152)
        return with_factors(some, [factor] * (3 if some.source.size > 1 else 5), some.anywhere())

    def wrapping(some: Rows) -> Array:
        """Make a multiple of 2^64, which wraps around to 0."""
        return with_factors(some, [2**22] * 3 if some.source.size > 1 else [64] * 11, some.anywhere())

    def beyond_f32(some: Rows) -> Array:
        """Make a product that s32 holds, with more bits than f32 has."""
        return with_factors(some, [32771, 32773] if some.source.size > 1 else [127, 125, 123, 121], some.anywhere())

    if fill == "random":
        yield near_one(rows) if rows.is_float and rows.problem.ddt in FLOATS else small(rows)
    elif fill == "sharp":
        # Among elements of -1, any one that is lost or doubled turns the sign.
        yield with_factors(rows, [3], rows.anywhere(), rows.full(-1 if rows.has_sign else 1))
        yield from (with_factors(rows, [3, 2, 2, 5], places) for places in rows.turns(PLACES // 4))
    elif fill == "extreme":
        yield from rows.alternate(huge, lambda some: some.mark(huge(some), np.full(some.count, some.length - 1), 0))
    elif not rows.is_float:
        yield from rows.alternate(wrapping, beyond_f32)
    else:
        yield from rows.nonfinite(lambda some: some.whole(1))
        if rows.is_small:
            # A zero does not settle a product.
            yield from rows.nonfinite(lambda some: some.mark(some.whole(1), some.anywhere(), 0))


MAKERS = {
    "max": selections,
    "min": selections,
    "all": truths,
    "any": truths,
    "prod": products,
    "sum": sums,
    "mean": sums,
}


def ordinary(rows: Rows) -> Array:
    """Draw the rows that patterns are imposed on."""
    if rows.problem.alg == "prod":
        return with_factors(rows, [3], rows.anywhere())
    return rows.nonzero(1, 100) if rows.problem.is_exact else dense_terms(rows)


def plain_runs(rows: Rows, fill: str) -> Iterator[Array]:
    runs = MAKERS.get(rows.problem.alg, norms)(rows, fill)
    return with_patterns(rows, runs, ordinary) if fill == "extreme" else runs


def generate(problem: Contract, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    rng = seeds.fresh(fill)
    if 0 in problem.dims:
        yield {"src": np.empty(problem.dims, DTYPES[problem.sdt]), **draw_operands(problem, rng, moderate)}
        return
    order = problem.kept_axes + problem.axes
    shape = [problem.dims[axis] for axis in order]
    inverse_order = [order.index(axis) for axis in range(len(order))]
    rows = Rows(problem, rng, math.prod(problem.dst_dims))
    for values, operands in with_operands(rows, fill, partial(plain_runs, rows)):
        yield {"src": values.reshape(shape).transpose(inverse_order), **operands}
