"""The GRU: its cell, in the loops of recurrent.py."""

from typing import Any, Protocol

import numpy as np

from nnbench.numerics.arithmetic import Arithmetic, Recurrence
from nnbench.numerics.exact import EXACT
from nnbench.numerics.functions import Activation
from nnbench.numerics.value import Value, Values, concatenate, evaluate, map_rows
from nnbench.ref.cells import Cell, Product, State, in_floats, plus
from nnbench.ref.recurrent import Loop, Network, run_network, run_sequence
from nnbench.tensors.arrays import Arrays


class GruNetwork(Network, Protocol):
    @property
    def lbr(self) -> bool: ...
    @property
    def with_(self) -> tuple[str, ...]: ...


class GruCell(Cell):
    """Its state is (h,), and its gates are u, r and n. docs/gru.md has the formula.

    The attention comes as one more channel of the input, and goes on as one more column of what that adds.
    """

    problem: GruNetwork

    def __init__(
        self,
        problem: GruNetwork,
        weights: Values,
        layer: int,
        direction: int,
        like: Value,
        product: Product = in_floats,
    ) -> None:
        super().__init__(problem, weights, layer, direction, like, product)
        self.gate_function, self.candidate_function = problem.activations(direction)
        self.has_attention = "attention" in problem.with_
        self.input_bias = None if self.bias is None else self.bias.reshape(-1)
        self.recurrent_bias = weights["b"][-1] if problem.lbr and "b" in weights else None
        recurrent = self.gate_matrix(weights["r"])
        self.times_r = product("h", recurrent[: 2 * problem.dhc], None, self.terms)
        operand_of_n = "h" if problem.lbr else "inner"
        self.times_r_of_n = product(operand_of_n, recurrent[2 * problem.dhc :], self.recurrent_bias, self.terms)
        self.state_rule = like.arithmetic.state_rule(Recurrence(width=problem.dhc, is_stacked=layer > 0))

    def from_input(self, x: Value) -> Value:
        if not self.has_attention:
            return plus(self.times_w(x), self.input_bias)
        return concatenate([plus(self.times_w(x[:, :-1]), self.input_bias), x[:, -1:]], 1)

    def step(self, from_input: Value, state: State) -> State:
        (h,) = state
        self.state_rule.begin_step(from_input.operand)
        keep, reset = map_rows(self.gates, from_input, self.times_r(h))
        return map_rows(self.update, from_input, self.after_reset(reset, h), keep, h)

    def gate(self, name: str, from_input: Value, from_state: Value, function: Activation) -> Value:
        preactivation = (self.columns_of(name, from_input) + from_state).may_round(self.problem.dt, "gate")
        return self.activate(preactivation, function, self.problem.clip)

    def gates(self, from_input: Value, from_state: Value) -> tuple[Value, Value]:
        """Return the share of h that is kept, and the reset gate."""
        update, reset = (
            self.gate(name, from_input, self.columns_of(name, from_state), self.gate_function) for name in "ur"
        )
        return self.attend(update, from_input[:, -1:]) if self.has_attention else update, reset

    def attend(self, update: Value, attention: Value) -> Value:
        keep: Value = (1 - attention) * update
        return keep.may_round(self.problem.dt, "gate")

    def after_reset(self, reset: Value, h: Value) -> Value:
        """Return what the state adds to the candidate."""
        if self.problem.lbr:
            return reset * plus(self.times_r_of_n(h), self.recurrent_bias).may_round(self.problem.dt, "gate")
        return self.times_r_of_n((reset * h).may_round(self.problem.dt, "h"))

    def blend(self, keep: Value, h: Value, candidate: Value) -> Value:
        return keep.apply(self.state_rule.blend, h.operand, candidate.operand)

    def update(self, from_input: Value, from_state: Value, keep: Value, h: Value) -> State:
        candidate = self.gate("n", from_input, from_state, self.candidate_function)
        return (self.blend(keep, h, candidate).may_round(self.problem.dt, "h"),)


def formula(problem: GruNetwork, inputs: Values, cell_type: type[Cell] = GruCell, loop: Loop = run_sequence) -> Values:
    """Planted faults pass another cell or another loop."""
    attention = inputs["attention"][..., np.newaxis] if "attention" in inputs else None
    return run_network(problem, inputs, cell_type, loop, attention)


def gru(problem: GruNetwork, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> dict[str, Any]:
    return evaluate(formula, problem, inputs, arithmetic)
