"""The arithmetic that derives a bound for a recurrent network.

A worst-case bound explodes along a sequence, so rounding errors are taken as independent, and add like variances.
So each number carries the square of its bound. Errors that repeat from step to step are added in full.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnbench.numerics import functions
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.arithmetic import Arithmetic, Recurrence, StateRule
from nnbench.numerics.bounded import greatest, has_any
from nnbench.numerics.functions import APPROXIMATED, Activation
from nnbench.numerics.products import FLUSHED_TERM, ROUNDING_VARIANCE, SIGMAS, SMALL_MATRIX, Weights
from nnbench.numerics.slopes import SLOPES
from nnbench.tensors.arrays import Array
from nnbench.tensors.slabs import SLAB, in_slabs
from nnbench.tensors.types import F32_UNIT, TYPES

SMOOTH = ("sigmoid", "tanh")  # their slopes follow from their results
SMALL_BOUND = 0.2  # within a bound r that is smaller than this, neither slope grows by more than 1 + 2r
# An approximation's error is no noise: it may be at its greatest everywhere. So it counts this many times in a bound.
APPROXIMATION_WEIGHT = 4
JUMP_WEIGHT = SIGMAS / 2  # likewise for a jump, which comes whole and must not be averaged away
NORM_ROUNDINGS = 8  # of a normalisation, beside those of its sums
# The correlation between the error of a state and that which the gates add to it in the next step.
PEEPHOLE_FEEDBACK = 0.5
STACKED_FEEDBACK_F32 = 0.3  # more than in 16 bits, since the bias of the activations then outweighs the roundings
STACKED_FEEDBACK = 0.1
# An input is steady if, in some row, a sample of what it adds to the gates moves by at most this share.
STEADY_CHANGE = 0.1
STEADY_SAMPLE = 16


class Noisy(NamedTuple):
    value: Array
    squared_bound: Array | float = 0.0
    overflow: Array | None = None  # where a kernel may hold an infinity or NaN; only `Overflowing` keeps this

    @property
    def is_exact(self) -> bool:
        return isinstance(self.squared_bound, float)

    def full_squared_bound(self) -> Array:
        return self.squared_bound if isinstance(self.squared_bound, np.ndarray) else np.zeros(self.value.shape)

    def bound(self) -> Array:
        """An error that float64 cannot hold is no longer bounded."""
        bound: Array = np.fmin(np.sqrt(self.full_squared_bound()), np.inf)
        return bound


class Statistical(Arithmetic[Noisy]):
    """A kernel accumulates in f32, and may round every finished result to the narrowest of the problem's types.

    Only a state that is f32 in a 16-bit problem has to keep its precision.
    """

    slab: int | None = SLAB
    small_matrix: float = SMALL_MATRIX

    def __init__(self, accuracy: Accuracy, types: Sequence[str]) -> None:
        """`types` starts with that of the values which pass between layers, and ends with that of the state."""
        self.accuracy = accuracy
        self.unit = max(TYPES[type].unit for type in types)
        self.tiny = max(TYPES[type].tiny for type in types)
        self.approximation = APPROXIMATION_WEIGHT * accuracy.activation_allowance
        # Every result meets these, and NumPy takes as long to convert a float as to add a small array.
        self.rounding = np.array(ROUNDING_VARIANCE * self.unit**2)
        self.flushing = np.array(2 * self.tiny**2)
        self.after_activation = np.array(self.flushing + (accuracy.activation_error + self.approximation) ** 2)
        self.has_wide_state = types[-1] == accuracy.intermediates == "f32" and types[0] != "f32"
        self.stacked_feedback = STACKED_FEEDBACK_F32 if types[0] == "f32" else STACKED_FEEDBACK

    def load(self, values: Array, type: str) -> Array:
        return values

    def constant(self, values: Array | float) -> Array:
        return np.asarray(values, np.float64)

    def operand(self, held: Array | Noisy) -> Noisy:
        return held if isinstance(held, Noisy) else Noisy(held.astype(np.float64, copy=False))

    def values(self, held: Array | Noisy) -> Array:
        return held.value if isinstance(held, Noisy) else held

    def move(self, function: Callable[..., Array], *held: Array | Noisy) -> Array | Noisy:
        if len(held) == 1 and not isinstance(held[0], Noisy):
            return function(held[0])
        parts = [self.operand(x) for x in held]
        return Noisy(function(*[x.value for x in parts]), function(*[x.full_squared_bound() for x in parts]))

    def index(self, held: Array | Noisy, index: Any) -> Any:
        return Noisy(held.value[index], held.full_squared_bound()[index]) if isinstance(held, Noisy) else held[index]

    def rounded(self, value: Array, inherited: Array | float, least: Array | None = None) -> Noisy:
        """Add the rounding of a result to the squared bound that it inherits. The least is by default a flush's."""
        squared_bound = np.square(value)
        squared_bound *= self.rounding
        squared_bound += self.flushing if least is None else least
        squared_bound += inherited
        return Noisy(value, squared_bound)

    def rounded_gate(self, value: Array, inherited: Array | float) -> Noisy:
        """Every type holds 1. A gate that is wide open therefore shows whether a wide state has lost bits."""
        result = self.rounded(value, inherited)
        if self.has_wide_state:
            in_f32 = Noisy(value, inherited + ROUNDING_VARIANCE * F32_UNIT**2)
            np.copyto(result.full_squared_bound(), in_f32.squared_bound, where=self.is_surely_one(in_f32))
        return result

    def marked(self, result: Noisy, *inherited: Array | None) -> Noisy:
        """Mark where a result may overflow. Here none does."""
        return result

    def is_surely_one(self, x: Noisy) -> Array:
        """Tell where a number is so near to 1 that rounding can only bring it nearer."""
        result: Array = (np.abs(x.value - 1) < F32_UNIT) & (x.squared_bound < (self.unit / 4) ** 2)
        return result

    def may_round(self, x: Noisy, type: str, name: str, times: float) -> Noisy:
        # Every result has had its rounding.
        return x

    def add(self, a: Noisy, b: Noisy) -> Noisy:
        return self.rounded(a.value + b.value, a.squared_bound if b.is_exact else a.squared_bound + b.squared_bound)

    def subtract(self, a: Noisy, b: Noisy) -> Noisy:
        return self.rounded_gate(a.value - b.value, a.squared_bound + b.squared_bound)

    def multiply(self, a: Noisy, b: Noisy) -> Noisy:
        inherited = np.square(b.value) * a.squared_bound
        if not b.is_exact:
            inherited = inherited + (np.square(a.value) + a.squared_bound) * b.squared_bound
        return self.rounded(a.value * b.value, inherited)

    def clamp(self, x: Noisy, limit: float) -> Noisy:
        is_surely_cut = np.abs(x.value) - np.sqrt(x.squared_bound) > limit
        return self.rounded(functions.clamp(x.value, limit), np.where(is_surely_cut, 0, x.squared_bound))

    def activate(self, x: Noisy, activation: Activation, clip: float) -> Noisy:
        name, alpha, beta = activation
        squared_bound = x.full_squared_bound()
        bound = np.sqrt(squared_bound)
        if name in SMOOTH and not clip and greatest(bound) < SMALL_BOUND:
            value = functions.activate(x.value, activation)
            error = SLOPES[name](x.value, value, alpha, beta) * (bound + 2 * squared_bound)
            if self.has_wide_state:
                return self.rounded_gate(value, error * error + (self.after_activation - self.flushing))
            return self.rounded(value, error * error, self.after_activation)
        # An infinite input saturates the function for certain.
        bound[np.isinf(x.value)] = 0
        # Unlike a slope, the secant over the whole bound holds at kinks and jumps.
        points = functions.clamp(np.array([x.value, x.value - bound, x.value + bound]), clip)
        value, low, high = functions.activate(points, activation)
        error = np.maximum(np.abs(high - value), np.abs(value - low))
        if name == "thresholdedrelu":
            error *= np.where((points[1] <= alpha) & (points[2] > alpha), JUMP_WEIGHT, 1)
        own_error = self.accuracy.activation_error * np.maximum(np.abs(value), max(1, abs(alpha), abs(beta)))
        if name in APPROXIMATED:
            own_error += self.approximation * max(1, abs(alpha))
        return self.rounded_gate(value, error * error + own_error * own_error)

    def norm_roundings(self, width: int) -> float:
        """Return the squared relative bound of a normalisation's sums."""
        return ROUNDING_VARIANCE * self.accuracy.partial_sums.unit**2 * (width + NORM_ROUNDINGS)

    def normalise(self, x: Noisy, eps: float) -> Noisy:
        value = functions.normalise(x.value, eps)
        width = value.shape[-1]
        if width == 1:
            # The result is 0 whatever the error.
            return self.rounded(value, 0.0)
        square = value * value
        spread = x.value.var(-1, keepdims=True) + eps
        through_statistics = (x.squared_bound * (1 + square)).mean(-1, keepdims=True) * (1 + square) / width
        # The variance may be taken as mean(x^2) - mean(x)^2, from serial sums.
        cancellation = 1 + x.value.mean(-1, keepdims=True) ** 2 / spread
        roundings = self.norm_roundings(width)
        from_sums = roundings * (cancellation + square * cancellation**2)
        from_root = square * (APPROXIMATION_WEIGHT * self.accuracy.power_allowance) ** 2
        return self.rounded(value, (x.squared_bound + through_statistics) / spread + from_sums + from_root)

    def linear(self, weights: Noisy, bias: Noisy | None, terms: int) -> Callable[[Noisy], Noisy]:
        known = Weights(weights.value, None if bias is None else bias.value, terms, self.accuracy, self.small_matrix)
        per_result = np.asarray(known.accumulation + self.rounding)
        least = np.asarray(known.from_bias + self.flushing + terms * FLUSHED_TERM)

        def multiply(x: Noisy) -> Noisy:
            value = x.value @ known.matrix.T
            squared_bound = np.empty_like(value)

            def work(rows: slice) -> None:
                own = np.square(value[rows], out=squared_bound[rows])
                own *= per_result
                own += least
                inherited = x.squared_bound[rows] if isinstance(x.squared_bound, np.ndarray) else x.squared_bound
                own += known.squared_bound(x.value[rows], inherited)

            in_slabs(work, *value.shape)
            if self.accuracy.operands_in_f16 or self.accuracy.sums_in_f16:
                squared_bound += known.below_f16(x.value)
            return Noisy(value, squared_bound)

        return multiply

    def state_rule(self, recurrence: Recurrence) -> StateRule[Noisy]:
        return DriftingState(self, recurrence)


def noise_of(keep: Noisy, state: Noisy, fresh: Array | float, feedback: Array | float) -> Array:
    """Return the bound of what is kept of a state's old error, together with this step's, whose square is `fresh`."""
    kept = (np.square(keep.value) + keep.squared_bound) * state.squared_bound
    noise: Array = np.sqrt(kept + fresh + 2 * feedback * np.sqrt(kept * fresh))
    return noise


class DriftingState(StateRule[Noisy]):
    """The errors of a state are not independent from step to step, in two ways.

    Feedback: its error comes back through the gates, correlated with itself.
    Drift: where the state hardly moves, each step makes the same rounding errors, which add up linearly.
    """

    arithmetic: Statistical

    def __init__(self, arithmetic: Statistical, recurrence: Recurrence) -> None:
        super().__init__(arithmetic)
        self.state_arithmetic = arithmetic
        if arithmetic.has_wide_state:
            self.state_arithmetic = type(arithmetic)(arithmetic.accuracy, ["f32"])
        self.gates_coupled = recurrence.gates_coupled
        self.bias = arithmetic.accuracy.activation_bias + arithmetic.accuracy.activation_allowance
        self.least_feedback = max(
            1 / recurrence.width,
            PEEPHOLE_FEEDBACK if recurrence.gates_read_state else 0,
            arithmetic.stacked_feedback if recurrence.is_stacked else 0,
        )
        self.feedback = self.least_feedback
        self.last_sample: Array | None = None

    def begin_step(self, from_input: Noisy) -> None:
        sample = from_input.value[:, :STEADY_SAMPLE]
        if self.last_sample is not None:
            # Under a steady input, each step's errors repeat those of the step before.
            is_steady = np.abs(sample - self.last_sample).sum(1) <= STEADY_CHANGE * np.abs(sample).sum(1)
            self.feedback = 1 if has_any(is_steady) else self.least_feedback
        self.last_sample = sample

    def update(self, keep: Noisy, state: Noisy, admit: Noisy, candidate: Noisy) -> Noisy:
        remembered = self.state_arithmetic.multiply(keep, Noisy(state.value, 0.0, state.overflow))
        value, fresh, overflow = self.state_arithmetic.add(remembered, self.arithmetic.multiply(admit, candidate))
        feedback: Array | float = self.feedback
        unit: Array | float = self.arithmetic.unit
        if self.arithmetic.has_wide_state:
            # Where the state is kept whole, only f32 rounds it. But what is added to it may err alike at every step.
            is_held = self.arithmetic.is_surely_one(keep)
            feedback = np.where(is_held, 1, feedback)
            unit = np.where(is_held, F32_UNIT, unit)
        if self.gates_coupled:
            # The two gates err together.
            fresh = 2 * fresh
        drift = (unit + self.bias) * np.abs(remembered.value)
        drift += (self.arithmetic.tiny + self.bias) * np.abs(candidate.value)
        # The candidate has its own activation's bias, and that which came to it through the last output.
        drift += 2 * self.bias * np.abs(admit.value)
        return Noisy(value, np.square(noise_of(keep, state, fresh, feedback) + drift), overflow)

    def carry_back(self, keep: Noisy, is_blend: bool) -> Callable[[Noisy], Noisy]:
        """The gradient of a state is a state itself, which the same gate keeps."""
        arithmetic = self.arithmetic
        feedback = self.feedback

        def carry(gradient: Noisy) -> Noisy:
            value, fresh, overflow = arithmetic.multiply(keep, Noisy(gradient.value, 0.0, gradient.overflow))
            if is_blend:
                # It may be taken as g - (1 - keep) g.
                fresh = fresh + 2 * arithmetic.rounding * np.square(gradient.value - value)
            drift = arithmetic.unit * np.abs(value) + self.bias * np.abs(gradient.value)
            return Noisy(value, np.square(noise_of(keep, gradient, fresh, feedback) + drift), overflow)

        return carry

    def blend(self, keep: Noisy, state: Noisy, candidate: Noisy) -> Noisy:
        """An error of the gate counts only as far as the state and the candidate differ."""
        arithmetic = self.arithmetic
        admit = 1 - keep.value
        gap = state.value - candidate.value
        # A kernel rounds either the two products, or the gap and its product with one of the two shares.
        by_products = np.square(state.value) + np.square(candidate.value)
        by_gap = 2 * np.square(gap) * np.maximum(np.square(keep.value), np.square(admit))
        inherited = arithmetic.rounding * np.maximum(by_products, by_gap)
        inherited += np.square(gap) * keep.squared_bound
        inherited += (np.square(admit) + keep.squared_bound) * candidate.squared_bound
        value, fresh, _ = arithmetic.rounded(keep.value * state.value + admit * candidate.value, inherited)
        # The state may stall, or a steady gate be rounded the same way at each step.
        drift = arithmetic.unit * np.abs(keep.value) * np.maximum(np.abs(state.value), np.abs(gap))
        drift += (arithmetic.tiny + self.bias) * (np.abs(state.value) + np.abs(candidate.value))
        drift += 2 * self.bias * np.abs(admit)
        result = Noisy(value, np.square(noise_of(keep, state, fresh, self.feedback) + drift))
        return arithmetic.marked(result, keep.overflow, state.overflow, candidate.overflow)
