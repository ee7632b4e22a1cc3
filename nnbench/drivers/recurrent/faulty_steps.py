"""Steps, loops over a sequence and rules of arithmetic that each have one thing wrong, whatever the cell."""

from collections.abc import Callable

import numpy as np

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.numerics.accuracy import OPERAND_BITS
from nnbench.numerics.rounding import rounded, shortened
from nnbench.numerics.value import Value, where
from nnbench.ref.cells import State
from nnbench.ref.recurrent import Loop, Network, Stepper, live_steps, run_sequence
from nnbench.tensors.arrays import Array

# It gets the state before each step so far, and returns the one that the present step sees.
Misreading = Callable[[Network, list[State]], State]


class Misled:
    """A right cell that is handed a wrong state."""

    def __init__(self, network: Network, cell: Stepper, misreading: Misreading) -> None:
        self.network = network
        self.cell = cell
        self.misreading = misreading
        self.history: list[State] = []

    def from_input(self, x: Value) -> Value:
        return self.cell.from_input(x)

    def step(self, from_input: Value, state: State) -> State:
        self.history.append(state)
        return self.cell.step(from_input, self.misreading(self.network, self.history))


def misled_by(misreading: Misreading) -> Loop:
    return lambda network, cell, *rest: run_sequence(network, Misled(network, cell, misreading), *rest)


def stale_at_the_last_step(network: Network, history: list[State]) -> State:
    """The last step reads h before the step before it has written it."""
    h, *rest = history[-1]
    return (history[-2][0] if 1 < len(history) == network.t else h, *rest)


def reset_after_sixteen(network: Network, history: list[State]) -> State:
    *rest, memory = history[-1]
    return (*rest, memory * 0 if len(history) == 17 else memory)


def neighbours_state(network: Network, history: list[State]) -> State:
    h, *rest = history[-1]
    return (h.move(lambda h: np.concatenate([h[:-1], h[-2:][:1]])), *rest)


def short_recurrence(network: Network, history: list[State]) -> State:
    h, *rest = history[-1]
    return (h.apply(rounded, "f16"), *rest)


def running_on(network: Network, cell: Stepper, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    """The final state is that of step T, from inputs of 0 past each row's length."""
    is_live = live_steps(len(x), lens)[..., None]
    outputs, state = run_sequence(network, cell, where(is_live, x, 0), state, np.full_like(lens, len(x)))
    return where(is_live, outputs, 0), state


def carrying_forward(network: Network, cell: Stepper, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    outputs, state = run_sequence(network, cell, x, state, lens)
    return where(live_steps(len(x), lens)[..., None], outputs, state[0]), state


def masking_by_multiplying(network: Network, cell: Stepper, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    outputs, state = run_sequence(network, cell, x, state, lens)
    zero_or_nan = x.sum((0, 2))[:, None] * 0
    return outputs + zero_or_nan, tuple(part + zero_or_nan for part in state)


def one_step_short(network: Network, cell: Stepper, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    outputs, _ = run_sequence(network, cell, x, state, lens)
    _, earlier_state = run_sequence(network, cell, x, state, np.maximum(lens - 1, 0))
    return outputs, earlier_state


def short_operands(problem: Recurrent, x: Array, columns: Array) -> Array:
    bits = OPERAND_BITS["tf32" if problem.dt == "f32" else "bf16"]
    return shortened(x, bits) @ shortened(columns, bits)


def narrow_accumulator(problem: Recurrent, x: Array, columns: Array) -> Array:
    total = np.zeros((len(x), columns.shape[1]))
    for column, weights in enumerate(columns):
        total = rounded(total + x[:, column, None] * weights, problem.dt)
    return total


def ratio_of_exponentials(name: str, x: Array, right: Array) -> Array:
    up = np.exp(x.astype(np.float32))
    down = np.exp(-x.astype(np.float32))
    wrong: dict[str, Array] = {"tanh": (up - down) / (up + down), "sigmoid": up / (1 + up)}
    return wrong.get(name, right)
