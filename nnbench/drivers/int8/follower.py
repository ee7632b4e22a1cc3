"""The int8 formula in the statistical arithmetic, which follows a kernel wherever a code could go either way.

A value y with the bound e, both in codes, may become any code from round(y - e) to round(y + e). Mostly that is one
code, which is then exact. Otherwise y is a near-tie, and one of three things happens:

- Where dst shows the code, the follower takes the kernel's.
- Where it is hidden, the follower takes the nearest, or the other one if it is told to flip it. It notes the tie.
- Where that is not to be searched, it carries y on, with a bound that covers every rounding of it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.products import SIGMAS
from nnbench.numerics.statistical import Noisy
from nnbench.numerics.value import Value
from nnbench.ref.quantiser import Grid, Habits, Matrix, Multiply, Quantiser, Site
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import F32_UNIT

SCALING_ERROR = 4 * F32_UNIT  # of scale * value + shift, relative to the two terms, in any form
HALF_CODE = 0.5
UNKNOWN_CODE = SIGMAS * HALF_CODE  # the bound of a rounding error that may well be half a code, to either side


class Ties(NamedTuple):
    """The hidden near-ties of one site that have two codes to choose from."""

    places: Array  # in the flattened operand
    steps: Array
    rows: Array
    margins: Array  # each one's distance from the tie, as a share of its bound


def noisy(like: Value, value: Array, bound: Array) -> Value:
    return Value(like.arithmetic, Noisy(value, np.square(bound)), True)


def is_exact_in_f32(values: Noisy, scaled: Array, grid: Grid) -> Array:
    """Tell where no way of scaling a value has an error, so that a tie has to go to the even code."""
    is_power_of_two = np.frexp(grid.scale)[0] == 0.5
    is_held = (values.value == 0) | (is_power_of_two & (scaled.astype(np.float32) == scaled))
    result: Array = is_held & (values.squared_bound == 0)
    return result


class Follower(Quantiser):
    problem: Quantisable

    def __init__(
        self,
        problem: Quantisable,
        accuracy: Accuracy,
        habits: Habits,
        shown: Mapping[int, Array],
        flips: Iterable[tuple[Site, int]] = (),
        unsearched: Array | None = None,
    ) -> None:
        """`shown` has the last layer's h [T, N, width] of some directions, by step: codes, or f32 if dynamic.

        `flips` are hidden ties that take their other code, and `unsearched` [N] marks rows that choose none.
        """
        super().__init__(problem, habits)
        self.accuracy = accuracy
        self.shown = shown
        self.flips = defaultdict[Site, list[int]](list)
        for site, place in flips:
            self.flips[site].append(place)
        self.unsearched = np.zeros((problem.mb, 1), bool) if unsearched is None else unsearched[:, None]
        self.ties: dict[Site, Ties] = {}

    def shown_at(self, site: Site) -> Array | None:
        is_output = site.operand == "new h" and site.layer == self.problem.l - 1
        return self.shown[site.direction][site.step] if is_output and site.direction in self.shown else None

    def scaled(self, values: Noisy, grid: Grid) -> tuple[Array, Array]:
        """Return the values in codes, unrounded, and their bound."""
        product = values.value * grid.scale
        bound = values.bound() * grid.scale
        bound += (SCALING_ERROR + grid.scale_error) * np.abs(product) + SCALING_ERROR * np.abs(grid.shift)
        return product + grid.shift, bound

    def codes(self, values: Value, grid: Grid, site: Site, live: Array) -> Value:
        if self.problem.quant == "dynamic":
            # The kernel's zero point may be another, and then so are the values at which it clamps.
            grid = grid._replace(least=-grid.greatest, greatest=2 * grid.greatest)
        scaled, bound = self.scaled(values.operand, grid)
        if site.operand == "h0":
            bound[is_exact_in_f32(values.operand, scaled, grid)] = 0
        low = self.nearest(np.fmax(scaled - bound, grid.least), grid)
        high = self.nearest(np.fmin(scaled + bound, grid.greatest), grid)
        shown = self.shown_at(site)
        if shown is not None:
            return values.lift(np.fmin(np.fmax(shown, low), high))
        is_open = (low != high) & live
        if not is_open.any():
            return values.lift(low)
        is_tie = is_open & (high == low + 1) & ~self.unsearched
        self.note_ties(site, is_tie, scaled - low, bound)
        codes = self.nearest(np.nan_to_num(scaled), grid)
        flipped = [place for place in self.flips[site] if is_tie.flat[place]]
        codes.flat[flipped] = low.flat[flipped] + high.flat[flipped] - codes.flat[flipped]
        is_unknown = is_open & ~is_tie
        if not is_unknown.any():
            return values.lift(codes)
        # A state that hardly moves is rounded to the same side at each step, so the half code also counts in full.
        wide = np.minimum(np.maximum(np.hypot(bound, UNKNOWN_CODE), bound + HALF_CODE), grid.greatest - grid.least)
        unrounded = np.clip(np.nan_to_num(scaled), grid.least, grid.greatest)
        return noisy(values, np.where(is_unknown, unrounded, codes), np.where(is_unknown, wide, 0))

    def note_ties(self, site: Site, is_tie: Array, fractions: Array, bound: Array) -> None:
        places = np.flatnonzero(is_tie)
        steps, rows = np.divmod(places // is_tie.shape[-1], self.problem.mb)
        margins = np.abs(fractions.flat[places] - HALF_CODE) / bound.flat[places]
        self.ties[site] = Ties(places, site.step + steps, rows, margins)

    def stored_codes(self, values: Value, grid: Grid) -> Value:
        """What is known to less than half a code is the code that it was rounded to."""
        scaled, bound = self.scaled(values.operand, grid)
        is_known = bound < HALF_CODE
        codes = np.where(is_known, self.nearest(scaled, grid), np.clip(scaled, grid.least, grid.greatest))
        return noisy(values, codes, np.where(is_known, 0, bound))

    def values(self, codes: Value, grid: Grid) -> Value:
        held: Noisy = codes.operand
        bound = held.bound() + SCALING_ERROR * (np.abs(held.value) + np.abs(grid.shift))
        return noisy(codes, (held.value - grid.shift) / grid.scale, bound / grid.scale)

    def handed_on(self, h: Value, site: Site, live: Array) -> Value:
        """Take the kernel's own h, as far as that is right. Its next range and codes follow from it."""
        shown = self.shown_at(site)
        if shown is None:
            return h
        own: Noisy = h.operand
        bound = own.bound()
        value = np.fmin(np.fmax(shown, own.value - bound), own.value + bound)
        # A kernel may hold h more precisely than it stores it.
        return noisy(h, np.where(live, value, own.value), np.where(live, F32_UNIT * np.abs(value), bound))

    def end_of_range(self, values: Array, bound: Array, site: Site, live: Array) -> tuple[Array, Array]:
        """Return the upper end and its bound."""
        end = self.greatest(values, site, live)
        above = self.greatest(values + bound, site, live) - end
        return end, np.maximum(above, end - self.greatest(values - bound, site, live))

    def grid_of(self, values: Value, site: Site, live: Array) -> Grid:
        held: Noisy = values.operand
        bound = held.bound()
        high, high_bound = self.end_of_range(held.value, bound, site, live)
        depth, depth_bound = self.end_of_range(-held.value, bound, site, live)
        grid = self.grid_between(-depth, high)
        # The step is a difference and a quotient, and a kernel may multiply by its reciprocal.
        own_error = F32_UNIT + 2 * self.accuracy.division_error
        scale_error = own_error + (high_bound + depth_bound) * grid.scale / grid.greatest
        zero_bound = (depth_bound + depth * scale_error) * grid.scale
        is_near_tie = np.abs(depth * grid.scale - grid.shift) + zero_bound >= HALF_CODE
        return grid._replace(scale_error=scale_error, shift_error=np.where(is_near_tie, zero_bound + 1, 0))

    def exact_product(self, matrix: Matrix, like: Value, bias: Value | None, terms: int) -> Multiply:
        """The bound is that of a product in f32, and of the roundings with which a kernel scales an integer sum."""
        multiply = super().exact_product(matrix, like, bias, terms)
        row_sums = np.abs(matrix.codes.sum(1) * matrix.steps[:, 0])

        def bounded(x: Value, grid: Grid) -> Value:
            if self.habits.saturates_pairs and np.any(grid.shift_error):
                # With another zero point, all codes are others, and so is what their pairs lose.
                x = noisy(x, x.operand.value, x.operand.bound() + SIGMAS * grid.shift_error / grid.scale)
            result: Noisy = multiply(x, grid).operand
            scaling = (2 * SCALING_ERROR + grid.scale_error) * np.abs(result.value)
            # The shift's term may be taken off in f32, where it cancels.
            scaling += 2 * SCALING_ERROR * np.abs(grid.shift / grid.scale) * row_sums
            return Value(x.arithmetic, Noisy(result.value, result.squared_bound + np.square(scaling)), True)

        return bounded
