"""The Elman network: its cell, in the loops of recurrent.py."""

from typing import Any

from nnbench.numerics.arithmetic import Arithmetic
from nnbench.numerics.exact import EXACT
from nnbench.numerics.value import Value, Values, evaluate, map_rows
from nnbench.ref.cells import Cell, CellOptions, State, plus
from nnbench.ref.recurrent import Loop, Network, run_network, run_sequence
from nnbench.tensors.arrays import Arrays


class ElmanCell(Cell):
    """h' = G(W x + R h + b)"""

    def __init__(self, problem: CellOptions, weights: Values, layer: int, direction: int, like: Value) -> None:
        super().__init__(problem, weights, layer, direction, like)
        (self.function,) = problem.activations(direction)
        self.bias = None if self.bias is None else self.bias[0]
        self.times_r = self.gate_matrix(weights["r"]).linear(None, self.terms)

    def step(self, from_input: Value, state: State) -> State:
        (h,) = state
        return map_rows(self.update, from_input, self.times_r(h))

    def update(self, from_input: Value, from_state: Value) -> State:
        problem = self.problem
        preactivation = plus(from_input + from_state, self.bias).may_round(problem.dt, "gate")
        return (preactivation.activate(self.function, problem.clip).may_round(problem.dt, "h"),)


def formula(problem: Network, inputs: Values, cell_type: type[Cell] = ElmanCell, loop: Loop = run_sequence) -> Values:
    """Planted faults pass another cell or another loop."""
    return run_network(problem, inputs, cell_type, loop)


def elman(problem: Network, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> dict[str, Any]:
    return evaluate(formula, problem, inputs, arithmetic)
