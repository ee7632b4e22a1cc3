"""Quantisers that each have one thing wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnbench.drivers.faults import Compute
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.drivers.recurrent.mistakes import with_parts
from nnbench.numerics.value import Value
from nnbench.ref.quantiser import Grid, Habits, Matrix, Multiply, Quantiser, Site, plain
from nnbench.tensors.arrays import Array

Rounding = Callable[[Array, Grid], Array]  # from scale * value + shift to codes, which are saturated afterwards
Where = Callable[[Any, Site], object]


def quantised_by(make: Callable[[Any], Quantiser]) -> Compute:
    return lambda p, inputs: with_parts(quantiser=make(p))(p, inputs)


def with_habits(habits: Habits) -> Compute:
    return quantised_by(lambda p: Quantiser(p, habits))


def at(*operands: str) -> Where:
    return lambda p, site: site.operand in operands


def rounding(wrong: Rounding, where: Where = lambda p, site: True) -> Compute:
    class Misrounding(Quantiser):
        def codes(self, values: Value, grid: Grid, site: Site, live: Array) -> Value:
            if not where(self.problem, site):
                return super().codes(values, grid, site, live)
            return values.lift(np.clip(wrong(plain(values) * grid.scale + grid.shift, grid), grid.least, grid.greatest))

    return quantised_by(Misrounding)


def truncated(scaled: Array, grid: Grid) -> Array:
    return np.trunc(scaled)


def unrounded(scaled: Array, grid: Grid) -> Array:
    return scaled


def away_from_zero(scaled: Array, grid: Grid) -> Array:
    codes: Array = np.trunc(scaled + np.copysign(0.5, scaled))
    return codes


def shifted_last(scaled: Array, grid: Grid) -> Array:
    codes: Array = np.rint(scaled - grid.shift) + np.rint(grid.shift)
    return codes


def with_one_flip(scaled: Array, grid: Grid) -> Array:
    """The code that is furthest from a tie goes to its other neighbour."""
    codes = np.rint(scaled)
    is_inside = (codes > grid.least) & (codes < grid.greatest)
    if is_inside.any():
        place = np.where(is_inside, np.abs(scaled - codes), 1).argmin()
        codes.flat[place] += 1 if scaled.flat[place] > codes.flat[place] else -1
    return codes


def without_zero_point(*operands: str) -> Compute:
    class Uncompensated(Quantiser):
        def exact_product(self, matrix: Matrix, like: Value, bias: Value | None, terms: int) -> Multiply:
            multiply = super().exact_product(matrix, like, bias, terms)
            if matrix.operand not in operands:
                return multiply
            return lambda x, grid: multiply(x + grid.shift / grid.scale, grid)

    return quantised_by(Uncompensated)


class Wrapping(Quantiser):
    def nearest(self, scaled: Array, grid: Grid) -> Array:
        codes: Array = (np.rint(scaled) - grid.least) % (grid.greatest - grid.least + 1) + grid.least
        return codes


class UnsaturatedSum(Quantiser):
    def stored_codes(self, values: Value, grid: Grid) -> Value:
        return values.lift(np.rint(plain(values) * grid.scale + grid.shift))

    def codes(self, values: Value, grid: Grid, site: Site, live: Array) -> Value:
        return super().stored_codes(values, grid)


class RoundingOnlyOperands(Quantiser):
    """An f32 output, and a GRU's blend, get h from before its rounding."""

    def rounded(self, values: Value, grid: Grid, site: Site, live: Array) -> Value:
        return values if site.operand == "new h" else super().rounded(values, grid, site, live)

    def exact_product(self, matrix: Matrix, like: Value, bias: Value | None, terms: int) -> Multiply:
        multiply = super().exact_product(matrix, like, bias, terms)
        return lambda x, grid: multiply(self.values(self.stored_codes(x, grid), grid), grid)


class RoundingTheState(Quantiser):
    def handed_on(self, h: Value, site: Site, live: Array) -> Value:
        return self.rounded(h, self.grid_of(h, site, live), site, live)


class RangeWithoutZero(Quantiser):
    """The zero point is kept among the codes, as it has to be."""

    def grid_of(self, values: Value, site: Site, live: Array) -> Grid:
        held = plain(values)[np.broadcast_to(live, values.shape)]
        if not held.size:
            return super().grid_of(values, site, live)
        grid = self.grid_between(held.min(), held.max())
        return grid._replace(shift=np.clip(grid.shift, grid.least, grid.greatest))


class SymmetricRange(Quantiser):
    def grid_between(self, low: Array, high: Array) -> Grid:
        return super().grid_between(np.minimum(low, -high), np.maximum(high, -low))


class OneLevelMore(Quantiser):
    def grid_between(self, low: Array, high: Array) -> Grid:
        share = 1 - 1 / int(self.problem.levels)
        return super().grid_between(low * share, high * share)


class RangeOfAllRows(Quantiser):
    def grid_of(self, values: Value, site: Site, live: Array) -> Grid:
        return super().grid_of(values, site, np.ones_like(live))


class FirstRangeKept(Quantiser):
    def __init__(self, problem: Quantisable) -> None:
        super().__init__(problem)
        self.kept: dict[Site, Grid] = {}

    def grid_of(self, values: Value, site: Site, live: Array) -> Grid:
        return self.kept.setdefault(site._replace(step=0), super().grid_of(values, site, live))


class RangeForEachStep(Quantiser):
    def rounded(self, values: Value, grid: Grid, site: Site, live: Array) -> Value:
        if site.operand == "x":
            held = plain(values)
            grid = self.grid_between(
                held.min((1, 2), keepdims=True, initial=0), held.max((1, 2), keepdims=True, initial=0)
            )
        return super().rounded(values, grid, site, live)
