"""Contract data is made as one row per result. These are the ways to fill rows, and to mark elements in them."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.fills import draw, integers, landmarks, signed, spread, uniform
from nnbench.tensors.arrays import DTYPES, Array, convert
from nnbench.tensors.layout import ceil_div, round_up
from nnbench.tensors.slabs import SLAB, copy_into
from nnbench.tensors.types import FLOATS, TYPES

FEW = 8  # in rows up to this length, every place of every row gets its turn
TURNS_BUDGET = 8 * SLAB  # elements, over all turns of a large problem
# Every place gets its turn if that takes at most so many more runs, and so many elements over them all.
MOST_TURNS = 256
ALL_TURNS_BUDGET = 64 * SLAB
STRETCHES = 16  # otherwise, each of so many equal stretches of a row gets one
NONFINITE = np.array([np.nan, np.inf, -np.nan, -np.inf, np.nan])  # x86 makes NaNs with the sign set


class Rows:
    """A maker of `count` rows in the source's type."""

    def __init__(self, problem: Contract, rng: Generator, count: int) -> None:
        self.problem = problem
        self.rng = rng
        self.type = problem.sdt
        self.count = count
        self.length = problem.length
        self.shape = (count, problem.length)
        self.source = TYPES[problem.sdt]
        self.target = TYPES[problem.ddt]
        self.is_float = problem.sdt in FLOATS
        self.has_sign = problem.sdt != "u8"
        self.is_small = math.prod(problem.dims) <= SLAB  # so that more runs cost little
        # Whole numbers up to this are exact in the source's type.
        self.most_whole = int(1 / self.source.unit if self.is_float else self.source.greatest)

    def full(self, value: float) -> Array:
        return np.full(self.shape, convert(value, self.type)) if value else np.zeros(self.shape, DTYPES[self.type])

    def between(self, low: float, high: float) -> Array:
        return (uniform if self.is_float else integers)(self.rng, self.shape, self.type, low, high)

    def nonzero(self, low: float, high: float) -> Array:
        """Draw values of either sign, with all the bits of the type."""
        return signed(self.rng, self.shape, self.type, low, high) if self.is_float else self.whole(high)

    def whole(self, most: float, quantum: float = 1, share: float = 1) -> Array:
        """Draw 1 to `most` times `quantum`, of either sign, for about a `share` of the places. The others are 0."""
        top = max(1, int(min(most, self.most_whole)))

        def sample(rng: Generator, count: int) -> Array:
            values = rng.integers(-top if self.has_sign else 0, top, count, np.int32)
            # This moves 0 and all above it up by one.
            values += values >= 0
            scaled = values * (np.float32 if self.is_float else np.int32)(quantum)
            return scaled if share >= 1 else np.where(spread(rng, count, 0, 1) < share, scaled, 0)

        return draw(self.rng, self.shape, self.type, sample)

    def anywhere(self) -> Array:
        """Draw a place in each row."""
        return self.rng.integers(self.length, size=self.count)

    def turns(self, most: int) -> Iterator[Array]:
        """Yield a place in each row: the last, and then in turn the others that matter, about `most` of them."""
        yield np.full(self.count, self.length - 1)
        others = self.length - 1
        if self.length <= FEW and self.is_small:
            for turn in range(others):
                yield (np.arange(self.count) + turn) % others
            return
        turns = ceil_div(others, self.count)
        if turns > most:
            # There are too many places to cover them all.
            turns = min(turns, ceil_div(most, self.count))
        turns = min(turns, most if self.is_small else max(1, TURNS_BUDGET // (self.count * self.length)))
        yield from landmarks(self.rng, self.length, turns * self.count, start=1).reshape(turns, self.count)

    def all_turns(self, most: int) -> Iterator[Array]:
        """Yield `turns`, and then the places that those left out. The rows of a run each test another place."""
        tested = []
        for places in self.turns(most):
            tested.append(places)
            yield places
        affordable = min(MOST_TURNS, ALL_TURNS_BUDGET // (self.count * self.length)) * self.count
        if not affordable:
            return
        untested = np.ones(self.length, bool)
        untested[np.concatenate(tested)] = False
        left = np.flatnonzero(untested)
        if len(left) > affordable:
            stretches = np.array_split(np.arange(self.length), STRETCHES)
            left = np.array([each[len(each) // 2] for each in stretches if len(each) and untested[each].all()], int)
            left = left[:affordable]
        yield from np.resize(left, (ceil_div(len(left), self.count), self.count))

    def mark(self, rows: Array, places: Array, values: Array | float) -> Array:
        """Set one place in each row."""
        rows[np.arange(self.count), places] = convert(values, self.type)
        return rows

    def embed(self, stretch: Array) -> Array:
        """Put shorter rows somewhere into rows of zeros."""
        width = stretch.shape[1]
        if width == self.length:
            return convert(stretch, self.type)
        rows = self.full(0)
        start = self.rng.integers(self.length - width + 1)
        rows[:, start : start + width] = convert(stretch, self.type)
        return rows

    def alternate(self, *makers: "Maker") -> Iterator[Array]:
        """Let the rows take turns at several kinds of data, in as many runs as that needs."""
        for first in range(0, len(makers), self.count):
            kinds = makers[first : first + self.count]
            if len(kinds) == 1:
                yield kinds[0](self)
                continue
            rows = np.empty(self.shape, DTYPES[self.type])
            for number, make in enumerate(kinds):
                own = rows[number :: len(kinds)]
                copy_into(own, make(Rows(self.problem, self.rng, len(own))))
            yield rows

    def nonfinite(self, make: "Maker") -> Iterator[Array]:
        """Let the rows take turns at holding NaN and the infinities, at the places that matter."""
        if not self.is_float or self.problem.ddt not in FLOATS:
            return
        numbers = np.arange(round_up(len(NONFINITE) if self.is_small else 2, self.count))
        places = landmarks(self.rng, self.length, numbers.size)
        for turn in numbers.reshape(-1, self.count):
            yield self.mark(make(self), places[(turn + 1) // 2], NONFINITE[turn % len(NONFINITE)])


Maker = Callable[[Rows], Array]
