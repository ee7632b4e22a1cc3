"""How far a correct LSTM may lie from the reference.

A worst-case bound explodes along a sequence, so each value carries the square of its bound: SIGMAS standard
deviations of the rounding noise, which add like variances. Errors that can lean one way are added in full.
"""

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.drivers.lstm.activations import Activation
from nnbench.drivers.lstm.problem import LN_EPS, Lstm
from nnbench.ref.lstm import FUNCTIONS, Cell, clamp, lstm
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import F32_UNIT, TYPES

SIGMAS = 6
NOISE = SIGMAS**2 / 3  # a rounding is uniform within one unit
ACTIVATION_ERROR = 10 * F32_UNIT  # of the result, or of 1 if that is more
SMALL_MATRIX = 1 << 14  # up to this size, a second product for the variance costs less than avoiding it


class BoundedCell(Cell):
    """Carries [value, bound^2]. Every result may be rounded to the problem's type, and sums are kept in f32."""

    def __init__(self, problem: Lstm, weights: Arrays, direction: int) -> None:
        super().__init__(problem, weights, direction)
        types = TYPES[problem.dt], TYPES[problem.cdt or problem.dt]
        self.unit, self.tiny = max(t.unit for t in types), max(t.tiny for t in types)
        self.noise, self.floor = NOISE * self.unit**2, self.tiny**2
        self.squares = {name: self.square(weights[name]) for name in weights.keys() & {"w", "r", "proj"}}
        # The error of c comes back through the gates, in step with itself: much so for few cells or a peephole.
        self.feedback = max(1 / problem.dhc, 0.5 * ("peep" in weights))

    @staticmethod
    def square(matrix: Array) -> list[Array]:
        """The squared matrix, transposed; for a large one, the two factors of its rank-one likeness."""
        rows = matrix.reshape(-1, matrix.shape[-1])
        if rows.size <= SMALL_MATRIX:
            return [(rows * rows).T]
        by_column, by_row = np.einsum("ij,ij->j", rows, rows), np.einsum("ij,ij->i", rows, rows)
        return [by_column[:, None] / max(by_column.sum(), 1e-300), by_row[None]]

    @staticmethod
    def lift(values: Array) -> Array:
        pair = np.zeros((2, *values.shape))
        pair[0] = values
        return pair

    def rounded(self, value: Array, variance: Array) -> Array:
        pair = np.empty((2, *value.shape))
        pair[0] = value
        np.multiply(value, value, out=pair[1])
        pair[1] *= self.noise
        pair[1] += variance
        pair[1] += self.floor
        return pair

    def product(self, values: Array, matrix: str) -> Array:
        x, variance = values
        value = super().product(x, matrix)
        length = x.shape[-1] if matrix == "proj" else self.weights["w"].shape[-1] + self.problem.sic
        serial = NOISE * F32_UNIT**2 * length  # each of that many partial sums is rounded
        spread = variance + serial / 2 * x * x
        for factor in self.squares[matrix]:
            spread = spread @ factor
        spread += serial / 2 * value * value
        bias = self.weights.get({"w": "b", "proj": "projb"}.get(matrix, ""))
        return self.rounded(value, spread if bias is None else spread + serial * bias.ravel() ** 2)

    def activate(self, activation: Activation, values: Array, clip: float = 0) -> Array:
        """The secant over the whole bound, which unlike a slope holds at kinks and jumps."""
        reach = np.sqrt(values[1])
        probes = clamp(np.stack([values[0], values[0] - reach, values[0] + reach]), clip)
        value, low, high = FUNCTIONS[activation.name](probes, activation.alpha, activation.beta)
        error = np.maximum(np.abs(high - value), np.abs(value - low))
        if activation.name == "thresholdedrelu":  # a jump is no noise: it comes whole, and may not be averaged away
            error *= np.where((probes[1] <= activation.alpha) & (probes[2] > activation.alpha), SIGMAS / 2, 1)
        own = ACTIVATION_ERROR * np.maximum(np.abs(value), max(1, abs(activation.alpha), abs(activation.beta)))
        return self.rounded(value, error * error + own * own)

    def add(self, a: Array, b: Array) -> Array:
        return self.rounded(a[0] + b[0], a[1] + b[1])

    def multiply(self, a: Array, b: Array) -> Array:
        return self.rounded(a[0] * b[0], a[0] * a[0] * b[1] + (b[0] * b[0] + b[1]) * a[1])

    def complement(self, values: Array) -> Array:
        return self.rounded(1 - values[0], values[1])

    def clamp(self, values: Array, limit: float) -> Array:
        if not limit:
            return values
        surely_cut = np.abs(values[0]) - np.sqrt(values[1]) > limit
        return self.rounded(clamp(values[0], limit), np.where(surely_cut, 0, values[1]))

    def normalise(self, u: Array) -> Array:
        value, cells = super().normalise(u[0]), u.shape[-1]
        square, spread = value * value, u[0].var(-1, keepdims=True) + LN_EPS
        shared = (u[1] * (1 + square)).mean(-1, keepdims=True) * (1 + square) / cells
        # The variance may be taken as mean(u^2) - mean(u)^2, from serial f32 sums.
        offset = 1 + u[0].mean(-1, keepdims=True) ** 2 / spread
        sums = NOISE * F32_UNIT**2 * (cells + 8) * (offset + square * offset**2)
        return self.rounded(value, ((u[1] + shared) / spread + sums) * (cells > 1))

    def new_cell(self, f: Array, c: Array, i: Array, z: Array) -> Array:
        value, fresh = self.add(self.multiply(f, self.lift(c[0])), self.multiply(i, z))
        kept = (f[0] * f[0] + f[1]) * c[1]
        if self.problem.couple != "none":  # the two gates err together
            fresh *= 2
        noise = np.sqrt(kept + fresh + 2 * self.feedback * np.sqrt(kept * fresh))
        # Where c hardly moves, its rounding and that of f repeat themselves step after step.
        drift = (self.unit + ACTIVATION_ERROR / 2) * np.abs(f[0] * c[0]) + ACTIVATION_ERROR / 2 * np.abs(z[0])
        return np.stack([value, (noise + drift) ** 2])


def expected(problem: Lstm, inputs: Arrays) -> dict[str, Expected]:
    results = lstm(problem, inputs, BoundedCell)
    # A variance that overflowed may have become NaN; either way the bound says nothing.
    return {
        name: Expected(value, np.where(np.isnan(variance), np.inf, np.sqrt(variance)))
        for name, (value, variance) in results.items()
    }
