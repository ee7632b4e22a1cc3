"""A cell that carries a bound beside each value.

A worst-case bound explodes along a sequence, so each value carries the square of its bound: SIGMAS standard
deviations of the rounding noise, which add like variances. Errors that can lean one way are added in full.
"""

import numpy as np

from nnbench.drivers.lstm.activations import Activation
from nnbench.drivers.lstm.problem import LN_EPS, Lstm
from nnbench.ref.lstm import FUNCTIONS, Cell, Step, clamp
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, TYPES

SIGMAS = 6
NOISE = SIGMAS**2 / 3  # a rounding is uniform within one unit
ACTIVATION_ERROR = 24 * F32_UNIT  # of the result, or of 1 if that is more
LEANING_ERROR = 12 * F32_UNIT  # the part of it that may have one sign throughout
SMALL_MATRIX = 1 << 14  # up to this size, a second product for the variance costs less than avoiding it
SLOPES = {"sigmoid": lambda y: y * (1 - y), "tanh": lambda y: 1 - y * y}  # from the result
NEAR = 0.2  # within this reach r, neither slope grows by more than 1 + 2r
BIASES = {"w": "b", "r": "", "proj": "projb"}  # of each matrix


class Matrix:
    """A matrix, and its square, which takes the variance of a product's input to that of its output.

    A large square is taken as the largest entry of each row, and a matrix of rank one for the rest.
    """

    def __init__(self, values: Array, bias: Array | None, length: int) -> None:
        """Each result is the sum of `length` products and the bias."""
        self.rows = rows = values.reshape(-1, values.shape[-1])
        self.squares = (rows * rows).T if rows.size <= SMALL_MATRIX else None
        if self.squares is None:
            columns, peaks, by_row, by_column = zip(*in_slabs(self.split_square, *rows.shape), strict=True)
            self.columns, self.peaks, self.by_row = map(np.concatenate, (columns, peaks, by_row))
            self.by_column = sum(by_column) / max(self.by_row.sum(), 1e-300)
        sums, energy = rows.sum(1), np.vdot(rows, rows)
        # 1 for mixed signs; up to the row's length where errors that are alike would add up.
        self.coherence = max(1, sums @ sums / max(energy, 1e-300))
        # Each partial sum is rounded; where the terms are alike, those roundings are too.
        self.serial = NOISE * F32_UNIT**2 * length / 2 * (1 + (self.coherence - 1) / 16)
        self.from_bias = 0 if bias is None else 2 * self.serial * bias.ravel() ** 2

    def split_square(self, part: slice) -> tuple[Array, Array, Array, Array]:
        """The column and value of each row's peak, and the sums of the rest by row and by column."""
        squares = np.square(self.rows[part])
        places = np.arange(len(squares)), squares.argmax(1)
        peaks, squares[places] = squares[places], 0
        return places[1], peaks, squares.sum(1), squares.sum(0)

    def spread(self, x: Array, variance: Array) -> Array:
        """The variance of the product with `x`, apart from the roundings that depend on its result."""
        given = variance * self.coherence + self.serial * x * x
        if self.squares is not None:
            return given @ self.squares  # type: ignore[no-any-return]
        spread: Array = given.take(self.columns, 1)
        spread *= self.peaks
        spread += np.einsum("ij,j->i", given, self.by_column)[:, None] * self.by_row
        return spread


class BoundedCell(Cell):
    """Carries [value, bound^2]. Every result may be rounded to the problem's type, and sums are kept in f32."""

    def __init__(self, problem: Lstm, weights: Arrays, layer: int, direction: int) -> None:
        super().__init__(problem, weights, layer, direction)
        types = TYPES[problem.dt], TYPES[problem.cdt or problem.dt]
        self.unit, self.tiny = max(t.unit for t in types), max(t.tiny for t in types)
        self.noise, self.floor = NOISE * self.unit**2, 2 * self.tiny**2  # a subnormal may be flushed
        self.ceiling = None if problem.is_tame else min(t.greatest for t in types) / 2
        length = problem.input_width(layer) + problem.sic
        self.matrices = {
            name: Matrix(weights[name], weights.get(bias), problem.dhc if name == "proj" else length)
            for name, bias in BIASES.items()
            if name in weights
        }
        # The error of c comes back through the gates, in step with itself: much so for few cells or a peephole.
        # So does the lasting error of a cell in the layer below, above all in f32, whose activations may lean.
        from_below = (0.3 if problem.dt == "f32" else 0.1) * (layer > 0)
        self.least_feedback = self.feedback = max(1 / problem.dhc, 0.5 * ("peep" in weights), from_below)
        self.glimpse: Array | float = np.nan  # of the step before's input

    @staticmethod
    def lift(values: Array) -> Array:
        pair = np.zeros((2, *values.shape))
        pair[0] = values
        return pair

    def round(self, pair: Array) -> Array:
        value, variance = pair[0], pair[1]
        noise = value * value
        noise *= self.noise
        noise += self.floor
        variance += noise
        if self.ceiling:  # after an overflow anything may follow
            variance[np.abs(value) + np.sqrt(variance) > self.ceiling] = np.nan
        return pair

    def rounded(self, value: Array, variance: Array) -> Array:
        return self.round(np.array([value, variance]))

    def product(self, values: Array, matrix: str) -> Array:
        known, (x, variance) = self.matrices[matrix], values.reshape(2, -1, values.shape[-1])
        pair, floor = np.empty((2, len(x), len(known.rows))), self.floor + known.from_bias
        np.matmul(x, known.rows.T, out=pair[0])

        def work(part: slice) -> None:
            own = np.square(pair[0, part], out=pair[1, part])
            own *= known.serial + self.noise
            own += floor
            own += known.spread(x[part], variance[part])

        in_slabs(work, *pair.shape[1:])
        return pair.reshape(*values.shape[:-1], len(known.rows))

    def activate(self, activation: Activation, values: Array, clip: float = 0) -> Array:
        """The secant over the whole bound, which unlike a slope holds at kinks and jumps."""
        function, reach = FUNCTIONS[activation.name], np.sqrt(values[1])
        if activation.name in SLOPES and not clip and np.count_nonzero(reach < NEAR) == reach.size:
            value = function(values[0], 0, 0)
            error = SLOPES[activation.name](value) * (reach + 2 * values[1])
            return self.rounded(value, error * error + ACTIVATION_ERROR**2)
        reach[np.isinf(values[0])] = 0  # an infinite input saturates the gate for certain
        probes = clamp(np.array([values[0], values[0] - reach, values[0] + reach]), clip)
        value, low, high = function(probes, activation.alpha, activation.beta)
        error = np.maximum(np.abs(high - value), np.abs(value - low))
        if activation.name == "thresholdedrelu":  # a jump is no noise: it comes whole, and may not be averaged away
            error *= np.where((probes[1] <= activation.alpha) & (probes[2] > activation.alpha), SIGMAS / 2, 1)
        own = ACTIVATION_ERROR * np.maximum(np.abs(value), max(1, abs(activation.alpha), abs(activation.beta)))
        return self.rounded(value, error * error + own * own)

    def add(self, a: Array, b: Array) -> Array:
        return self.round(a + b)

    def multiply(self, a: Array, b: Array) -> Array:
        pair = a * b
        variance = pair[1]
        variance += np.square(a[0]) * b[1]
        variance += np.square(b[0]) * a[1]
        return self.round(pair)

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
        drift = (self.unit + LEANING_ERROR) * np.abs(f[0] * c[0]) + (self.tiny + LEANING_ERROR) * np.abs(z[0])
        drift += 2 * LEANING_ERROR * np.abs(i[0])  # and so does what leaning activations put into z through h
        return np.array([value, (noise + drift) ** 2])

    def step(self, from_input: Array, h: Array, c: Array) -> Step:
        # Where the input hardly moves, each step's errors repeat those of the step before.
        before, self.glimpse = self.glimpse, from_input[0, :, :16]
        still = (np.abs(self.glimpse - before).sum(1) <= 0.1 * np.abs(self.glimpse).sum(1)).any()
        self.feedback, from_state = 1 if still else self.least_feedback, self.product(h, "r")

        def update(rows: slice) -> Step:
            return self.update(self.add(from_input[:, rows], from_state[:, rows]), c[:, rows])

        steps = in_slabs(update, c.shape[1], 4 * c.shape[2])
        return steps[0] if len(steps) == 1 else Step(*(np.concatenate(parts, 1) for parts in zip(*steps, strict=True)))
