"""The arithmetic that bounds a short chain of elementwise operations, by the set of numbers that a kernel may hold.

An error around a value, as in worst_case.py, becomes infinite at a pole or at the edge of a domain, and forgets that
a kernel may hold NaN there. A set does neither. Each operation here is monotonic on both sides of one point, so the
ends of its operands and that point give the ends of its result.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from nnbench.numerics import functions
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.arithmetic import Arithmetic
from nnbench.numerics.bounded import SPECIAL_NUMBERS, Bounded, Special, Stored, flagged, has_any
from nnbench.numerics.functions import APPROXIMATED, Activation
from nnbench.numerics.overflow import flags_of
from nnbench.numerics.worst_case import LARGEST_LOGARITHM, NONNEGATIVE_ACTIVATIONS
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.types import FLOATS, TYPES

Function = Callable[..., Array]
NOT_FINITE = (Special.POSITIVE, Special.NEGATIVE, Special.NAN)
NO_FLAGS = np.zeros((), np.uint8)
LEAST_F32 = 2.0**-149
FAR_BEYOND_F32 = 1e150  # it stands for a finite number that overflows even float64
# A set that is this wide, and reaches so many times as far on one side of the exact value, is judged from its middle.
JUMP = 2.0**-8
LOPSIDED = 3
ROUNDED_UP = 1 + 4 * np.finfo(np.float64).eps


class Interval(NamedTuple):
    """A kernel holds a finite number from `low` to `high`, or one of the `Special` numbers in `flags`.

    Both ends are NaN where it holds no finite number.
    """

    value: Array  # the exact result
    low: Array
    high: Array
    flags: Array

    @classmethod
    def of(cls, x: Bounded) -> "Interval":
        error = x.error()
        flags = nonfinite_flags(x.value) | (NO_FLAGS if x.overflow is None else x.overflow)
        finite = np.where(np.isfinite(x.value), x.value, np.nan)
        low = np.maximum(finite - error, 0 if x.nonnegative else -FAR_BEYOND_F32)
        high = np.minimum(finite + error, FAR_BEYOND_F32)
        zero = np.where(flags & Special.ZERO, 0, np.nan)
        return cls(x.value, np.fmin(low, zero), np.fmax(high, zero), flags & ~np.uint8(Special.ZERO))

    def bounded(self) -> Bounded:
        below = self.value - self.low
        above = self.high - self.value
        is_even = (below <= LOPSIDED * above) & (above <= LOPSIDED * below)
        is_narrow = (below >= 0) & (above >= 0) & (below + above < JUMP)
        centre = np.where(is_even | is_narrow | np.isnan(self.low), self.value, (self.low + self.high) / 2)
        error = np.nan_to_num(np.maximum(centre - self.low, self.high - centre))
        # Where the ends are many orders of magnitude apart, float64 would lose the smaller one.
        error *= ROUNDED_UP
        flags = np.broadcast_to(self.flags, centre.shape)
        return Bounded(centre, absolute=error, overflow=flags if has_any(flags) else None)

    def widened(self, error: Callable[[Array], Array]) -> "Interval":
        """`error` gives that of each end."""
        return Interval(self.value, self.low - error(self.low), self.high + error(self.high), self.flags)

    def within_range(self, type: str) -> "Interval":
        """Allow for a type's range: its subnormals may be flushed, and larger numbers than its greatest overflow."""
        facts = TYPES[type]
        ends = np.abs(self.low if self.high is self.low else np.array([self.low, self.high]))
        if not has_any((ends > facts.greatest) | ((ends < facts.flushable) & (ends != 0))):
            return self
        low = np.where((self.low > 0) & (self.low < facts.flushable), 0, self.low)
        high = np.where((self.high < 0) & (self.high > -facts.flushable), 0, self.high)
        overflow = flagged(high > facts.greatest, Special.POSITIVE) | flagged(low < facts.least, Special.NEGATIVE)
        return Interval(self.value, low, high, self.flags | overflow)

    def kept_in(self, type: str) -> "Interval":
        """Allow for an ulp of a type, unless it holds the number."""
        facts = TYPES[type]
        is_inexact = (self.low < self.high) | (self.low.astype(DTYPES[type]) != self.low)
        if not has_any(is_inexact):
            return self._replace(high=self.low).within_range(type)
        ulp = is_inexact * (2 * facts.unit)
        return self.widened(lambda end: ulp * (np.abs(end) + facts.tiny * (end != 0))).within_range(type)

    def points(self, turn: Array | float | None) -> list[tuple[Array, Array | None]]:
        """List the numbers at which a function has to be tried, each with the elements that may hold it, or None.

        They are the ends, the special numbers, and the point `turn` with its neighbours.
        """
        has_flags = has_any(self.flags)
        is_finite = ~np.isnan(self.low) if has_flags else None
        points: list[tuple[Array, Array | None]] = [(self.low, is_finite)]
        if self.high is not self.low:
            points.append((self.high, is_finite))
            if turn is not None and has_any(holds_turn := (self.low <= turn) & (turn <= self.high)):
                offsets = (-LEAST_F32, 0, LEAST_F32)
                points += [(np.clip(turn + offset, self.low, self.high), holds_turn) for offset in offsets]
        for flag in NOT_FINITE if has_flags else ():
            if has_any(places := (self.flags & flag) != 0):
                points.append((np.asarray(SPECIAL_NUMBERS[flag]), places))
        return points


def nonfinite_flags(values: Array) -> Array:
    return flags_of(values) & ~np.uint8(Special.ZERO) if has_any(~np.isfinite(values)) else NO_FLAGS


def image(forms: Sequence[Function], *operands: Interval, turn: Array | float | None = None) -> Interval:
    """Return what any of some forms of a function may give. The first is the exact one.

    The function is monotonic in each operand, on each side of `turn` if there is one.
    """
    outcomes = []
    flags = NO_FLAGS
    for chosen in product(*(x.points(turn) for x in operands)):
        numbers = [number for number, _ in chosen]
        masks = [mask for _, mask in chosen if mask is not None]
        for form in forms:
            outcome = np.asarray(form(*numbers), np.float64)
            if masks or has_any(~(np.abs(outcome) <= FAR_BEYOND_F32)):
                is_held = np.logical_and.reduce(np.broadcast_arrays(True, *masks))
                flags = flags | np.where(is_held, nonfinite_flags(outcome), NO_FLAGS)
                outcome = np.where(is_held, finite_part(outcome, numbers), np.nan)
            outcomes.append(outcome)
    value = np.asarray(forms[0](*(x.value for x in operands)), np.float64)
    return Interval(value, reduce(np.fmin, outcomes), reduce(np.fmax, outcomes), flags)


def finite_part(outcome: Array, operands: list[Array]) -> Array:
    """An infinity that comes of ordinary numbers has every large number beside it. Any other is left out."""
    are_ordinary = reduce(np.logical_and, [np.isfinite(number) & (number != 0) for number in operands])
    limited = np.minimum(np.maximum(outcome, -FAR_BEYOND_F32), FAR_BEYOND_F32)
    return np.where(are_ordinary | np.isfinite(outcome), limited, np.nan)


def product_where_zero_wins(a: Array, b: Array) -> Array:
    return np.where((np.isinf(a) & (b == 0)) | (np.isinf(b) & (a == 0)), 0, a * b)


class Intervals(Arithmetic[Interval]):
    """A kernel computes in f32 or better. A sum or a product that f32 can hold is exact."""

    checks_results = True

    def __init__(self, accuracy: Accuracy) -> None:
        self.accuracy = accuracy

    def load(self, values: Array, type: str) -> Stored:
        return Stored(values, type)

    def constant(self, values: Array | float) -> Interval:
        value = np.asarray(values, np.float64)
        flags = nonfinite_flags(value)
        finite = value if flags is NO_FLAGS else np.where(flags, np.nan, value)
        return Interval(value, finite, finite, flags)

    def operand(self, held: Stored | Interval) -> Interval:
        if isinstance(held, Stored):
            x = self.constant(held.value)
            held = x.within_range(held.type) if held.type in FLOATS else x
        return held.kept_in(self.accuracy.intermediates)

    def values(self, held: Stored | Interval) -> Array:
        return held.value

    def move(self, function: Function, *held: Stored | Interval) -> Interval:
        self.lacks("a move")

    def may_round(self, x: Interval, type: str, name: str, times: float) -> Interval:
        return x.kept_in(type)

    def add(self, a: Interval, b: Interval) -> Interval:
        return image([np.add], a, b)

    def subtract(self, a: Interval, b: Interval) -> Interval:
        return image([np.subtract], a, b)

    def multiply(self, a: Interval, b: Interval) -> Interval:
        """Zero times infinity may be 0 too, as where a kernel takes relu(-inf) or swish(-inf) by a test."""
        if has_any(a.flags) or has_any(b.flags):
            return image([np.multiply, product_where_zero_wins], a, b, turn=0.0)
        return image([np.multiply], a, b)

    def divide(self, a: Interval, b: Interval) -> Interval:
        """A kernel may multiply by the reciprocal, which may be flushed or overflow."""
        reciprocal = image([np.reciprocal], b, turn=0.0).kept_in("f32")
        result = image([np.multiply], a, reciprocal, turn=0.0)._replace(value=a.value / b.value)
        return result.widened(lambda end: self.accuracy.division_error * np.abs(end))

    def absolute(self, x: Interval) -> Interval:
        return image([np.abs], x, turn=0.0)

    def square(self, x: Interval) -> Interval:
        return image([np.square], x, turn=0.0)

    def sqrt(self, x: Interval) -> Interval:
        error = self.accuracy.root_error + self.accuracy.power_allowance
        return image([np.sqrt], x, turn=0.0).widened(lambda end: error * end)

    def exponential_error(self, own_error: float) -> Callable[[Array], Array]:
        """Of a result that may be taken as exp(y), where y has an error too."""
        accuracy = self.accuracy

        def error(end: Array) -> Array:
            logarithm = np.fmin(np.abs(np.log(np.abs(end))), LARGEST_LOGARITHM)
            # An ulp of a subnormal result is that of the least normal number.
            magnitude = np.abs(end) + TYPES["f32"].tiny * (end != 0)
            result: Array = (own_error + accuracy.power_allowance + accuracy.exponent_error * logarithm) * magnitude
            return result

        return error

    def power(self, base: Interval, exponent: float) -> Interval:
        def of_other_zero(x: Array) -> Array:
            return np.power(np.where(x == 0, -x, x), exponent)

        def by_logarithm(x: Array) -> Array:
            return np.where(x < 0, np.nan, np.abs(x) ** exponent)

        def as_in_c(x: Array) -> Array:
            return np.where(np.isinf(x), np.abs(x) ** exponent, by_logarithm(x))

        # Libraries disagree on the roots of -inf, and an earlier operation may have left either sign on a 0.
        forms = [as_in_c, by_logarithm] if exponent % 1 else [lambda x: np.power(x, exponent), of_other_zero]
        result = image(forms, base, turn=0.0)
        return result.widened(self.exponential_error(self.accuracy.power_error)) if exponent else result

    def function(self, ufunc: np.ufunc, x: Interval) -> Interval:
        own_error = self.accuracy.function_error
        if ufunc is np.rint:
            return image([ufunc], x)
        if ufunc is np.exp:
            result = image([ufunc], x).widened(self.exponential_error(own_error))
            return result._replace(low=np.maximum(result.low, 0))
        if ufunc is not np.log:
            self.lacks(ufunc.__name__)
        # Near 1, the logarithm of a GPU has an absolute error.
        return image([ufunc], x, turn=0.0).widened(lambda end: own_error * (np.abs(end) + 1))

    def activate(self, x: Interval, activation: Activation, clip: float) -> Interval:
        name, alpha, beta = activation
        scale = max(1, abs(alpha), abs(beta))
        allowance = self.accuracy.activation_allowance if name in APPROXIMATED else 0
        result = image([lambda values: functions.activate(values, activation, clip)], x, turn=0.0)
        own_error = self.accuracy.activation_error
        result = result.widened(lambda end: own_error * np.maximum(np.abs(end), scale) + allowance * scale)
        if name in NONNEGATIVE_ACTIVATIONS and not allowance:
            return result._replace(low=np.maximum(result.low, 0))
        return result

    def maximum(self, a: Interval, b: Interval) -> Interval:
        return image([np.maximum], a, b)

    def minimum(self, a: Interval, b: Interval) -> Interval:
        return image([np.minimum], a, b)

    def compare(self, ufunc: np.ufunc, a: Interval, b: Interval) -> Interval:
        # If the two sets share any number, they share this one.
        return image([ufunc], a, b, turn=np.maximum(a.low, b.low))

    def select(self, condition: Interval, a: Interval, b: Interval) -> Interval:
        holds = image([lambda x: x != 0], condition, turn=0.0)
        may_hold = holds.high == 1
        may_fail = holds.low == 0
        return Interval(
            np.where(holds.value, a.value, b.value),
            np.fmin(np.where(may_hold, a.low, np.nan), np.where(may_fail, b.low, np.nan)),
            np.fmax(np.where(may_hold, a.high, np.nan), np.where(may_fail, b.high, np.nan)),
            np.where(may_hold, a.flags, NO_FLAGS) | np.where(may_fail, b.flags, NO_FLAGS),
        )
