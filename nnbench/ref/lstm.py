"""The LSTM: the loop of recurrent.py around the cell of cells.py, for each link of a chain. Or half of one step."""

from functools import partial
from typing import Any, Protocol

import numpy as np

from nnbench.numerics.arithmetic import Arithmetic
from nnbench.numerics.exact import EXACT
from nnbench.numerics.value import Value, Values, evaluate, stack
from nnbench.ref.cells import LstmCell, LstmOptions
from nnbench.ref.recurrent import Loop, Network, State, run_layers, run_sequence
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.spec import TensorSpec


class LstmNetwork(Network, LstmOptions, Protocol):
    @property
    def t(self) -> int: ...
    @property
    def mb(self) -> int: ...
    @property
    def part(self) -> str: ...
    @property
    def chain(self) -> int: ...
    @property
    def outputs(self) -> dict[str, TensorSpec]: ...
    def weight_names(self, link: int, layer: int) -> dict[str, str]: ...


def initial_state(problem: LstmNetwork, inputs: Values, like: Value) -> State:
    leading = (problem.l, problem.directions, problem.mb)
    widths = {"h0": problem.sic, "c0": problem.dhc}
    return tuple(inputs[name] if name in inputs else like.lift(np.zeros((*leading, widths[name]))) for name in widths)


def half_step(problem: LstmNetwork, inputs: Values, cell: LstmCell, state: State) -> dict[str, Value]:
    h, c = (part[0, 0] for part in state)
    if problem.part == "gemm":
        sums = cell.with_bias(cell.times_w(inputs["src"][0]) + cell.times_r(h))
        return {"gates": stack([cell.preactivation(gate, sums, c) for gate in problem.gates], 1)}
    gates = cell.in_gate_order(inputs["gates"], axis=1).reshape(problem.mb, 4 * problem.dhc)
    h, c = cell.keep_scratch(cell.update(gates, c))
    return {"dst": h[None, :, None], "hn": h[None, None], "cn": c[None, None]}


def formula(
    problem: LstmNetwork, inputs: Values, cell_type: type[LstmCell] = LstmCell, loop: Loop = run_sequence
) -> Values:
    """Planted faults pass another cell or another loop."""
    first_input = inputs["gates" if problem.part == "elt" else "src"]
    latest: list[LstmCell] = []

    def make_cell(link: int, layer: int, direction: int) -> LstmCell:
        names = problem.weight_names(link, layer) if problem.part != "elt" else {}
        weights = {kind: inputs[name][direction] for kind, name in names.items()}
        latest[:] = [cell_type(problem, weights, layer, direction, first_input)]
        return latest[0]

    state = initial_state(problem, inputs, first_input)
    if problem.part == "full":
        lens = np.full(problem.mb, problem.t)
        if "lens" in inputs:
            lens = first_input.arithmetic.values(inputs["lens"].held)
        for link in range(problem.chain):
            dst, state = run_layers(problem, partial(make_cell, link), first_input, state, lens, loop)
        results = {"dst": dst, "hn": state[0], "cn": state[1]}
    else:
        results = half_step(problem, inputs, make_cell(0, 0, 0), state)
    if latest[0].scratch is not None:
        results["scratch"] = latest[0].scratch
    return {name: results[name] for name in problem.outputs}


def lstm(problem: LstmNetwork, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> dict[str, Any]:
    return evaluate(formula, problem, inputs, arithmetic)
