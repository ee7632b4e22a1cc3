"""What all recurrent networks share: the loop over a sequence, its lengths, two directions, layers and links."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar, Protocol, TypeVar

import numpy as np

from nnbench.numerics.value import Value, Values, concatenate, stack, where
from nnbench.ref.cells import Cell, CellOptions, State
from nnbench.tensors.arrays import Array
from nnbench.tensors.spec import TensorSpec

ROWS_AT_ONCE = 256  # of the input's product: enough for its speed, and little memory
Steps = TypeVar("Steps", Array, Value)  # [T, N, width]


class Network(CellOptions, Protocol):
    states: ClassVar[Mapping[str, str]]

    @property
    def t(self) -> int: ...
    @property
    def mb(self) -> int: ...
    @property
    def chain(self) -> int: ...
    @property
    def outputs(self) -> dict[str, TensorSpec]: ...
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
    def weight_names(self, link: int, layer: int) -> dict[str, str]: ...


class Stepper(Protocol):
    """What a loop needs of a cell."""

    def from_input(self, x: Value) -> Value: ...
    def step(self, from_input: Value, state: State) -> State: ...


Loop = Callable[[Network, Stepper, Value, State, Array], tuple[Value, State]]


def lens_of(network: Network, inputs: Mapping[str, Array] | Values) -> Array:
    """Return each row's length, which is T unless the inputs have `lens`."""
    if "lens" not in inputs:
        return np.full(network.mb, network.t)
    lens = inputs["lens"]
    return lens.arithmetic.values(lens.held) if isinstance(lens, Value) else lens


def live_steps(steps: int, lens: Array) -> Array:
    """Return the mask [T, N] of the steps within each row's length."""
    mask: Array = np.arange(steps)[:, None] < lens
    return mask


def reverse_each(sequence: Steps, lens: Array) -> Steps:
    """Reverse the first `lens` steps of each row."""
    if (lens == len(sequence)).all():
        return sequence[::-1]
    steps = np.arange(len(sequence))[:, None]
    return sequence[np.where(steps < lens, lens - 1 - steps, steps), np.arange(len(lens))]


def run_sequence(network: Network, cell: Stepper, x: Value, state: State, lens: Array) -> tuple[Value, State]:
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
    make_cell: Callable[[int, int], Stepper],
    src: Value,
    initial: State,
    lens: Array,
    loop: Loop = run_sequence,
    beside: Value | None = None,
) -> tuple[Value, State]:
    """Return dst [T, N, D, width] and the final states. Both those and the initial ones are [L, D, N, width].

    `make_cell` takes a layer and a direction. Every layer gets `beside` [T, N, width] as its last input channels.
    """
    below = [src] * network.directions
    finals = []
    for layer in range(network.l):
        if layer and network.stack == "concat" and network.directions > 1:
            below = [concatenate(below, -1)] * network.directions
        if beside is not None:
            below = [concatenate([x, beside], -1) for x in below]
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


def initial_state(network: Network, inputs: Values, like: Value) -> State:
    leading = (network.l, network.directions, network.mb)
    widths = {name: network.sic if name == "h0" else network.dhc for name in network.states}
    return tuple(inputs[name] if name in inputs else like.lift(np.zeros((*leading, widths[name]))) for name in widths)


def weights_of(network: Network, inputs: Values, link: int, layer: int, direction: int) -> Values:
    return {kind: inputs[name][direction] for kind, name in network.weight_names(link, layer).items()}


def run_network(
    network: Network, inputs: Values, cell_type: type[Cell], loop: Loop, beside: Value | None = None
) -> Values:
    """Each link of a chain reads src, and starts from the final state of the link before it."""
    src = inputs["src"]
    latest: list[Cell] = []

    def make_cell(link: int, layer: int, direction: int) -> Cell:
        latest[:] = [cell_type(network, weights_of(network, inputs, link, layer, direction), layer, direction, src)]
        return latest[0]

    lens = lens_of(network, inputs)
    state = initial_state(network, inputs, src)
    for link in range(network.chain):
        dst, state = run_layers(network, partial(make_cell, link), src, state, lens, loop, beside)
    results = {"dst": dst, **dict(zip(network.states.values(), state, strict=True)), **latest[0].leftovers}
    return {name: results[name] for name in network.outputs}
