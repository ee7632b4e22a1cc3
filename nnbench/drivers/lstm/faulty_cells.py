"""LSTM cells and norms that each have one thing wrong."""

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.numerics import functions
from nnbench.numerics.accuracy import TF32_BITS
from nnbench.numerics.rounding import rounded, shortened
from nnbench.numerics.value import Value, where
from nnbench.ref.cells import State
from nnbench.ref.lstm import LstmCell
from nnbench.tensors.arrays import Array


class RemembersOldCell(LstmCell):
    """It is right, and keeps the c that a step began with."""

    def update(self, products: Value, c: Value) -> State:
        self.old_c = c
        return super().update(products, c)


class OldCellAtOutputGate(RemembersOldCell):
    def preactivation(self, gate: str, sums: Value, c: Value) -> Value:
        return super().preactivation(gate, sums, self.old_c)


class ClippedCell(LstmCell):
    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        return super().new_cell(f, c, i, z).clamp(self.problem.clip)


class BiasInsideNorm(LstmCell):
    def preactivation(self, gate: str, sums: Value, c: Value) -> Value:
        biases = np.concatenate([self.late_bias[each] for each in "ifzo"])
        result: Value = super().preactivation(gate, sums + biases, c) - self.late_bias[gate]
        return result


class FrozenLane(LstmCell):
    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        return where(np.arange(self.problem.dhc) % 16 == 5, c, super().new_cell(f, c, i, z))


class ShortCell(LstmCell):
    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        return super().new_cell(f, c, i, z).apply(shortened, TF32_BITS)


class NarrowCell(LstmCell):
    def step(self, from_input: Value, state: State) -> State:
        h, c = state
        return super().step(from_input, (h, c.apply(rounded, self.problem.dt)))


def uncentred(problem: Lstm, x: Array, eps: float) -> Array:
    result: Array = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return result


def sample_variance(problem: Lstm, x: Array, eps: float) -> Array:
    result: Array = functions.normalise(x, eps) * np.sqrt(1 - 1 / problem.dhc)
    return result
