"""An exact array, with how far a kernel's array may lie from it."""

from typing import NamedTuple

import numpy as np

from nnbench.tensors.arrays import Array
from nnbench.tensors.types import ElementType


class Stored(NamedTuple):
    """An input as it lies in memory, which has no error."""

    value: Array
    type: str


class Bounded(NamedTuple):
    """A kernel's number lies within relative * |value| + absolute of the value, or is 0 where it is flushable.

    The relative part is a count of roundings. It is mostly one number for the whole array, so that products and sums
    of positive terms cost no more than the reference itself. An infinite absolute part stands for an overflow.
    """

    value: Array
    relative: Array | float = 0.0
    absolute: Array | None = None
    flushable: Array | None = None
    nonnegative: bool = False  # in a kernel too, whatever its errors
    in_range: bool = False  # whether the parts allow for the range of f32 already

    def error(self) -> Array:
        """Return the three parts as one absolute error. NaN and infinity have none, since they have to be met."""
        magnitude = np.abs(self.value)
        error = np.asarray(magnitude * self.relative)
        if self.absolute is not None:
            error += self.absolute
        if self.flushable is not None:
            error = np.where(self.flushable, np.maximum(error, magnitude), error)
        if not greatest(error) < np.inf:
            error = np.where(np.isfinite(magnitude), np.where(np.isnan(error), np.inf, error), 0)
        return error

    def absolute_error(self) -> Array | None:
        """Return the error apart from the relative part."""
        if self.flushable is None and self.absolute is None:
            return None
        return self._replace(relative=0.0).error()

    def optional_error(self) -> Array | None:
        """Return the whole error, or None if there is none."""
        return self.error() if isinstance(self.relative, np.ndarray) or self.relative else self.absolute_error()

    def within_range(self, type: ElementType) -> "Bounded":
        """Allow for a type's range: its subnormals may be flushed, and larger numbers than its greatest overflow."""
        magnitude = self.value if self.nonnegative else np.abs(self.value)
        result = self.with_flushing(magnitude, type)
        high = magnitude if self.absolute is None else magnitude + self.absolute
        if greatest(high) <= type.greatest:
            return result
        overflows = (high > type.greatest) & np.isfinite(magnitude)
        if not overflows.any():
            return result
        return result._replace(absolute=np.where(overflows, np.inf, 0 if self.absolute is None else self.absolute))

    def with_flushing(self, magnitude: Array, type: ElementType) -> "Bounded":
        low = magnitude if self.absolute is None else magnitude - self.absolute
        if least(low) >= type.tiny:
            return self
        is_subnormal = (low < type.tiny) & (magnitude != 0)
        return self._replace(flushable=either(self.flushable, is_subnormal)) if is_subnormal.any() else self


def least(values: Array) -> float:
    """Return the least element, or NaN if there is one. On a small array, argmin is three times as fast as min."""
    return values.item(values.argmin()) if values.size else np.inf


def greatest(values: Array) -> float:
    return values.item(values.argmax()) if values.size else 0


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
