"""The arithmetic that derives a bound, by taking each operation to err as far as the accuracy contract allows."""

import math
from collections.abc import Callable

import numpy as np

from nnbench.numerics import functions, sums
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.arithmetic import Arithmetic, Reduction, Terms
from nnbench.numerics.bounded import UNKNOWN_SPAN, Bounded, Stored, either, greatest, plus, span_of
from nnbench.numerics.exact import EXACT
from nnbench.numerics.functions import Activation, Window
from nnbench.numerics.rounding import is_beyond_f32
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import F32_UNIT, FLOATS, TYPES

F32 = TYPES["f32"]
LARGEST_LOGARITHM = 87.3  # of the magnitude of a normal f32, or of its reciprocal
NONNEGATIVE_ACTIVATIONS = ("sigmoid", "relu", "softplus", "hardsigmoid")


def through(function: Callable[[Array], Array], x: Bounded, value: Array, error: Array | None) -> Bounded:
    """Pass an error of `x` through a monotonic function, whose result at x's own value is `value`."""
    if error is None:
        return Bounded(value)
    low = x.value - error
    low_end = function(np.maximum(low, 0) if x.nonnegative else low)
    high_end = function(x.value + error)
    spread = np.maximum(np.abs(high_end - value), np.abs(value - low_end))
    if greatest(spread) < np.inf:
        return Bounded(value, absolute=spread)
    # Where the interval holds a pole or leaves the function's domain, a kernel may get anything.
    is_uncertain = (error > 0) & np.isfinite(x.value) & ~(np.isinf(value) & (low_end == high_end))
    is_open = is_uncertain & ~np.isfinite(spread)
    spread = np.where(is_open, np.inf, np.where(is_uncertain, spread, 0))
    return Bounded(np.where(is_open & ~np.isfinite(value), 0, value), absolute=spread)


def raised(base: Bounded, exponent: float, value: Array, own_error: Array | float) -> Bounded:
    """Bound base ** exponent, whose exact result is `value`, where taking the power errs by `own_error`."""
    relative = base.relative if abs(exponent) == 1 else abs(exponent) * base.relative
    if isinstance(own_error, np.ndarray) or own_error:
        relative = relative + own_error
    if base.absolute is None and (base.flushable is None or exponent > 0):
        low, high = sorted(exponent * end for end in base.span) if exponent else (0, 0)
        return Bounded(value, relative, None, base.flushable, base.nonnegative, (low, high))
    error = base.absolute_error()
    assert error is not None
    flushable = None
    if exponent < 0 and base.nonnegative and np.isinf(error).any():
        # The reciprocal of an overflow is 0.
        flushable = np.isinf(error)
        error = np.where(flushable, 0, error)
    if exponent == 1:
        result = Bounded(value, absolute=error)
    elif exponent % 1 == 0 and not base.nonnegative:
        # A whole power is monotonic in the magnitude.
        magnitude = Bounded(np.abs(base.value), nonnegative=True)
        result = through(lambda x: x**exponent, magnitude, np.abs(value), error)
        result = result._replace(value=np.copysign(result.value, value))
    else:
        result = through(lambda x: functions.power(x, exponent), base, value, error)
    return Bounded(result.value, relative, result.absolute, flushable, base.nonnegative)


def product(a: Bounded, b: Bounded, value: Array, own_error: float) -> Bounded:
    """Bound a * b, whose exact result is `value`. Products of two relative errors are left out."""
    absolute = None
    if a.absolute is not None:
        absolute = a.absolute * np.abs(b.value)
    if b.absolute is not None:
        reach = np.abs(a.value) if a.absolute is None else np.abs(a.value) + a.absolute
        absolute = plus(absolute, b.absolute * reach)
    relative = a.relative + own_error + b.relative
    span = (a.span[0] + b.span[0], a.span[1] + b.span[1]) if absolute is None else UNKNOWN_SPAN
    return Bounded(value, relative, absolute, either(a.flushable, b.flushable), a.nonnegative and b.nonnegative, span)


class WorstCase(Arithmetic[Bounded]):
    """A kernel computes in f32, and rounds to a narrower type only at the formula's marks."""

    checks_results = True

    def __init__(self, accuracy: Accuracy) -> None:
        self.accuracy = accuracy

    def load(self, values: Array, type: str) -> Stored:
        return Stored(values, type)

    def constant(self, values: Array | float) -> Bounded:
        value = np.asarray(values, np.float64)
        if isinstance(values, float | int):
            relative = 0.0 if float(np.float32(values)) == values else self.accuracy.constant_error
            binade = math.log2(abs(values)) if 0 < abs(values) < math.inf else 0
            return Bounded(value, relative, None, None, values >= 0, (binade, binade))
        is_exact = (value.astype(np.float32) == value).all()
        return Bounded(value, 0.0 if is_exact else self.accuracy.constant_error, nonnegative=bool((value >= 0).all()))

    def operand(self, held: Stored | Bounded) -> Bounded:
        # The range of a result is checked only here. That of the last one is the business of the comparison.
        if isinstance(held, Bounded):
            return held.within_range("f32")
        if held.type not in FLOATS:
            relative = F32_UNIT if held.type == "s32" else 0.0
            return Bounded(held.value.astype(np.float64), relative, span=(0, 8 * TYPES[held.type].size))
        single = held.value.astype(np.float32, copy=False)
        return Bounded(single.astype(np.float64), span=span_of(single)).within_range(held.type)

    def values(self, held: Stored | Bounded) -> Array:
        return held.value

    def move(self, function: Callable[..., Array], *held: Stored | Bounded) -> Stored | Bounded:
        first = held[0]
        if isinstance(first, Stored) and all(isinstance(x, Stored) and x.type == first.type for x in held):
            return Stored(function(*(x.value for x in held)), first.type)
        parts = [x if isinstance(x, Bounded) else Bounded(x.value.astype(np.float64)) for x in held]
        value = function(*(x.value for x in parts))
        nonnegative = all(x.nonnegative for x in parts)
        errors = [x.optional_error() for x in parts]
        if all(error is None for error in errors):
            return Bounded(value, nonnegative=nonnegative)
        errors = [np.zeros(x.value.shape) if error is None else error for x, error in zip(parts, errors, strict=True)]
        return Bounded(value, absolute=function(*errors), nonnegative=nonnegative)

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        value = a.value + b.value
        nonnegative = a.nonnegative and b.nonnegative
        if nonnegative and isinstance(a.relative, float) and isinstance(b.relative, float):
            # Nothing cancels, so the relative error stays that of the worse term.
            relative = max(a.relative, b.relative) + F32_UNIT
            absolute = plus(a.absolute_error(), b.absolute_error())
            span = (min(a.span[0], b.span[0]), max(a.span[1], b.span[1]) + 1) if absolute is None else UNKNOWN_SPAN
            return Bounded(value, relative, absolute, None, True, span)
        return Bounded(value, F32_UNIT, plus(a.optional_error(), b.optional_error()), nonnegative=nonnegative)

    def subtract(self, a: Bounded, b: Bounded) -> Bounded:
        return Bounded(a.value - b.value, F32_UNIT, plus(a.optional_error(), b.optional_error()))

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        result = product(a, b, a.value * b.value, F32_UNIT)
        return result._replace(nonnegative=True) if a is b else result

    def divide(self, a: Bounded, b: Bounded) -> Bounded:
        reciprocal = raised(b, -1, 1 / b.value, 0.0)
        return product(a, reciprocal, a.value * reciprocal.value, self.accuracy.division_error)

    def negative(self, x: Bounded) -> Bounded:
        return x._replace(value=-x.value, nonnegative=False)

    def absolute(self, x: Bounded) -> Bounded:
        return x._replace(value=np.abs(x.value), nonnegative=True)

    def sqrt(self, x: Bounded) -> Bounded:
        return raised(x, 0.5, np.sqrt(x.value), self.accuracy.root_error)

    def power(self, base: Bounded, exponent: float) -> Bounded:
        return raised(base, exponent, functions.power(base.value, exponent), self.pow_error(base, exponent))

    def pow_error(self, base: Bounded, exponent: float) -> Array:
        """Return the relative error of pow, which may be taken as exp(exponent * log(base))."""
        single = base.value.astype(np.float32)
        error: Array = np.abs(np.log(single if base.nonnegative else np.abs(single)))
        if not greatest(error) <= LARGEST_LOGARITHM:
            error = np.fmin(error, LARGEST_LOGARITHM)
        error *= abs(exponent) * self.accuracy.exponent_error
        error += self.accuracy.power_error
        return error

    def function(self, ufunc: np.ufunc, x: Bounded) -> Bounded:
        own_error = self.accuracy.function_error
        if ufunc in (np.sin, np.cos):
            # Their slope is at most 1, and the reduction of the argument costs a rounding of it.
            reduction_error = np.nan_to_num(np.abs(x.value), posinf=0) * self.accuracy.exponent_error
            return Bounded(ufunc(x.value), absolute=x.error() + reduction_error + own_error)
        result = through(ufunc, x, ufunc(x.value), x.optional_error())
        if ufunc in (np.exp, np.exp2):
            relative = own_error + self.accuracy.exponent_error * np.fmin(np.abs(x.value), LARGEST_LOGARITHM)
            # An ulp of a subnormal result is that of the least normal number.
            absolute = plus(result.absolute, np.asarray(own_error * F32.tiny))
            return Bounded(result.value, relative, absolute, nonnegative=True)
        if ufunc in (np.log, np.log2, np.log10):
            # Near 1, the logarithm of a GPU has an absolute error.
            result = result._replace(absolute=plus(result.absolute, np.asarray(own_error)))
        return result._replace(relative=own_error)

    def activate(self, x: Bounded, activation: Activation, clip: float) -> Bounded:
        def function(values: Array) -> Array:
            return functions.activate(values, activation, clip)

        name, alpha, beta = activation
        result = through(function, x, function(x.value), x.optional_error())
        own_error = self.accuracy.activation_error * np.maximum(np.abs(result.value), max(1, abs(alpha), abs(beta)))
        return result._replace(absolute=plus(result.absolute, own_error), nonnegative=name in NONNEGATIVE_ACTIVATIONS)

    def maximum(self, a: Bounded, b: Bounded) -> Bounded:
        value = np.maximum(a.value, b.value)
        # The loser's error counts only as far as it reaches above the winner.
        excess = np.fmax(a.error() - (value - a.value), b.error() - (value - b.value))
        return Bounded(value, absolute=np.fmax(excess, 0), nonnegative=a.nonnegative or b.nonnegative)

    def compare(self, ufunc: np.ufunc, a: Bounded, b: Bounded) -> Bounded:
        error = a.error() + b.error()
        is_close = (np.abs(a.value - b.value) <= error) & (error > 0)
        return Bounded(EXACT.compare(ufunc, a.value, b.value), absolute=is_close.astype(np.float64), nonnegative=True)

    def select(self, condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
        holds = condition.value != 0
        value = np.where(holds, a.value, b.value)
        own = np.where(holds, a.error(), b.error())
        other = np.abs(a.value - b.value) + np.where(holds, b.error(), a.error())
        error = np.where(condition.error() > 0, np.maximum(own, other), own)
        return Bounded(value, absolute=error, nonnegative=a.nonnegative and b.nonnegative)

    def may_round(self, x: Bounded, type: str, name: str, times: float) -> Bounded:
        if type == "f32":
            return x
        # The worst case lies just above a power of two, half-way to the next number.
        rounding = TYPES[type].unit / (1 + TYPES[type].unit)
        return x._replace(relative=x.relative + times * rounding).within_range(type)

    def scale(self, x: Stored | Bounded, factor: float) -> Bounded:
        if isinstance(x, Bounded):
            return self.multiply(self.operand(x), self.constant(factor))
        value = EXACT.scale(x.value, factor)
        if x.type == "s32":
            # The source may be rounded too, before it is scaled.
            is_inexact = is_beyond_f32(value) | is_beyond_f32(x.value)
        elif factor != 1:
            is_inexact = is_beyond_f32(value)
        else:
            return Bounded(value)
        if not is_inexact.any():
            return Bounded(value)
        return Bounded(value, np.where(is_inexact, 2 * F32_UNIT if x.type == "s32" else F32_UNIT, 0))

    def reduce(self, reduction: Reduction, rows: Stored | Bounded) -> Bounded:
        if reduction == "sum":
            return self.total(rows, None)
        if reduction == "mean":
            length = rows.value.shape[1]
            total = self.total(rows, None, length)
            # One more rounding is that of the length.
            relative = self.accuracy.division_error + F32_UNIT
            return Bounded(total.value / length, relative, total.error() / max(1, length), None, total.nonnegative)
        value = EXACT.reduce(reduction, rows.value)
        if isinstance(rows, Stored) and reduction == "prod":
            return Bounded(value, absolute=sums.product_error(rows.value, rows.type, value))
        x = self.operand(rows)
        if reduction == "prod":
            inherited = (np.abs(x.value) + x.error()).prod(1) - np.abs(x.value).prod(1)
            return Bounded(value, absolute=inherited + sums.product_error(x.value, "f32", value))
        if reduction in ("all", "any"):
            x = self.compare(np.not_equal, x, self.constant(0))
        error = x.optional_error()
        if error is None:
            return Bounded(value)
        winner: Reduction = "max" if reduction in ("max", "any") else "min"
        ends = [np.abs(EXACT.reduce(winner, x.value + side * error) - value) for side in (-1, 1)]
        return Bounded(value, absolute=np.maximum(*ends), nonnegative=x.nonnegative)

    def power_sum(self, rows: Stored | Bounded, terms: Terms) -> Bounded:
        if isinstance(rows, Bounded):
            x = self.absolute(self.operand(rows))
            return self.total(self.power(x, terms.power), None)
        total = self.total(rows, terms)._replace(nonnegative=True)
        # The sum stands in for its terms here: the large ones, whose errors count, have about its logarithm.
        return total._replace(relative=self.pow_error(total, 1)) if terms.by_pow else total

    def total(self, rows: Stored | Bounded, terms: Terms | None, divisor: int | None = None) -> Bounded:
        if isinstance(rows, Stored):
            value, error = sums.sum_inputs(rows.value, rows.type, terms, self.accuracy, divisor)
            return Bounded(value, absolute=error)
        x = self.operand(rows)
        partial_sums = sums.partial_sums(x.value, np.asarray)
        error = x.error().sum(1) + sums.accumulation_error(partial_sums, self.accuracy)
        if divisor:
            error += partial_sums.nonzero * F32.tiny * divisor
        # A sum that overflows may be NaN and not just infinite, as under Welford's or Kahan's method.
        return Bounded(partial_sums.total, absolute=error, nonnegative=x.nonnegative and bool(np.isfinite(error).all()))

    def cumsum(self, x: Bounded, axis: int) -> Bounded:
        terms = np.cumsum(np.ones_like(x.value), axis)
        own_error = (terms - 1) * self.accuracy.partial_sums.unit * np.cumsum(np.abs(x.value), axis)
        error = np.cumsum(x.error(), axis) + own_error
        return Bounded(np.cumsum(x.value, axis), absolute=error, nonnegative=x.nonnegative)

    def window_sum(self, x: Bounded, window: Window) -> Bounded:
        value = functions.window_sum(x.value, window)
        taps = window.taps(value.shape)
        own_error = (taps - 1) * self.accuracy.partial_sums.unit
        if x.nonnegative and not isinstance(x.relative, np.ndarray):
            error = x.absolute_error()
            if error is not None:
                return Bounded(value, x.relative + own_error, functions.window_sum(error, window), nonnegative=True)
            span = (x.span[0], x.span[1] + math.log2(taps))
            return Bounded(value, x.relative + own_error, nonnegative=True, span=span)
        error = x._replace(relative=x.relative + own_error).error()
        return Bounded(value, absolute=functions.window_sum(error, window), nonnegative=x.nonnegative)

    def matmul(self, a: Bounded, b: Bounded) -> Bounded:
        terms = a.value.shape[-1]
        accumulator = self.accuracy.partial_sums
        magnitude = np.abs(a.value) @ np.abs(b.value)
        inherited = np.abs(a.value) @ b.error() + a.error() @ (np.abs(b.value) + b.error())
        own_error = (terms * accumulator.unit + 2 * self.accuracy.operand_error) * magnitude + terms * accumulator.tiny
        error = np.where(magnitude > accumulator.greatest, np.inf, inherited + own_error)
        return Bounded(a.value @ b.value, absolute=error, nonnegative=a.nonnegative and b.nonnegative)
