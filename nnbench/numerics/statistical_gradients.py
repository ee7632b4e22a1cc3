"""The statistical arithmetic's rules for a backward pass. docs/training.md has them as formulas."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np

from nnbench.numerics import slopes
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.bounded import has_any
from nnbench.numerics.functions import Activation
from nnbench.numerics.overflowing import Overflowing, in_whole_rows
from nnbench.numerics.products import FLUSHED_TERM, NEARLY_ZERO, ROUNDING_VARIANCE, SIGMAS
from nnbench.numerics.statistical import APPROXIMATION_WEIGHT, Noisy, Statistical
from nnbench.numerics.tape import GIVEN
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import TYPES

SATURATING = ("sigmoid", "tanh")  # at 1, which every type holds
LEAST_KINK_WEIGHT = 2  # of a slope's jump, at the end of its argument's bound
SHARED_ERRORS = 4  # the gates of a cell share the error of its gradient, which adds up unless many cells mix
STEPS_ALIKE = 16  # the length of the stretches in which the likeness of neighbouring steps is measured
LEAST_LIKENESS = 2


def likeness(x: Array) -> Array:
    """Tell for each channel of [steps, rows, channels] about how many neighbouring steps are alike."""
    steps = len(x)
    stretches = np.add.reduceat(x, np.arange(0, steps, STEPS_ALIKE))
    ratio = np.einsum("tnc,tnc->c", stretches, stretches) / (np.einsum("tnc,tnc->c", x, x) + NEARLY_ZERO)
    # Where a whole stretch is alike, so may the whole sequence be.
    beyond = 1 / np.maximum(1 - ratio / STEPS_ALIKE, 1 / steps)
    result: Array = np.minimum(np.maximum(ratio * beyond, LEAST_LIKENESS), steps)
    return result


def as_matrix(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def row_mean(x: Array) -> Array:
    result: Array = x.mean(-1, keepdims=True)
    return result


class StatisticalGradients(Statistical):
    """A kernel may round every result of both passes, and all that it saves between them, to one type."""

    def __init__(self, accuracy: Accuracy, types: Sequence[str]) -> None:
        """`types` are that type, and the one in which a weight's gradient may be kept from step to step."""
        super().__init__(accuracy, types)
        self.has_wide_state = False
        self.running_sum_rounding = ROUNDING_VARIANCE * TYPES[types[-1]].unit ** 2

    # The gradients past a row's length are exact zeros, and must gather no error.

    def rounded(self, value: Array, inherited: Array | float, least: Array | None = None) -> Noisy:
        if least is not None:
            return super().rounded(value, inherited, least)
        squared_bound = np.square(value)
        squared_bound *= self.rounding
        squared_bound += inherited
        np.add(squared_bound, self.flushing, out=squared_bound, where=squared_bound != 0)
        return Noisy(value, squared_bound)

    def add(self, a: Noisy, b: Noisy) -> Noisy:
        result = super().add(a, b)
        for zero, other in (a, b), (b, a):
            if np.count_nonzero(zero.value) < zero.value.size:
                is_zero = (zero.value == 0) & (zero.squared_bound == 0)
                np.copyto(result.full_squared_bound(), other.squared_bound, where=is_zero)
        return result

    def subtract(self, a: Noisy, b: Noisy) -> Noisy:
        """A kernel may take g (a - b) as g a - g b, and round that second product."""
        return super().subtract(a, b._replace(squared_bound=b.squared_bound + self.rounding * np.square(b.value)))

    def negative(self, x: Noisy) -> Noisy:
        return x._replace(value=-x.value)

    def may_round(self, x: Noisy, type: str, name: str, times: float) -> Noisy:
        """Every result has had its rounding, but a given gradient is an input."""
        return self.rounded(x.value, x.squared_bound) if name == GIVEN else x

    def add_to_old(self, new: Noisy, old: Noisy, steps: int) -> Noisy:
        """The sum keeps the gradients' type, since that is what a wider one is for."""
        value = old.value + new.value
        squares = (steps + 1) * np.square(old.value) + np.square(value)
        squared_bound = new.squared_bound + self.running_sum_rounding * squares + 2 * self.flushing
        return self.marked(Noisy(value, squared_bound), new.overflow)

    def activate(self, x: Noisy, activation: Activation, clip: float) -> Noisy:
        """A result near 1 is rounded by no more than its distance from 1. So a saturated gate's slope stays near 0."""
        result = super().activate(x, activation, clip)
        if activation[0] in SATURATING and result.overflow is None:
            # The distance grows at most like exp(2 x).
            distance = (1 - np.abs(result.value) + self.accuracy.activation_error) * np.exp(
                2 * np.sqrt(x.squared_bound)
            )
            most = np.square(SIGMAS * distance) + self.after_activation
            np.fmin(result.squared_bound, most, out=result.full_squared_bound())
        return result

    def slope(self, x: Noisy, y: Noisy, activation: Activation, clip: float) -> Noisy:
        value = slopes.slope(x.value, y.value, activation, clip)
        reach = np.sqrt(y.squared_bound)
        low, high = (slopes.slope(x.value, y.value + side, activation, clip) for side in (-reach, reach))
        inherited = np.square(np.maximum(np.abs(high - value), np.abs(low - value)))
        for place, jump in slopes.kinks(activation, clip):
            # A kernel may also tell the side of a kink from its rounded result.
            width = np.sqrt(x.squared_bound + self.rounding * (1 / jump) ** 2 * np.square(y.value) * (not clip))
            nearness = 1 - np.abs(x.value - place) / (width + NEARLY_ZERO)
            weight = np.where(nearness >= 0, np.maximum(SIGMAS * nearness, LEAST_KINK_WEIGHT), 0)
            inherited += np.square(weight * jump)
        return self.marked(self.rounded(value, inherited), y.overflow)

    def norm_gradient(self, x: Noisy, y: Noisy, gradient: Noisy, eps: float) -> Noisy:
        value = slopes.norm_gradient(x.value, y.value, gradient.value, eps)
        width = value.shape[-1]
        square = np.square(y.value) + y.squared_bound
        own = gradient.squared_bound + self.rounding * np.square(gradient.value)
        along_y = np.square(row_mean(gradient.value * y.value))
        through_means = row_mean(own) + square * row_mean(square * own + np.square(gradient.value) * y.squared_bound)
        numerator = own + along_y * (y.squared_bound + self.rounding * square) + through_means / width
        variance = x.value.var(-1, keepdims=True)
        # The sums may be taken of x itself, and the mean be subtracted afterwards.
        cancellation = 1 + np.square(row_mean(x.value)) / (variance + eps)
        roundings = self.norm_roundings(width)
        numerator += roundings * np.square(cancellation) * (1 + square) * row_mean(np.square(gradient.value))
        # A kernel's standard deviation may be as small as this.
        shift = np.sqrt(row_mean(x.squared_bound * square) / width)
        least_spread = np.square(np.maximum(np.sqrt(variance) - shift, 0)) + eps
        scale_error = np.sqrt((variance + eps) / least_spread) - 1
        scale_error += APPROXIMATION_WEIGHT * self.accuracy.power_allowance
        inherited = numerator / least_spread + np.square(value) * (np.square(scale_error) + self.rounding)
        causes = (in_whole_rows(part.overflow) for part in (y, gradient))
        return self.marked(self.rounded(value, inherited), *causes)

    def linear_transposed(self, weights: Noisy) -> Callable[[Noisy], Noisy]:
        # The errors of gradients differ too much from gate to gate for the squares of W to be approximated.
        unabridged = copy.copy(self)
        unabridged.small_matrix = math.inf
        outputs = len(weights.value)
        product = unabridged.linear(Noisy(weights.value.T), None, 2 * outputs)
        sharing = 1 + SHARED_ERRORS**2 / outputs

        def multiply(gradient: Noisy) -> Noisy:
            result = product(gradient._replace(squared_bound=sharing * gradient.squared_bound))
            is_zero = ~(gradient.value.any(1) | gradient.full_squared_bound().any(1))
            result.full_squared_bound()[is_zero] = 0
            return result

        return multiply

    def sum_over_steps(self, gradients: Noisy, inputs: Noisy | None) -> Noisy:
        steps, rows, _ = gradients.value.shape
        x = Noisy(np.ones((steps, rows, 1))) if inputs is None else inputs
        value = as_matrix(gradients.value).T @ as_matrix(x.value)
        # The partial sums are rounded: in the accumulator after each term, and in the gradient's type after each step.
        per_sum = ROUNDING_VARIANCE * self.accuracy.partial_sums.unit**2 * steps * rows
        per_sum += self.running_sum_rounding * steps
        per_term = per_sum / 2 + self.rounding + 2 * ROUNDING_VARIANCE * self.accuracy.operand_error**2
        squares = np.square(gradients.value)
        errors = gradients.squared_bound + per_term * squares
        inherited = as_matrix(errors).T @ as_matrix(np.square(x.value) + x.squared_bound)
        if has_any(np.asarray(x.squared_bound)):
            inherited += as_matrix(squares).T @ as_matrix(x.full_squared_bound())
        inherited *= np.minimum.outer(likeness(gradients.value), likeness(x.value))
        inherited += per_sum * np.square(value) + steps * (self.flushing + rows * FLUSHED_TERM)
        causes = [None if gradients.overflow is None else np.c_[as_matrix(gradients.overflow).any(0)]]
        causes.append(None if x.overflow is None else np.asarray(as_matrix(x.overflow).any(0)))
        result = self.marked(self.rounded(value, inherited), *causes)
        return self.index(result, np.s_[:, 0]) if inputs is None else result


class OverflowingGradients(StatisticalGradients, Overflowing):
    """The same, where a number may leave its type's range."""
