"""What the cells of recurrent networks share. Each makes one step from a state to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np

from nnbench.numerics.functions import Activation
from nnbench.numerics.value import Value, Values

State = tuple[Value, ...]  # h first, each [N, width]
# Takes the name of an operand ("x", "h" or "inner"), and the arguments of `Value.linear`.
Product = Callable[[str, Value, Value | None, int], Callable[[Value], Value]]


def in_floats(operand: str, matrix: Value, bias: Value | None, terms: int) -> Callable[[Value], Value]:
    return matrix.linear(bias, terms)


class CellOptions(Protocol):
    gate_names: ClassVar[str]

    @property
    def dt(self) -> str: ...
    @property
    def sic(self) -> int: ...
    @property
    def dhc(self) -> int: ...
    @property
    def gates(self) -> str: ...
    @property
    def clip(self) -> float: ...
    def activations(self, direction: int) -> tuple[Activation, ...]: ...
    def input_width(self, layer: int) -> int: ...


class Cell(ABC):
    """One direction of one layer."""

    def __init__(
        self,
        problem: CellOptions,
        weights: Values,
        layer: int,
        direction: int,
        like: Value,
        product: Product = in_floats,
    ) -> None:
        """`weights` are this cell's, without the layer's number. `like` is any value of the arithmetic to use."""
        self.problem = problem
        self.bias = self.in_gate_order(weights.get("b"))
        self.leftovers: dict[str, Value] = {}  # further outputs, of the latest step
        # A kernel may put W x, R h and the bias into one sum.
        self.terms = problem.input_width(layer) + problem.sic
        if "w" in weights:
            self.times_w = product("x", self.gate_matrix(weights["w"]), self.bias, self.terms)

    def in_gate_order(self, values: Any, axis: int = 0) -> Any:
        """Bring a gate axis from the problem's order into the formula's. What follows the gates is left out."""
        problem = self.problem
        if values is None or (problem.gates == problem.gate_names and values.shape[axis] == len(problem.gates)):
            return values
        return np.take(values, [problem.gates.index(gate) for gate in problem.gate_names], axis)

    def gate_matrix(self, weights: Value) -> Value:
        matrix: Value = self.in_gate_order(weights).reshape(len(self.problem.gates) * self.problem.dhc, -1)
        return matrix

    def columns_of(self, gate: str, sums: Value) -> Value:
        return sums.columns(self.problem.gate_names.index(gate) * self.problem.dhc, self.problem.dhc)

    def activate(self, x: Value, function: Activation, clip: float = 0) -> Value:
        return x.activate(function, clip).may_round(self.problem.dt, "gate")

    def from_input(self, x: Value) -> Value:
        """Return what the rows of x add to the gates. That does not depend on the state."""
        return self.times_w(x)

    @abstractmethod
    def step(self, from_input: Value, state: State) -> State: ...


def plus(value: Value, bias: Value | None) -> Value:
    return value if bias is None else value + bias
