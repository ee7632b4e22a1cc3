"""How an int8 network turns values into codes, and multiplies by its weights."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from nnbench.numerics.pairs import SaturatingPairs
from nnbench.numerics.value import Value
from nnbench.tensors.arrays import Array

# In the order in which one step rounds them. "inner" is the operand of a projection, or r * h in a GRU.
OPERANDS = ("h0", "x", "h", "inner", "new h")
LEAST_STEP = 1e-30  # stands in for a step of 0, whose products are 0 all the same


class Grid(NamedTuple):
    """A value's code is round(scale * value + shift), from `least` to `greatest`."""

    scale: Array  # one, or one for each row
    shift: Array
    least: int
    greatest: int
    # How far a kernel's grid may lie from this one, where that comes from a range.
    scale_error: Array | float = 0.0  # relative
    shift_error: Array | float = 0.0


class Site(NamedTuple):
    """A place where values are rounded: [N, width] at one step, or for x [T, N, width] from step 0 on."""

    layer: int
    direction: int
    step: int  # a reverse pass takes time T - 1 - step
    operand: str


class Habits(NamedTuple):
    """The departures from the formula that have an allowance."""

    saturates_pairs: bool = False
    share: int = 0  # the rows that have one range of h; 0 for all


NO_HABITS = Habits()


class Scheme(Protocol):
    @property
    def levels(self) -> str: ...
    @property
    def least_step(self) -> float: ...


class Matrix(NamedTuple):
    """A weight is its code times its row's step."""

    operand: str  # that it multiplies
    codes: Array  # [outputs, inputs]
    steps: Array  # [outputs, 1]


Multiply = Callable[[Value, Grid], Value]  # of an operand that lies on the grid


def plain(value: Value) -> Array:
    return value.arithmetic.values(value.operand)


class Quantiser:
    """Rounds to nearest, in an arithmetic without errors. The checker and the planted faults override its steps."""

    def __init__(self, problem: Scheme, habits: Habits = NO_HABITS) -> None:
        self.problem = problem
        self.habits = habits

    def nearest(self, scaled: Array, grid: Grid) -> Array:
        codes: Array = np.clip(np.rint(scaled), grid.least, grid.greatest)
        return codes

    def codes(self, values: Value, grid: Grid, site: Site, live: Array) -> Value:
        """`live` tells which rows count."""
        return self.stored_codes(values, grid)

    def stored_codes(self, values: Value, grid: Grid) -> Value:
        """Return the codes of results that have been rounded before."""
        return values.lift(self.nearest(plain(values) * grid.scale + grid.shift, grid))

    def values(self, codes: Value, grid: Grid) -> Value:
        return codes.lift((plain(codes) - grid.shift) / grid.scale)

    def rounded(self, values: Value, grid: Grid, site: Site, live: Array) -> Value:
        """Return the values of their codes."""
        return self.values(self.codes(values, grid, site, live), grid)

    def handed_on(self, h: Value, site: Site, live: Array) -> Value:
        """Return the f32 h of a step as the next one reads it."""
        return h

    def greatest(self, values: Array, site: Site, live: Array) -> Array:
        """Return the upper end of the range that each row belongs to, which is at least 0."""
        by_row: Array = values.max(-1, keepdims=True, initial=0, where=live)
        share = self.habits.share
        if site.operand == "x" or not share:
            return np.asarray(by_row.max(initial=0))
        return np.maximum.reduceat(by_row, np.arange(0, len(by_row), share)).repeat(share, 0)[: len(by_row)]

    def grid_between(self, low: Array, high: Array) -> Grid:
        top = int(self.problem.levels) - 1
        step = np.maximum((high - low) / top, max(self.problem.least_step, LEAST_STEP))
        return Grid(1 / step, np.rint(-low / step), 0, top)

    def grid_of(self, values: Value, site: Site, live: Array) -> Grid:
        """Take the range of an operand, as the dynamic scheme does."""
        held = plain(values)
        return self.grid_between(-self.greatest(-held, site, live), self.greatest(held, site, live))

    def exact_product(self, matrix: Matrix, like: Value, bias: Value | None, terms: int) -> Multiply:
        multiply = like.lift(matrix.codes * matrix.steps).linear(bias, terms)
        return lambda x, grid: multiply(x)

    def product(self, matrix: Matrix, like: Value, bias: Value | None, terms: int) -> Multiply:
        """`like` is any value of the arithmetic to use, and the rest is as for `Value.linear`."""
        multiply = self.exact_product(matrix, like, bias, terms)
        if not self.habits.saturates_pairs:
            return multiply
        pairs = SaturatingPairs(matrix.codes)

        def saturating(x: Value, grid: Grid) -> Value:
            # s8 codes are raised by 128 first.
            unsigned = np.rint(plain(x) * grid.scale + grid.shift) - grid.least
            loss: Array = pairs.loss(unsigned) * matrix.steps.T / grid.scale
            return multiply(x, grid) + loss

        return saturating
