"""Cells, loops over a sequence and rules of arithmetic that each have one thing wrong."""

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.numerics import functions
from nnbench.numerics.rounding import rounded, shortened
from nnbench.numerics.value import Value, where
from nnbench.ref.cells import LstmCell
from nnbench.ref.recurrent import Cell, Network, State, run_sequence
from nnbench.tensors.arrays import Array

TF32_BITS = 11
BF16_BITS = 8


class OldCellAtOutputGate(LstmCell):
    def update(self, products: Value, c: Value) -> State:
        self.old_c = c
        return super().update(products, c)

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


class StaleAtOneStep(LstmCell):
    """The last step reads h before the step before it has written it."""

    problem: Lstm
    steps = 0

    def step(self, from_input: Value, state: State) -> State:
        h, c = state
        earlier_h = self.latest_h if self.steps else h
        self.latest_h: Value = h
        self.steps += 1
        return super().step(from_input, (earlier_h if self.steps == self.problem.t else h, c))


class ResetAfterSixteen(LstmCell):
    steps = 0

    def step(self, from_input: Value, state: State) -> State:
        h, c = state
        if self.steps == 16:
            c = c * 0
        self.steps += 1
        return super().step(from_input, (h, c))


class NeighboursState(LstmCell):
    def step(self, from_input: Value, state: State) -> State:
        h, c = state
        return super().step(from_input, (h.move(lambda h: np.concatenate([h[:-1], h[-2:][:1]])), c))


class FrozenLane(LstmCell):
    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        return where(np.arange(self.problem.dhc) % 16 == 5, c, super().new_cell(f, c, i, z))


class ShortRecurrence(LstmCell):
    def step(self, from_input: Value, state: State) -> State:
        h, c = state
        return super().step(from_input, (h.apply(rounded, "f16"), c))


class ShortCell(LstmCell):
    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        return super().new_cell(f, c, i, z).apply(shortened, TF32_BITS)


class NarrowCell(LstmCell):
    def step(self, from_input: Value, state: State) -> State:
        h, c = state
        return super().step(from_input, (h, c.apply(rounded, self.problem.dt)))


def live_steps(x: Value, lens: Array) -> Array:
    return (np.arange(len(x))[:, None] < lens)[..., None]


def running_on(network: Network, cell: Cell, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    """The final state is that of step T, from inputs of 0 past each row's length."""
    is_live = live_steps(x, lens)
    outputs, state = run_sequence(network, cell, where(is_live, x, 0), state, np.full_like(lens, len(x)))
    return where(is_live, outputs, 0), state


def carrying_forward(network: Network, cell: Cell, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    outputs, state = run_sequence(network, cell, x, state, lens)
    return where(live_steps(x, lens), outputs, state[0]), state


def masking_by_multiplying(network: Network, cell: Cell, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    outputs, state = run_sequence(network, cell, x, state, lens)
    zero_or_nan = x.sum((0, 2))[:, None] * 0
    return outputs + zero_or_nan, tuple(part + zero_or_nan for part in state)


def one_step_short(network: Network, cell: Cell, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    outputs, _ = run_sequence(network, cell, x, state, lens)
    _, earlier_state = run_sequence(network, cell, x, state, np.maximum(lens - 1, 0))
    return outputs, earlier_state


def uncentred(problem: Lstm, x: Array, eps: float) -> Array:
    result: Array = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return result


def sample_variance(problem: Lstm, x: Array, eps: float) -> Array:
    result: Array = functions.normalise(x, eps) * np.sqrt(1 - 1 / problem.dhc)
    return result


def short_operands(problem: Lstm, x: Array, columns: Array) -> Array:
    bits = TF32_BITS if problem.dt == "f32" else BF16_BITS
    return shortened(x, bits) @ shortened(columns, bits)


def narrow_accumulator(problem: Lstm, x: Array, columns: Array) -> Array:
    total = np.zeros((len(x), columns.shape[1]))
    for column, weights in enumerate(columns):
        total = rounded(total + x[:, column, None] * weights, problem.dt)
    return total


def ratio_of_exponentials(name: str, x: Array, right: Array) -> Array:
    up = np.exp(x.astype(np.float32))
    down = np.exp(-x.astype(np.float32))
    wrong: dict[str, Array] = {"tanh": (up - down) / (up + down), "sigmoid": up / (1 + up)}
    return wrong.get(name, right)
