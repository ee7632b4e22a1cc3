"""An exact array, with how far a kernel's array may lie from it."""

import math
from typing import NamedTuple

import numpy as np

from nnbench.tensors.arrays import Array
from nnbench.tensors.types import FLOATS, TYPES

Span = tuple[float, float]
UNKNOWN_SPAN = (-math.inf, math.inf)
SPANS = {type: (math.log2(TYPES[type].tiny), math.log2(TYPES[type].greatest)) for type in FLOATS}


class Special:
    """The numbers that an overflow may lead to, as bits of a mask."""

    POSITIVE = 1
    NEGATIVE = 2
    NAN = 4
    ZERO = 8


SPECIAL_NUMBERS = {Special.POSITIVE: math.inf, Special.NEGATIVE: -math.inf, Special.NAN: math.nan, Special.ZERO: 0.0}


def flagged(places: Array, flag: int) -> Array:
    return np.where(places, np.uint8(flag), np.uint8(0))


def sum_flags(may_be_positive: Array, may_be_negative: Array) -> Array | None:
    """Return the flags of sums whose partial sums may overflow to each side. Two infinities may meet as NaN."""
    flags: Array = flagged(may_be_positive, Special.POSITIVE) | flagged(may_be_negative, Special.NEGATIVE)
    flags |= flagged(may_be_positive & may_be_negative, Special.NAN)
    return flags if has_any(flags) else None


class Stored(NamedTuple):
    """An input as it lies in memory, which has no error."""

    value: Array
    type: str


class Bounded(NamedTuple):
    """A kernel's number lies within relative * |value| + absolute of the value, or is 0 where it is flushable.

    The relative part is a count of roundings. It is mostly one number for the whole array, so that products and sums
    of positive terms cost no more than the reference itself. An infinite absolute part stands for a pole.
    """

    value: Array
    relative: Array | float = 0.0
    absolute: Array | None = None
    flushable: Array | None = None
    nonnegative: bool = False  # in a kernel too, whatever its errors
    # Its finite magnitudes other than 0 lie between these powers of two. Most results are thereby known to be in
    # range, without a look at their elements.
    span: Span = UNKNOWN_SPAN
    overflow: Array | None = None  # the `Special` numbers that a kernel may hold in its place
    # A kernel's number is no smaller than this. It keeps a nonnegative value from 0 where its error would not.
    floor: Array | None = None

    def error(self) -> Array:
        """Return the three parts as one absolute error. NaN and infinity have none, since they have to be met."""
        error = np.abs(self.value, out=np.empty_like(self.value))
        error *= self.relative
        if self.absolute is not None:
            error += self.absolute
        if self.flushable is not None:
            np.maximum(error, np.abs(self.value), out=error, where=self.flushable)
        if not greatest(error) < np.inf:
            error[np.isnan(error)] = np.inf
            error[~np.isfinite(self.value)] = 0
        return error

    def absolute_error(self) -> Array | None:
        """Return the error apart from the relative part."""
        if self.flushable is None:
            if self.absolute is None:
                return None
            if self.absolute.shape == self.value.shape and greatest(self.absolute) < np.inf:
                return self.absolute
        return self._replace(relative=0.0).error()

    def optional_error(self) -> Array | None:
        """Return the whole error, or None if there is none."""
        return self.error() if isinstance(self.relative, np.ndarray) or self.relative else self.absolute_error()

    def within_range(self, type: str) -> "Bounded":
        """Allow for a type's range: its subnormals may be flushed, and larger numbers than its greatest overflow."""
        lowest, highest = SPANS[type]
        may_underflow = self.span[0] < lowest
        may_overflow = self.span[1] > highest
        if not may_underflow and not may_overflow:
            return self
        magnitude = self.value if self.nonnegative else np.abs(self.value)
        result = self
        if self.floor is not None:
            result = result._replace(floor=np.where(self.floor > TYPES[type].tiny, self.floor, 0))
        if may_underflow:
            low = magnitude if self.absolute is None else magnitude - self.absolute
            if not least(low) >= TYPES[type].tiny:
                is_subnormal = (low < TYPES[type].tiny) & (magnitude != 0)
                if has_any(is_subnormal):
                    result = result._replace(flushable=either(self.flushable, is_subnormal))
        if may_overflow:
            flags = self.overflow_flags(magnitude, type)
            if flags is not None:
                result = result._replace(overflow=either(self.overflow, flags))
        return result

    def overflow_flags(self, magnitude: Array, type: str) -> Array | None:
        """Tell which finite values may overflow a type, and to which side, or return None if none may."""
        facts = TYPES[type]
        # The half leaves room for the relative part.
        safe = facts.greatest / 2
        room = safe if self.absolute is None else safe - greatest(self.absolute)
        if greatest(magnitude) <= room:
            return None
        is_finite = np.isfinite(magnitude)
        high = magnitude if self.absolute is None else magnitude + self.absolute
        if not has_any(is_finite & ~(high <= safe)):
            return None
        error = self.error()
        flags = flagged(is_finite & (self.value + error > facts.greatest), Special.POSITIVE)
        flags |= flagged(is_finite & (self.value - error < facts.least), Special.NEGATIVE)
        return flags if has_any(flags) else None


def span_of(values: Array) -> Span:
    """Measure the span of an f32 array."""
    magnitudes = np.abs(values)
    low = least(magnitudes)
    high = greatest(magnitudes)
    if not 0 < low <= high < math.inf:
        ordinary = magnitudes[(magnitudes > 0) & (magnitudes < np.inf)]
        if not ordinary.size:
            return (0, 0)
        low = least(ordinary)
        high = greatest(ordinary)
    return (math.log2(low), math.log2(high))


def least(values: Array) -> float:
    """Return the least element, or NaN if there is one. On a small array, argmin is three times as fast as min."""
    flat = values.ravel("K")
    return flat.item(flat.argmin()) if flat.size else np.inf


def greatest(values: Array) -> float:
    flat = values.ravel("K")
    return flat.item(flat.argmax()) if flat.size else 0


def has_any(values: Array) -> bool:
    """Tell whether any element is not 0. On a small array, this is three times as fast as `any`."""
    return bool(np.count_nonzero(values))


def either(a: Array | None, b: Array | None) -> Array | None:
    """Join two masks, of which None is the empty one."""
    if a is None or b is None:
        return b if a is None else a
    return a | b


def plus(a: Array | None, b: Array | None) -> Array | None:
    """Add two errors, of which None is 0."""
    if a is None or b is None:
        return b if a is None else a
    return a + b
