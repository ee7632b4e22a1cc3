"""How far a correct LSTM may lie from the reference.

A worst-case bound explodes along a sequence, so each value carries the square of its bound: SIGMAS standard
deviations of the rounding noise, which add like variances. Errors that can lean one way are added in full.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from nnbench.drivers.expected import Expected
from nnbench.drivers.lstm.activations import BOUNDED, FRACTIONS, Activation
from nnbench.drivers.lstm.problem import LN_EPS, Lstm
from nnbench.drivers.lstm.variants import SHADOWS
from nnbench.ref.lstm import FUNCTIONS, Cell, Step, clamp, lstm
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, TYPES

SIGMAS = 6
NOISE = SIGMAS**2 / 3  # a rounding is uniform within one unit
ACTIVATION_ERROR = 24 * F32_UNIT  # of the result, or of 1 if that is more
LEANING_ERROR = 12 * F32_UNIT  # the part of it that may have one sign throughout
SHADOW_SHARE = 0.7  # of the bound, which correct LSTMs use at most on calm data
FEW_CELLS = 16
SMALL_MATRIX = 1 << 14  # up to this size, a second product for the variance costs less than avoiding it
SLOPES = {"sigmoid": lambda y: y * (1 - y), "tanh": lambda y: 1 - y * y}  # from the result
NEAR = 0.2  # within this reach r, neither slope grows by more than 1 + 2r


def is_tame(problem: Lstm) -> bool:
    """Whether the state stays small whatever enters the gates."""
    fractions = all(gate.name in FRACTIONS for gate in problem.act[::3])
    return fractions and problem.couple != "cldnn" and all(activation.name in BOUNDED for activation in problem.act)


class Spreading(NamedTuple):
    """The squared matrix, which takes the variance of a product's input to that of its output.

    A large one is taken as the largest entry of each row, and a matrix of rank one for the rest.
    """

    factors: list[Array]
    peaks: tuple[Array, Array] | None  # their columns and values
    coherence: float  # 1 for mixed signs; up to the row's length where errors that are alike would add up

    @classmethod
    def of(cls, matrix: Array) -> "Spreading":
        rows = matrix.reshape(-1, matrix.shape[-1])
        squares, sums, every = rows * rows, rows.sum(1), np.arange(len(rows))
        coherence = max(1, sums @ sums / max(squares.sum(), 1e-300))
        if rows.size <= SMALL_MATRIX:
            return cls([squares.T], None, coherence)
        columns = squares.argmax(1)
        peaks, squares[every, columns] = squares[every, columns], 0
        by_column, by_row = squares.sum(0), squares.sum(1)
        return cls([by_column[:, None] / max(by_row.sum(), 1e-300), by_row[None]], (columns, peaks), coherence)

    def __call__(self, variance: Array) -> Array:
        if self.peaks is None:
            return variance @ self.factors[0]
        spread: Array = variance.take(self.peaks[0], 1) * self.peaks[1]
        spread += np.einsum("ij,jk->ik", variance, self.factors[0]) * self.factors[1]
        return spread


class BoundedCell(Cell):
    """Carries [value, bound^2]. Every result may be rounded to the problem's type, and sums are kept in f32."""

    def __init__(self, problem: Lstm, weights: Arrays, layer: int, direction: int) -> None:
        super().__init__(problem, weights, layer, direction)
        types = TYPES[problem.dt], TYPES[problem.cdt or problem.dt]
        self.unit, self.tiny = max(t.unit for t in types), max(t.tiny for t in types)
        self.noise, self.floor = NOISE * self.unit**2, 2 * self.tiny**2  # a subnormal may be flushed
        self.ceiling = None if is_tame(problem) else min(t.greatest for t in types) / 2
        self.spreading = {name: Spreading.of(weights[name]) for name in weights.keys() & {"w", "r", "proj"}}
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
        noise = pair[0] * pair[0]
        noise *= self.noise
        noise += self.floor
        pair[1] += noise
        if self.ceiling:  # after an overflow anything may follow
            pair[1][np.abs(pair[0]) + np.sqrt(pair[1]) > self.ceiling] = np.nan
        return pair

    def rounded(self, value: Array, variance: Array) -> Array:
        return self.round(np.array([value, variance]))

    def product(self, values: Array, matrix: str) -> Array:
        rows, spreading = self.weights[matrix].reshape(-1, values.shape[-1]), self.spreading[matrix]
        x, variance = values.reshape(2, -1, values.shape[-1])
        length = x.shape[-1] if matrix == "proj" else self.weights["w"].shape[-1] + self.problem.sic
        # Each of that many partial sums is rounded; where the terms are alike, those roundings are too.
        serial = NOISE * F32_UNIT**2 * length / 2 * (1 + (spreading.coherence - 1) / 16)
        bias = self.weights.get({"w": "b", "proj": "projb"}.get(matrix, ""))
        floor = self.floor + (0 if bias is None else 2 * serial * bias.ravel() ** 2)
        pair = np.empty((2, len(x), len(rows)))
        np.matmul(x, rows.T, out=pair[0])

        def spread(part: slice) -> None:
            own = np.square(pair[0, part], out=pair[1, part])
            own *= serial + self.noise
            own += floor
            own += spreading(variance[part] * spreading.coherence + serial * x[part] ** 2)

        in_slabs(spread, len(x), len(rows))
        return pair.reshape(*values.shape[:-1], len(rows))

    def activate(self, activation: Activation, values: Array, clip: float = 0) -> Array:
        """The secant over the whole bound, which unlike a slope holds at kinks and jumps."""
        function, reach = FUNCTIONS[activation.name], np.sqrt(values[1])
        if activation.name in SLOPES and not clip and reach.max(initial=0) < NEAR:
            value = function(values[0], 0, 0)
            error = SLOPES[activation.name](value) * reach * (1 + 2 * reach)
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
        pair[1] += a[0] * a[0] * b[1]
        pair[1] += b[0] * b[0] * a[1]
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


def is_calm(problem: Lstm) -> bool:
    """Whether generated data is far from chaos.

    Over some steps, a peephole or a norm can amplify an error. So can a few cells that hover between two stable states.
    """
    may_amplify = bool({"peep", "ln"} & set(problem.with_)) or min(problem.dhc, problem.dic) < FEW_CELLS
    return is_tame(problem) and (problem.t <= 8 or not may_amplify)


def widening(problem: Lstm, inputs: Arrays, results: dict[str, tuple[Array, Array]]) -> float:
    """Near chaos, errors grow in ways that variances miss. A few correct LSTMs show by how much."""
    used = 0.0
    for shadow in SHADOWS:
        for name, values in shadow(problem, inputs).items():
            shares = np.abs(values - results[name][0]) / results[name][1]
            used = max(used, shares.max(initial=0, where=np.isfinite(shares)))
    return max(1, min((used / SHADOW_SHARE) ** 4, 20 * used))


def expected(problem: Lstm, inputs: Arrays, loaded: bool = False) -> dict[str, Expected]:
    # A variance that overflowed may have become NaN; either way the bound says nothing.
    results = {
        name: (value, np.where(np.isnan(variance), np.inf, np.sqrt(variance)))
        for name, (value, variance) in lstm(problem, inputs, BoundedCell).items()
    }
    if not loaded and is_calm(problem):
        return {name: Expected(*pair) for name, pair in results.items()}
    if not loaded or all(np.isfinite(values).all() for values in inputs.values()):
        for value, bound in results.values():  # float64 overflows later than a kernel, and in other ways
            value[np.isinf(bound) & ~np.isfinite(value)] = 0
    factor = widening(problem, inputs, results)
    return {name: Expected(value, factor * bound) for name, (value, bound) in results.items()}


expected_if_loaded = partial(expected, loaded=True)
