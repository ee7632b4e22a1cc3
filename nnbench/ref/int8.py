"""The int8 LSTM and GRU: the cells and loops of floats, with rounded operands. docs/int8.md has the formula."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from nnbench.numerics.value import Value, Values, concatenate, where
from nnbench.ref.cells import Cell, State
from nnbench.ref.quantiser import Grid, Matrix, Quantiser, Scheme, Site, plain
from nnbench.ref.recurrent import (
    Loop,
    Network,
    Stepper,
    initial_state,
    lens_of,
    live_steps,
    run_layers,
    run_sequence,
    weights_of,
)
from nnbench.tensors.arrays import Array
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.types import TYPES


class Int8Network(Network, Scheme, Protocol):
    @property
    def quant(self) -> str: ...
    @property
    def codes(self) -> str: ...
    @property
    def tensors(self) -> dict[str, TensorSpec]: ...


def static_grid(problem: Int8Network, scale: Array, shift: Array) -> Grid:
    return Grid(scale, shift, int(TYPES[problem.codes].least), int(TYPES[problem.codes].greatest))


def steps_of(problem: Int8Network, inputs: Values, kind: str, layer: int, direction: int) -> Array:
    """Return the value of the code 1 in a matrix: one, or one for each of its outputs."""
    if problem.quant == "dynamic":
        return plain(inputs[f"{kind}_step{layer}"][direction])
    return 1 / plain(inputs["proj_scale" if kind == "proj" else "weights_scale"])


def weights_with_steps(problem: Int8Network, inputs: Values, layer: int, direction: int) -> Values:
    """Each matrix gets its steps as a last column, so that they go with their rows when a cell reorders those."""
    weights = dict(weights_of(problem, inputs, 0, layer, direction))
    for kind in weights.keys() & {"w", "r", "proj"}:
        matrix = weights[kind]
        steps = np.broadcast_to(steps_of(problem, inputs, kind, layer, direction), matrix.shape[:-1])
        weights[kind] = matrix.lift(np.concatenate([plain(matrix), steps[..., None]], -1))
    return weights


def delayed(sequence: Value, delays: Array) -> Value:
    """Move each row of [T, N, width] so many steps on, round the end."""
    if not delays.any():
        return sequence
    steps = np.arange(len(sequence))[:, None]
    return sequence[(steps - delays) % len(sequence), np.arange(len(delays))]


class Pass:
    """One direction of one layer: a cell, and the roundings around it."""

    x_grid: Grid
    live: Array  # [T, N, 1]

    def __init__(
        self,
        problem: Int8Network,
        quantiser: Quantiser,
        grid: Grid | None,
        cell_type: type[Cell],
        inputs: Values,
        layer: int,
        direction: int,
    ) -> None:
        """`grid` is None in the dynamic scheme."""
        self.problem = problem
        self.quantiser = quantiser
        self.grid = grid
        self.layer = layer
        self.direction = direction
        self.step_number = 0
        weights = weights_with_steps(problem, inputs, layer, direction)
        self.cell = cell_type(problem, weights, layer, direction, inputs["src"], self.product)

    def site(self, operand: str) -> Site:
        return Site(self.layer, self.direction, self.step_number, operand)

    def on_grid(self, operand: str, values: Value) -> tuple[Value, Grid]:
        """Round the operand of a product, unless that has been done."""
        if operand == "x":
            return values, self.x_grid
        if operand == "h" and self.grid:
            return values, self.grid
        live = self.live[self.step_number]
        grid = self.grid or self.quantiser.grid_of(values, self.site(operand), live)
        return self.quantiser.rounded(values, grid, self.site(operand), live), grid

    def product(self, operand: str, matrix: Value, bias: Value | None, terms: int) -> Callable[[Value], Value]:
        held = plain(matrix)
        multiply = self.quantiser.product(Matrix(operand, held[:, :-1], held[:, -1:]), matrix, bias, terms)
        return lambda values: multiply(*self.on_grid(operand, values))

    def rounded_input(self, x: Value) -> Value:
        """In the dynamic scheme, one range covers the whole sequence. A GRU's attention lies beside it."""
        width = self.problem.input_width(self.layer)
        self.x_grid = self.grid or self.quantiser.grid_of(x[..., :width], self.site("x"), self.live)
        if self.grid:
            return x
        rounded = self.quantiser.rounded(x[..., :width], self.x_grid, self.site("x"), self.live)
        return rounded if x.shape[-1] == width else concatenate([rounded, x[..., width:]], -1)

    def from_input(self, x: Value) -> Value:
        return self.cell.from_input(x)

    def step(self, from_input: Value, state: State) -> State:
        number = self.step_number
        live = self.live[number]
        h, *rest = state
        if number and not self.grid:
            h = self.quantiser.handed_on(h, self.site("new h")._replace(step=number - 1), self.live[number - 1])
        h, *rest = self.cell.step(from_input, (h, *rest))
        if self.grid:
            h = self.quantiser.rounded(h, self.grid, self.site("new h"), live)
        self.step_number += 1
        if live.all():
            return h, *rest
        return tuple(where(live, new, old) for new, old in zip((h, *rest), state, strict=True))

    def run(self, loop: Loop, x: Value, state: State, lens: Array) -> tuple[Value, State]:
        """The rows of a step share a range. So in a reverse pass a short row waits, and all are at the same time."""
        waits = (len(x) - lens) * self.problem.is_reverse(self.direction)
        steps = np.arange(len(x))[:, None]
        is_within = (steps < lens)[..., None]
        self.live = ((steps >= waits) & (steps < waits + lens))[..., None]
        x = self.rounded_input(x if is_within.all() else delayed(where(is_within, x, 0), waits))
        if self.grid:
            h0, *rest = state
            state = (self.quantiser.rounded(h0, self.grid, self.site("h0"), np.ones((len(lens), 1), bool)), *rest)
        outputs, state = loop(self.problem, self, x, state, np.where(lens > 0, waits + lens, 0))
        return where(is_within, delayed(outputs, -waits), 0) if waits.any() else outputs, state


def stored(problem: Int8Network, quantiser: Quantiser, grid: Grid, name: str, values: Value, lens: Array) -> Value:
    """Bring an output of the static scheme into its tensor's type."""
    is_coded = problem.tensors[name].type == problem.codes
    if name != "dst" or problem.dir != "bisum":
        return quantiser.stored_codes(values, grid) if is_coded else values
    # The sum of two codes carries the shift twice.
    grid_of_sums = grid._replace(shift=2 * grid.shift)
    sums = quantiser.stored_codes(values, grid_of_sums)
    is_within = live_steps(problem.t, lens)[..., None, None]
    if is_coded:
        return where(is_within, sums, quantiser.stored_codes(values.lift(0), grid))
    return where(is_within, quantiser.values(sums, grid_of_sums), 0)


def formula(
    problem: Int8Network,
    inputs: Values,
    cell_type: type[Cell],
    loop: Loop = run_sequence,
    quantiser: Quantiser | None = None,
) -> Values:
    """The checker passes its own quantiser. Planted faults may pass another cell or another loop too."""
    chosen = quantiser or Quantiser(problem)
    grid = None
    if problem.quant == "static":
        grid = static_grid(problem, plain(inputs["data_scale"])[0], plain(inputs["data_shift"])[0])
        coded = [name for name in ("src", "h0") if name in inputs and problem.tensors[name].type == problem.codes]
        inputs = {**inputs, **{name: chosen.values(inputs[name], grid) for name in coded}}

    def make_pass(layer: int, direction: int) -> Pass:
        return Pass(problem, chosen, grid, cell_type, inputs, layer, direction)

    def run_pass(network: Network, one: Stepper, x: Value, state: State, lens: Array) -> tuple[Value, State]:
        assert isinstance(one, Pass)
        return one.run(loop, x, state, lens)

    src = inputs["src"]
    lens = lens_of(problem, inputs)
    attention = inputs["attention"][..., np.newaxis] if "attention" in inputs else None
    dst, state = run_layers(problem, make_pass, src, initial_state(problem, inputs, src), lens, run_pass, attention)
    results = {"dst": dst, **dict(zip(problem.states.values(), state, strict=True))}
    if not grid:
        return {name: results[name] for name in problem.outputs}
    return {name: stored(problem, chosen, grid, name, results[name], lens) for name in problem.outputs}
