"""How the worst-case errors of operands pass into a result."""

import math
from collections.abc import Callable

import numpy as np

from nnbench.numerics import functions
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.bounded import UNKNOWN_SPAN, Bounded, Special, either, flagged, greatest, plus
from nnbench.numerics.functions import Window
from nnbench.numerics.sums import F32, OVERFLOW_SHARE, overflow_limit
from nnbench.tensors.arrays import Array

TERM_ROUNDINGS = 4  # by which the term that leaves a running sum may differ from the one that entered it
SMALL_EXPONENT_ERROR = 0.25  # below this, an exponential's error is far less than its value


def through(function: Callable[[Array], Array], x: Bounded, value: Array, error: Array | None) -> Bounded:
    """Pass an error of `x` through a monotonic function, whose result at x's own value is `value`."""
    if error is None:
        return Bounded(value)
    low = x.value - error
    if x.nonnegative:
        low = np.maximum(low, 0 if x.floor is None else x.floor)
    low_end = function(low)
    high_end = function(x.value + error)
    spread = np.maximum(np.abs(high_end - value), np.abs(value - low_end))
    if greatest(spread) < np.inf:
        return Bounded(value, absolute=spread)
    # Where the interval holds a pole or leaves the function's domain, a kernel may get anything.
    is_uncertain = (error > 0) & np.isfinite(x.value) & ~(np.isinf(value) & (low_end == high_end))
    is_open = is_uncertain & ~np.isfinite(spread)
    spread = np.where(is_open, np.inf, np.where(is_uncertain, spread, 0))
    return Bounded(np.where(is_open & ~np.isfinite(value), 0, value), absolute=spread)


def floor_of_exponential(ufunc: np.ufunc, x: Bounded, error: Array | None) -> Array | None:
    """An exponential errs by a factor, so it stays above 0 even where its error upward exceeds its value."""
    if error is None or greatest(error) < SMALL_EXPONENT_ERROR:
        return None
    # The half covers its own error and its roundings.
    floor: Array = ufunc(x.value - error) / 2
    return floor


def raised(base: Bounded, exponent: float, value: Array, own_error: Array | float) -> Bounded:
    """Bound base ** exponent, whose exact result is `value`, where taking the power errs by `own_error`."""
    relative = base.relative if abs(exponent) == 1 else abs(exponent) * base.relative
    if isinstance(own_error, np.ndarray) or own_error:
        relative = relative + own_error
    if base.absolute is None and (base.flushable is None or exponent > 0):
        low, high = sorted([exponent * base.span[0], exponent * base.span[1]]) if exponent else (0, 0)
        return Bounded(value, relative, None, base.flushable, base.nonnegative, (low, high))
    error = base.absolute_error()
    assert error is not None
    if exponent == 1:
        result = Bounded(value, absolute=error)
    elif exponent % 1 == 0 and not base.nonnegative:
        # A whole power is monotonic in the magnitude.
        magnitude = Bounded(np.abs(base.value), nonnegative=True)
        result = through(lambda x: x**exponent, magnitude, np.abs(value), error)
        result = result._replace(value=np.copysign(result.value, value))
    else:
        result = through(lambda x: functions.power(x, exponent), base, value, error)
    return Bounded(result.value, relative, result.absolute, None, base.nonnegative)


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
    nonnegative = a is b or (a.nonnegative and b.nonnegative)
    return Bounded(value, relative, absolute, either(a.flushable, b.flushable), nonnegative, span)


def moved(
    function: Callable[..., Array], parts: list[Bounded], arrays: list[Array | None], dtype: type
) -> Array | None:
    """Move one array of each part along with the values. None stands for zeros."""
    if all(array is None for array in arrays):
        return None
    pairs = zip(parts, arrays, strict=True)
    return function(*(np.zeros(x.value.shape, dtype) if array is None else array for x, array in pairs))


def by_cube(result: Bounded, base: Bounded, exponent: float) -> Bounded:
    """Widen base ** 0.75, or its reciprocal, for a kernel that takes two square roots of the base's cube."""
    error = base.error()
    overflows = (base.value + error) ** 3 > F32.greatest * OVERFLOW_SHARE
    if overflows.any():
        result = result._replace(overflow=flagged(overflows, Special.POSITIVE if exponent > 0 else Special.ZERO))
    # A subnormal cube has lost any number of its bits.
    underflows = ((base.value - error) ** 3 < F32.tiny) & (base.value > 0)
    if underflows.any():
        lost = np.where(underflows, F32.tiny**0.25 if exponent > 0 else np.inf, 0)
        result = result._replace(absolute=plus(result.absolute, lost), span=UNKNOWN_SPAN)
    return result


def with_running_sum(result: Bounded, x: Bounded, window: Window, accuracy: Accuracy) -> Bounded:
    """Widen the window sums of x for a kernel that adds the term which enters, and subtracts the one which leaves.

    Each step rounds twice, and its errors stay for the rest of the line, in whichever direction that runs. A term is
    part of as many partial sums as the window has taps. It is the kernel's term that is rounded, error and all.
    """
    is_finite = np.isfinite(x.value)
    line = np.where(is_finite, np.abs(x.value) + x.error(), 0).sum(window.axes, keepdims=True)
    steps = math.prod(x.value.shape[axis] for axis in window.axes)
    taps = window.taps(x.value.shape)
    drift = accuracy.partial_sums.unit * ((2 * taps + TERM_ROUNDINGS) * line + 2 * (steps + taps) * window.offset)
    # To subtract an infinity leaves NaN.
    flags = flagged(np.asarray(~is_finite.all(window.axes, keepdims=True)), Special.NAN)
    flags |= flagged(line > overflow_limit(accuracy), Special.NAN | Special.POSITIVE)
    return result._replace(
        absolute=plus(result.absolute, np.broadcast_to(drift, x.value.shape)),
        nonnegative=False,
        span=UNKNOWN_SPAN,
        overflow=either(result.overflow, np.broadcast_to(flags, x.value.shape) if flags.any() else None),
    )
