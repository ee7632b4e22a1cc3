"""The arithmetic that derives a bound, by taking each operation to err as far as the accuracy contract allows."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nnbench.numerics import functions, sums
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.arithmetic import Arithmetic, Reduction, Terms
from nnbench.numerics.bounded import (
    SPANS,
    UNKNOWN_SPAN,
    Bounded,
    Special,
    Stored,
    either,
    flagged,
    greatest,
    has_any,
    plus,
    span_of,
    sum_flags,
)
from nnbench.numerics.exact import EXACT
from nnbench.numerics.functions import APPROXIMATED, Activation, Window
from nnbench.numerics.overflow import as_terms, passed_on, passes_overflow, sum_passes_overflow
from nnbench.numerics.propagation import (
    by_cube,
    floor_of_exponential,
    moved,
    product,
    raised,
    through,
    with_running_sum,
)
from nnbench.numerics.rounding import is_beyond_f32, rounded
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import F32_UNIT, FLOATS, TYPES

F32 = TYPES["f32"]
F16 = TYPES["f16"]
LARGEST_LOGARITHM = 87.3  # of the magnitude of a normal f32, or of its reciprocal
NONNEGATIVE_ACTIVATIONS = ("sigmoid", "relu", "softplus", "hardsigmoid")


def subnormals_of(x: Stored) -> Array | None:
    """Tell where a tensor has subnormals, or None if it has none."""
    if x.type not in FLOATS:
        return None
    # NumPy is slow to compare short floats.
    magnitudes = np.abs(x.value.astype(np.float32) if x.value.itemsize < F32.size else x.value)
    is_subnormal: Array = (magnitudes < TYPES[x.type].flushable) & (magnitudes != 0)
    return is_subnormal if has_any(is_subnormal) else None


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
            return held.within_range("f32") if self.accuracy.intermediates == "f32" else self.narrowed(held)
        if held.type not in FLOATS:
            relative = F32_UNIT if held.type == "s32" else 0.0
            return Bounded(held.value.astype(np.float64), relative, span=(0, 8 * TYPES[held.type].size))
        single = held.value.astype(np.float32, copy=False)
        loaded = Bounded(single.astype(np.float64), span=span_of(single))
        return loaded.within_range(held.type) if TYPES[held.type].flushable else loaded

    def narrowed(self, x: Bounded) -> Bounded:
        """Allow for an intermediate result that is kept in the problem's type. A scalar is not flushed."""
        if x.value.ndim:
            return self.may_round(x, self.accuracy.intermediates, "", 1).within_range("f32")
        rounding = np.abs(rounded(x.value, self.accuracy.intermediates) / x.value - 1)
        return x._replace(relative=x.relative + float(np.nan_to_num(rounding, posinf=0))).within_range("f32")

    def values(self, held: Stored | Bounded) -> Array:
        return held.value

    def move(self, function: Callable[..., Array], *held: Stored | Bounded) -> Stored | Bounded:
        first = held[0]
        if isinstance(first, Stored) and all(isinstance(x, Stored) and x.type == first.type for x in held):
            return Stored(function(*(x.value for x in held)), first.type)
        parts = [x if isinstance(x, Bounded) else Bounded(x.value.astype(np.float64)) for x in held]
        value = function(*(x.value for x in parts))
        nonnegative = all(x.nonnegative for x in parts)
        errors = moved(function, parts, [x.optional_error() for x in parts], np.float64)
        overflow = moved(function, parts, [x.overflow for x in parts], np.uint8)
        floor = moved(function, parts, [x.floor for x in parts], np.float64)
        return Bounded(value, absolute=errors, nonnegative=nonnegative, overflow=overflow, floor=floor)

    @passes_overflow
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

    @passes_overflow
    def subtract(self, a: Bounded, b: Bounded) -> Bounded:
        return Bounded(a.value - b.value, F32_UNIT, plus(a.optional_error(), b.optional_error()))

    @passes_overflow
    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        return product(a, b, a.value * b.value, F32_UNIT)

    @passes_overflow
    def divide(self, a: Bounded, b: Bounded) -> Bounded:
        # A kernel may multiply by the reciprocal, which may be flushed.
        reciprocal = raised(b, -1, 1 / b.value, 0.0).within_range("f32")
        return product(a, reciprocal, a.value * reciprocal.value, self.accuracy.division_error)

    @passes_overflow
    def negative(self, x: Bounded) -> Bounded:
        return x._replace(value=-x.value, nonnegative=False)

    @passes_overflow
    def absolute(self, x: Bounded) -> Bounded:
        return x._replace(value=np.abs(x.value), nonnegative=True)

    @passes_overflow
    def sqrt(self, x: Bounded) -> Bounded:
        return raised(x, 0.5, np.sqrt(x.value), self.accuracy.root_error + self.accuracy.power_allowance)

    @passes_overflow
    def power(self, base: Bounded, exponent: float) -> Bounded:
        result = raised(base, exponent, functions.power(base.value, exponent), self.pow_error(base, exponent))
        return by_cube(result, base, exponent) if self.accuracy.pow_by_cube and abs(exponent) == 0.75 else result

    def pow_error(self, base: Bounded, exponent: float) -> Array:
        """Return the relative error of pow, which may be taken as exp(exponent * log(base))."""
        single = base.value.astype(np.float32)
        error: Array = np.abs(np.log(single if base.nonnegative else np.abs(single)))
        if not greatest(error) <= LARGEST_LOGARITHM:
            error = np.fmin(error, LARGEST_LOGARITHM)
        error *= abs(exponent) * self.accuracy.exponent_error
        error += self.accuracy.power_error + self.accuracy.power_allowance
        return error

    @passes_overflow
    def function(self, ufunc: np.ufunc, x: Bounded) -> Bounded:
        own_error = self.accuracy.function_error
        if ufunc in (np.sin, np.cos):
            # Their slope is at most 1, and the reduction of the argument costs a rounding of it.
            reduction_error = np.nan_to_num(np.abs(x.value), posinf=0) * self.accuracy.exponent_error
            return Bounded(ufunc(x.value), absolute=x.error() + reduction_error + own_error)
        error = x.optional_error()
        result = through(ufunc, x, ufunc(x.value), error)
        if ufunc in (np.exp, np.exp2):
            relative = own_error + self.accuracy.exponent_error * np.fmin(np.abs(x.value), LARGEST_LOGARITHM)
            relative += self.accuracy.power_allowance
            # An ulp of a subnormal result is that of the least normal number.
            absolute = plus(result.absolute, np.asarray(own_error * F32.tiny))
            return Bounded(
                result.value, relative, absolute, nonnegative=True, floor=floor_of_exponential(ufunc, x, error)
            )
        if ufunc in (np.log, np.log2, np.log10):
            # Near 1, the logarithm of a GPU has an absolute error.
            result = result._replace(absolute=plus(result.absolute, np.asarray(own_error)))
        return result._replace(relative=own_error)

    @passes_overflow
    def activate(self, x: Bounded, activation: Activation, clip: float) -> Bounded:
        def function(values: Array) -> Array:
            return functions.activate(values, activation, clip)

        name, alpha, beta = activation
        result = through(function, x, function(x.value), x.optional_error())
        own_error = self.accuracy.activation_error * np.maximum(np.abs(result.value), max(1, abs(alpha), abs(beta)))
        allowance = self.accuracy.activation_allowance if name in APPROXIMATED else 0
        own_error += allowance * max(1, abs(alpha))
        nonnegative = name in NONNEGATIVE_ACTIVATIONS and not allowance
        return result._replace(absolute=plus(result.absolute, own_error), nonnegative=nonnegative)

    @passes_overflow
    def maximum(self, a: Bounded, b: Bounded) -> Bounded:
        value = np.maximum(a.value, b.value)
        # The loser's error counts only as far as it reaches above the winner.
        excess = np.fmax(a.error() - (value - a.value), b.error() - (value - b.value))
        return Bounded(value, absolute=np.fmax(excess, 0), nonnegative=a.nonnegative or b.nonnegative)

    @passes_overflow
    def compare(self, ufunc: np.ufunc, a: Bounded, b: Bounded) -> Bounded:
        error = a.error() + b.error()
        is_close = (np.abs(a.value - b.value) <= error) & (error > 0)
        return Bounded(EXACT.compare(ufunc, a.value, b.value), absolute=is_close.astype(np.float64), nonnegative=True)

    @passes_overflow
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

    def may_use_power(self, x: Bounded, base: Bounded, exponent: float) -> Bounded:
        if min(exponent * base.span[0], exponent * base.span[1]) >= SPANS["f32"][0]:
            return x
        return x._replace(flushable=either(x.flushable, np.abs(base.value) ** exponent < F32.tiny))

    def scale(self, x: Stored | Bounded, factor: float, in_f64: bool = False) -> Bounded:
        if isinstance(x, Bounded):
            return self.multiply(self.operand(x), self.constant(factor))
        value = EXACT.scale(x.value, factor)
        result = Bounded(value, flushable=subnormals_of(x))
        if in_f64:
            return result
        if x.type == "f64":
            # The product is an f64, and may be rounded to f32, whose subnormals have fewer bits.
            rounding = F32_UNIT * np.maximum(np.abs(value), F32.tiny)
            return result._replace(absolute=np.where(is_beyond_f32(value), rounding, 0))
        if x.type == "s32":
            # The source may be rounded too, before it is scaled.
            is_inexact = is_beyond_f32(value) | is_beyond_f32(x.value)
        elif factor != 1:
            is_inexact = is_beyond_f32(value)
        else:
            return result
        if not has_any(is_inexact):
            return result
        return result._replace(relative=np.where(is_inexact, 2 * F32_UNIT if x.type == "s32" else F32_UNIT, 0))

    def reduce(self, reduction: Reduction, rows: Stored | Bounded) -> Bounded:
        if reduction == "sum":
            return self.total(rows, None)
        if reduction == "mean":
            length = rows.value.shape[1]
            total = self.total(rows, None, length)
            # One more rounding is that of the length.
            relative = self.accuracy.division_error + F32_UNIT
            error = total.error() / max(1, length)
            return Bounded(total.value / length, relative, error, None, total.nonnegative, overflow=total.overflow)
        value = EXACT.reduce(reduction, rows.value)
        if isinstance(rows, Stored) and reduction == "prod":
            return sums.bounded_product(rows.value, rows.type, value, self.accuracy)
        x = as_terms(self.operand(rows))
        result = self.product_of(x, value) if reduction == "prod" else self.extreme_of(x, reduction, value)
        return passed_on(result, partial(EXACT.reduce, reduction), x)

    def product_of(self, rows: Bounded, value: Array) -> Bounded:
        inherited = (np.abs(rows.value) + rows.error()).prod(1) - np.abs(rows.value).prod(1)
        result = sums.bounded_product(rows.value, "f32", value, self.accuracy)
        return result._replace(absolute=plus(result.absolute, inherited))

    def extreme_of(self, rows: Bounded, reduction: Reduction, value: Array) -> Bounded:
        if reduction in ("all", "any"):
            rows = self.compare(np.not_equal, rows, self.constant(0))
        error = rows.optional_error()
        if error is None:
            return Bounded(value)
        winner: Reduction = "max" if reduction in ("max", "any") else "min"
        ends = [np.abs(EXACT.reduce(winner, rows.value + side * error) - value) for side in (-1, 1)]
        return Bounded(value, absolute=np.maximum(*ends), nonnegative=rows.nonnegative)

    def power_sum(self, rows: Stored | Bounded, terms: Terms) -> Bounded:
        if isinstance(rows, Bounded):
            x = self.absolute(self.operand(rows))
            return self.total(self.power(x, terms.power), None)
        total = self.total(rows, terms)._replace(nonnegative=True)
        # The sum stands in for its terms here: the large ones, whose errors count, have about its logarithm.
        return total._replace(relative=self.pow_error(total, 1)) if terms.by_pow else total

    def total(self, rows: Stored | Bounded, terms: Terms | None, divisor: int | None = None) -> Bounded:
        if isinstance(rows, Stored):
            return sums.sum_inputs(rows.value, rows.type, terms, self.accuracy, divisor)
        x = as_terms(self.operand(rows))
        partial_sums = sums.partial_sums(x.value, np.asarray)
        error = x.error().sum(1) + sums.accumulation_error(partial_sums, self.accuracy)
        if divisor or self.accuracy.sums_in_f16:
            error += partial_sums.nonzero * self.accuracy.partial_sums.tiny * (divisor or 1)
        overflow = sums.sum_overflow(x.value, np.asarray, partial_sums, sums.overflow_limit(self.accuracy))
        floor = None
        if x.nonnegative and x.floor is not None:
            # The sum is no smaller than any term that is not flushed.
            floor = x.floor.max(1, initial=0, where=x.floor > self.accuracy.partial_sums.tiny)
        result = Bounded(partial_sums.total, absolute=error, nonnegative=x.nonnegative, overflow=overflow, floor=floor)
        result = passed_on(result, partial(EXACT.reduce, "sum"), x)
        if result.overflow is None or divisor is None:
            return result
        # Welford's method for a mean or a variance turns an overflow into NaN.
        may_be_infinite = (result.overflow & (Special.POSITIVE | Special.NEGATIVE)) != 0
        return result._replace(overflow=result.overflow | flagged(may_be_infinite, Special.NAN))

    @sum_passes_overflow
    def cumsum(self, x: Bounded, axis: int) -> Bounded:
        terms = np.cumsum(np.ones_like(x.value), axis)
        own_error = (terms - 1) * self.accuracy.partial_sums.unit * np.cumsum(np.abs(x.value), axis)
        error = np.cumsum(x.error(), axis) + own_error
        overflow = self.partial_overflow(x, lambda terms: np.cumsum(terms, axis))
        return Bounded(np.cumsum(x.value, axis), absolute=error, nonnegative=x.nonnegative, overflow=overflow)

    def partial_overflow(self, x: Bounded, add_up: Callable[[Array], Array]) -> Array | None:
        """A partial sum of terms of both signs may overflow, even if the whole sum is in range."""
        limit = sums.overflow_limit(self.accuracy)
        if has_any(np.abs(x.value) > limit / max(1, x.value.size)):
            return sum_flags(add_up(np.maximum(x.value, 0)) > limit, add_up(np.minimum(x.value, 0)) < -limit)
        return None

    @sum_passes_overflow
    def window_sum(self, x: Bounded, window: Window) -> Bounded:
        result = self.sum_of_taps(x, window)
        if self.accuracy.running_sum and window.axes:
            result = with_running_sum(result, x, window, self.accuracy)
        if self.accuracy.accumulator == "f32":
            return result
        # The first term is rounded too, and each may be flushed.
        accumulator = self.accuracy.partial_sums
        error = accumulator.unit * functions.window_sum(np.abs(x.value), window)
        error += window.taps(error.shape) * accumulator.tiny
        result = result._replace(absolute=plus(result.absolute, error), span=UNKNOWN_SPAN)
        return result.within_range(self.accuracy.range_of_sums)

    def sum_of_taps(self, x: Bounded, window: Window) -> Bounded:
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
        overflow = self.partial_overflow(x, lambda terms: functions.window_sum(terms, window))
        return Bounded(
            value, absolute=functions.window_sum(error, window), nonnegative=x.nonnegative, overflow=overflow
        )

    @sum_passes_overflow
    def matmul(self, a: Bounded, b: Bounded) -> Bounded:
        terms = a.value.shape[-1]
        accumulator = self.accuracy.partial_sums
        magnitude = np.abs(a.value) @ np.abs(b.value)
        inherited = np.abs(a.value) @ b.error() + a.error() @ (np.abs(b.value) + b.error())
        own_error = (terms * accumulator.unit + 2 * self.accuracy.operand_error) * magnitude + terms * accumulator.tiny
        may_overflow = magnitude > sums.overflow_limit(self.accuracy)
        if self.accuracy.operands_in_f16:
            own_error += F16.tiny * (
                np.abs(a.value) @ np.ones(b.value.shape) + np.ones(a.value.shape) @ np.abs(b.value)
            )
            may_overflow |= (np.abs(a.value) > F16.greatest) @ np.ones(b.value.shape, bool)
            may_overflow |= np.ones(a.value.shape, bool) @ (np.abs(b.value) > F16.greatest)
        nonnegative = a.nonnegative and b.nonnegative
        overflow = sum_flags(may_overflow, may_overflow & (not nonnegative))
        return Bounded(a.value @ b.value, absolute=inherited + own_error, nonnegative=nonnegative, overflow=overflow)
