"""Cells that each have one thing wrong."""

import numpy as np

from nnbench.drivers.faults import rounded, shortened
from nnbench.drivers.lstm.activations import Activation
from nnbench.drivers.lstm.problem import LN_EPS
from nnbench.ref.lstm import Cell, Step, clamp
from nnbench.tensors.arrays import DTYPES, Array

Run = tuple[Array, Step]


class OldCellAtOutputGate(Cell):
    def update(self, sums: Array, c: Array) -> Step:
        self.old = c
        return super().update(sums, c)

    def preactivation(self, gate: int, sums: Array, c: Array) -> Array:
        return super().preactivation(gate, sums, self.old)


class ClippedCell(Cell):
    def new_cell(self, f: Array, c: Array, i: Array, z: Array) -> Array:
        return clamp(super().new_cell(f, c, i, z), self.problem.clip)


class ClippedFromAbove(Cell):
    def clamp(self, values: Array, limit: float) -> Array:
        return np.minimum(values, limit or np.inf)


class BiasInsideNorm(Cell):
    def preactivation(self, gate: int, sums: Array, c: Array) -> Array:
        bias = self.weights["b"]
        return super().preactivation(gate, sums + bias.ravel(), c) - bias[gate]  # type: ignore[no-any-return]


class SampleVariance(Cell):
    def normalise(self, u: Array) -> Array:
        return super().normalise(u) * np.sqrt(1 - 1 / u.shape[-1])  # type: ignore[no-any-return]


class LargeEpsilon(Cell):
    def normalise(self, u: Array) -> Array:
        return (u - u.mean(-1, keepdims=True)) / np.sqrt(u.var(-1, keepdims=True) + 1e-5)  # type: ignore[no-any-return]


class Uncentred(Cell):
    def normalise(self, u: Array) -> Array:
        return u / np.sqrt((u * u).mean(-1, keepdims=True) + LN_EPS)  # type: ignore[no-any-return]


class Counting(Cell):
    steps = 0

    def step(self, from_input: Array, h: Array, c: Array) -> Step:
        self.steps += 1
        return super().step(from_input, *self.state(h, c))

    def state(self, h: Array, c: Array) -> tuple[Array, Array]:
        return h, c


class StaleAtOneStep(Counting):
    """The last step reads h before the step before it has written it."""

    def state(self, h: Array, c: Array) -> tuple[Array, Array]:
        earlier, self.earlier = getattr(self, "earlier", h), h
        return earlier if self.steps == self.problem.t else h, c


class ResetAfterSixteen(Counting):
    def state(self, h: Array, c: Array) -> tuple[Array, Array]:
        return h, c * (self.steps != 17)


class NeighboursState(Cell):
    def step(self, from_input: Array, h: Array, c: Array) -> Step:
        return super().step(from_input, np.concatenate([h[:-1], h[-2:][:1]]), c)


class FrozenLane(Cell):
    def new_cell(self, f: Array, c: Array, i: Array, z: Array) -> Array:
        return np.where(np.arange(c.shape[-1]) % 16 == 5, c, super().new_cell(f, c, i, z))


class RunsOn(Cell):
    """The final state is that of step T, from inputs of 0 past each row's length."""

    def run(self, x: Array, h: Array, c: Array, lens: Array) -> Run:
        live = (np.arange(len(x))[:, None] < lens)[..., None]
        out, last = super().run(np.where(live, x, 0), h, c, np.full_like(lens, len(x)))
        return out * live, last


class CarriesForward(Cell):
    def run(self, x: Array, h: Array, c: Array, lens: Array) -> Run:
        out, last = super().run(x, h, c, lens)
        return np.where((np.arange(len(x))[:, None] < lens)[..., None], out, last.h), last


class MasksByMultiplying(Cell):
    def run(self, x: Array, h: Array, c: Array, lens: Array) -> Run:
        out, last = super().run(x, h, c, lens)
        spoilt = 0 * x.sum((0, 2))[:, None]
        return out + spoilt, last._replace(h=last.h + spoilt, c=last.c + spoilt)


class OneStepShort(Cell):
    def run(self, x: Array, h: Array, c: Array, lens: Array) -> Run:
        return super().run(x, h, c, lens)[0], super().run(x, h, c, lens - 1)[1]


class ShortOperands(Cell):
    """TF32 for f32, and bf16 for f16."""

    def product(self, values: Array, matrix: str) -> Array:
        bits = 11 if self.problem.dt == "f32" else 8
        return shortened(values, bits) @ shortened(self.weights[matrix].reshape(-1, values.shape[-1]).T, bits)


class ShortRecurrence(Cell):
    def step(self, from_input: Array, h: Array, c: Array) -> Step:
        return super().step(from_input, rounded(h, "f16"), c)


class ShortCell(Cell):
    def new_cell(self, f: Array, c: Array, i: Array, z: Array) -> Array:
        return shortened(super().new_cell(f, c, i, z), 11)


class NarrowAccumulator(Cell):
    def product(self, values: Array, matrix: str) -> Array:
        columns = self.weights[matrix].reshape(-1, values.shape[-1]).T
        total = np.zeros((*values.shape[:-1], columns.shape[1]))
        for column, weights in enumerate(columns):
            total = (total + values[..., column, None] * weights).astype(DTYPES[self.problem.dt]).astype(np.float64)
        return total


def ratio_of_exponentials(activation: Activation, x: Array, right: Array) -> Array:
    up, down = np.exp(x.astype(np.float32)), np.exp(-x.astype(np.float32))
    return {"tanh": (up - down) / (up + down), "sigmoid": up / (1 + up)}.get(activation.name, right)  # type: ignore[no-any-return]
