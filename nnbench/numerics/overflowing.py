"""The statistical arithmetic for a network whose numbers may leave their type's range.

What depends on an overflow may be infinite or NaN, or else has to be within its bound. A function that saturates
makes an ordinary number of an infinity again, so its bound grows to hold that number.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnbench.numerics import functions
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.bounded import greatest, has_any
from nnbench.numerics.functions import Activation
from nnbench.numerics.products import F16
from nnbench.numerics.statistical import JUMP_WEIGHT, Noisy, Statistical
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import TYPES

FAR = 1e300  # stands for infinity, at which softsign has no value
LARGEST_LIMIT = TYPES["f32"].greatest  # a function that is larger at FAR does not saturate


def in_whole_rows(places: Array | None) -> Array | None:
    return None if places is None else np.asarray(places.any(-1, keepdims=True))


def with_limits(x: Noisy, result: Noisy, function: Callable[[Array], Array]) -> Noisy:
    """Widen the bound of a function's result up to its finite limits, wherever its argument x may be infinite."""
    if x.overflow is None:
        return result
    reach = np.zeros(result.value.shape)
    for limit in function(np.array([-FAR, FAR])):
        if abs(limit) <= LARGEST_LIMIT:
            reach = np.maximum(reach, np.abs(limit - result.value))
    jump = np.where(x.overflow, JUMP_WEIGHT * reach, 0)
    return result._replace(squared_bound=result.squared_bound + np.square(jump))


class Overflowing(Statistical):
    """Each operation is that of `Statistical`, and also keeps `Noisy.overflow`."""

    def __init__(self, accuracy: Accuracy, types: Sequence[str]) -> None:
        super().__init__(accuracy, types)
        # The half leaves room for the steps within an operation.
        self.safe_magnitude = min(TYPES[type].greatest for type in types) / 2

    def marked(self, result: Noisy, *inherited: Array | None) -> Noisy:
        """Mark where a result may overflow, and where its operands may have."""
        overflow = np.abs(result.value) + np.sqrt(result.squared_bound) > self.safe_magnitude
        for places in inherited:
            if places is not None:
                overflow |= places
        return result._replace(overflow=overflow) if has_any(overflow) else result

    def move(self, function: Callable[..., Array], *held: Array | Noisy) -> Array | Noisy:
        result = super().move(function, *held)
        if not any(isinstance(x, Noisy) and x.overflow is not None for x in held):
            return result
        parts = [self.operand(x) for x in held]
        masks = [np.zeros(x.value.shape, bool) if x.overflow is None else x.overflow for x in parts]
        return self.operand(result)._replace(overflow=function(*masks))

    def index(self, held: Array | Noisy, index: Any) -> Any:
        return self.move(lambda x: x[index], held)

    def add(self, a: Noisy, b: Noisy) -> Noisy:
        return self.marked(super().add(a, b), a.overflow, b.overflow)

    def subtract(self, a: Noisy, b: Noisy) -> Noisy:
        return self.marked(super().subtract(a, b), a.overflow, b.overflow)

    def multiply(self, a: Noisy, b: Noisy) -> Noisy:
        return self.marked(super().multiply(a, b), a.overflow, b.overflow)

    def clamp(self, x: Noisy, limit: float) -> Noisy:
        result = with_limits(x, super().clamp(x, limit), lambda ends: functions.clamp(ends, limit))
        return self.marked(result, x.overflow)

    def activate(self, x: Noisy, activation: Activation, clip: float) -> Noisy:
        result = super().activate(x, activation, clip)
        result = with_limits(x, result, lambda ends: functions.activate(ends, activation, clip))
        return self.marked(result, x.overflow)

    def normalise(self, x: Noisy, eps: float) -> Noisy:
        return self.marked(super().normalise(x, eps), in_whole_rows(x.overflow))

    def linear(self, weights: Noisy, bias: Noisy | None, terms: int) -> Callable[[Noisy], Noisy]:
        product = super().linear(weights, bias, terms)
        magnitudes = np.abs(weights.value)
        largest_gain = greatest(magnitudes.sum(1))
        greatest_sum = self.accuracy.partial_sums.greatest

        def multiply(x: Noisy) -> Noisy:
            sizes = np.abs(x.value)
            causes = [in_whole_rows(x.overflow)]
            if not greatest(sizes) * largest_gain <= greatest_sum:
                # A partial sum may overflow, even if the whole sum is in range.
                causes.append(sizes @ magnitudes.T > greatest_sum)
            if self.accuracy.operands_in_f16:
                causes += [in_whole_rows(sizes > F16.greatest), np.asarray((magnitudes > F16.greatest).any(1))]
            return self.marked(product(x), *causes)

        return multiply
