"""Right LSTMs: f32 arithmetic in many orders, with any results kept in the problem's type."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nnbench.drivers.faults import Compute, Variant, flushed, nudged, rounded, shortened
from nnbench.drivers.lstm.activations import Activation
from nnbench.drivers.lstm.problem import LN_EPS, Lstm
from nnbench.ref.lstm import FUNCTIONS, Cell, Step, clamp, lstm
from nnbench.tensors.arrays import Array, Arrays


def using(cell_type: type[Cell]) -> Compute:
    return partial(lstm, cell_type=cell_type)


class Single(Cell):
    """Everything in f32, and h handed on in the problem's type."""

    def __init__(self, problem: Lstm, weights: Arrays, layer: int, direction: int) -> None:
        super().__init__(problem, {name: self.lift(values) for name, values in weights.items()}, layer, direction)

    @staticmethod
    def lift(values: Array) -> Array:
        return values.astype(np.float32)

    def update(self, sums: Array, c: Array) -> Step:
        step = super().update(sums, c)
        return step._replace(h=rounded(step.h, self.problem.dt))


class Serial(Single):
    """One chain of fused multiply-adds, from the last column to the first."""

    def product(self, values: Array, matrix: str) -> Array:
        columns = self.weights[matrix].reshape(-1, values.shape[-1]).T.astype(np.float64)
        total = np.zeros((*values.shape[:-1], columns.shape[1]), np.float32)
        for column in reversed(range(len(columns))):
            total = self.lift(total + values[..., column, None] * columns[column])
        return total


class Split(Single):
    """Three products of 11-bit halves, as tensor cores reach f32's accuracy."""

    def product(self, values: Array, matrix: str) -> Array:
        rows = self.weights[matrix].reshape(-1, values.shape[-1]).T
        x, w = shortened(values, 11), shortened(rows, 11)
        corrections = shortened(values - x, 11) @ w + x @ shortened(rows - w, 11)
        return x @ w + np.where(np.isfinite(corrections), corrections, 0)  # type: ignore[no-any-return]


class NarrowState(Single):
    def new_cell(self, f: Array, c: Array, i: Array, z: Array) -> Array:
        return rounded(super().new_cell(f, c, i, z), self.problem.cdt or self.problem.dt)


class NarrowGates(NarrowState):
    def preactivation(self, gate: int, sums: Array, c: Array) -> Array:
        return self.keep(super().preactivation(gate, sums, c))

    def activate(self, activation: Activation, values: Array, clip: float = 0) -> Array:
        return self.keep(super().activate(activation, values, clip))

    def keep(self, values: Array) -> Array:
        return rounded(values, self.problem.dt)


class NarrowThroughout(NarrowGates):
    """As a framework does that runs each operation on 16-bit tensors."""

    def product(self, values: Array, matrix: str) -> Array:
        return self.keep(super().product(values, matrix))

    def add(self, a: Array, b: Array) -> Array:
        return self.keep(a + b)

    def multiply(self, a: Array, b: Array) -> Array:
        return self.keep(a * b)


class Flushing(NarrowGates):
    def keep(self, values: Array) -> Array:
        return flushed(super().keep(values), self.problem.dt)


class OnePass(Single):
    """The variance as mean(u^2) - mean(u)^2, and tanh from the sigmoid."""

    def normalise(self, u: Array) -> Array:
        mean = u.mean(-1, keepdims=True)
        variance = np.maximum((u * u).mean(-1, keepdims=True) - mean * mean, 0)
        return (u - mean) / np.sqrt(variance + LN_EPS)  # type: ignore[no-any-return]

    def activate(self, activation: Activation, values: Array, clip: float = 0) -> Array:
        if activation.name == "tanh":
            return 2 * FUNCTIONS["sigmoid"](2 * clamp(values, clip), 0, 0) - 1  # type: ignore[no-any-return]
        return super().activate(activation, values, clip)


def activating(change: Callable[[Activation, Array, Array], Array], base: type[Cell] = Cell) -> Compute:
    """`change` gets each activation, its argument and its right result."""

    class Changed(base):  # type: ignore[valid-type,misc]
        def activate(self, activation: Activation, values: Array, clip: float = 0) -> Array:
            return change(activation, clamp(values, clip), super().activate(activation, values, clip))

    return using(Changed)


def is_16_bit(p: Lstm) -> bool:
    return p.dt != "f32"


HIGH = activating(lambda _, x, y: nudged(y, 4), Single)
LOW = activating(lambda _, x, y: nudged(y, -4), Single)
SHADOWS = (HIGH, using(NarrowGates), using(NarrowThroughout), using(OnePass))
VARIANTS = [
    Variant("f32, with blocked products", using(Single)),
    Variant("a serial chain of FMAs", using(Serial)),
    Variant("three products of split operands", using(Split)),
    Variant("a one-pass variance, and tanh from the sigmoid", using(OnePass)),
    Variant("activations 4 ulps high", HIGH),
    Variant("activations 4 ulps low", LOW),
    Variant("16-bit state", using(NarrowState), is_16_bit),
    Variant("16-bit state and gates", using(NarrowGates), is_16_bit),
    Variant("every operation rounded to 16 bits", using(NarrowThroughout), is_16_bit),
    Variant("subnormals flushed", using(Flushing)),
]
