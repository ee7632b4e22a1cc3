"""What all recurrent networks share: the loop over a sequence, its lengths, two directions, and layers."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from nnbench.numerics.value import Value, concatenate, stack, where
from nnbench.tensors.arrays import Array

ROWS_AT_ONCE = 256  # of the input's product: enough for its speed, and little memory
State = tuple[Value, ...]  # h first, each [N, width]
Sequence = TypeVar("Sequence", Array, Value)  # [T, N, width]


class Network(Protocol):
    @property
    def l(self) -> int: ...
    @property
    def dic(self) -> int: ...
    @property
    def dir(self) -> str: ...
    @property
    def directions(self) -> int: ...
    @property
    def stack(self) -> str: ...
    @property
    def rev_out(self) -> str: ...
    @property
    def empty_state(self) -> str: ...

    def is_reverse(self, direction: int) -> bool: ...


class Cell(Protocol):
    """One direction of one layer."""

    def from_input(self, x: Value) -> Value:
        """Return what the rows of x add to the gates. That does not depend on the state."""

    def step(self, from_input: Value, state: State) -> State: ...


Loop = Callable[[Network, Cell, Value, State, Array], tuple[Value, State]]


def reverse_each(sequence: Sequence, lens: Array) -> Sequence:
    """Reverse the first `lens` steps of each row."""
    if (lens == len(sequence)).all():
        return sequence[::-1]
    steps = np.arange(len(sequence))[:, None]
    return sequence[np.where(steps < lens, lens - 1 - steps, steps), np.arange(len(lens))]


def run_sequence(network: Network, cell: Cell, x: Value, state: State, lens: Array) -> tuple[Value, State]:
    """Return h at each step, which is 0 past a row's length, and the state of each row after its last step."""
    steps, rows, width = x.shape
    shortest = lens.min(initial=steps)
    steps_at_once = max(1, ROWS_AT_ONCE // max(1, rows))
    outputs = []
    for first in range(0, steps, steps_at_once):
        count = min(steps_at_once, steps - first)
        from_inputs = cell.from_input(x[first : first + count].reshape(count * rows, width))
        for offset in range(count):
            new_state = cell.step(from_inputs[offset * rows : (offset + 1) * rows], state)
            if first + offset < shortest:
                outputs.append(new_state[0])
                state = new_state
            else:
                is_live = (first + offset < lens)[:, None]
                outputs.append(where(is_live, new_state[0], 0))
                state = tuple(where(is_live, new, old) for new, old in zip(new_state, state, strict=True))
    if network.empty_state == "zero" and not lens.all():
        state = tuple(where(lens[:, None] > 0, part, 0) for part in state)
    return stack(outputs) if outputs else x.lift(np.zeros((0, rows, network.dic))), state


def run_layers(
    network: Network,
    make_cell: Callable[[int, int], Cell],
    src: Value,
    initial: State,
    lens: Array,
    loop: Loop = run_sequence,
) -> tuple[Value, State]:
    """Return dst [T, N, D, width] and the final states. Both those and the initial ones are [L, D, N, width].

    `make_cell` takes a layer and a direction.
    """
    below = [src] * network.directions
    finals = []
    for layer in range(network.l):
        if layer and network.stack == "concat" and network.directions > 1:
            below = [concatenate(below, -1)] * network.directions
        outputs = []
        for direction, x in enumerate(below):
            is_reverse = network.is_reverse(direction)
            state = tuple(part[layer, direction] for part in initial)
            cell = make_cell(layer, direction)
            output, state = loop(network, cell, reverse_each(x, lens) if is_reverse else x, state, lens)
            stays_by_step = network.rev_out == "step" and layer == network.l - 1
            outputs.append(reverse_each(output, lens) if is_reverse and not stays_by_step else output)
            finals.append(state)
        below = outputs
    if network.dir == "bisum":
        below = [below[0] + below[1]]
    dst = below[0][:, :, None] if len(below) == 1 else stack(below, 2)
    by_kind = [stack(parts) for parts in zip(*finals, strict=True)]
    return dst, tuple(parts.reshape(network.l, network.directions, *parts.shape[1:]) for parts in by_kind)
