"""The cells of recurrent networks. Each makes one step from a state to the next."""

from typing import Any, Protocol

import numpy as np

from nnbench.numerics.arithmetic import Recurrence
from nnbench.numerics.functions import Activation
from nnbench.numerics.value import Value, Values, concatenate, map_rows
from nnbench.ref.recurrent import State

PEEPHOLE_GATES = "ifo"  # the order of peep's gate axis, whatever that of the other weights


class LstmOptions(Protocol):
    @property
    def dt(self) -> str: ...
    @property
    def cdt(self) -> str | None: ...
    @property
    def sic(self) -> int: ...
    @property
    def dhc(self) -> int: ...
    @property
    def out(self) -> tuple[str, ...]: ...
    @property
    def gates(self) -> str: ...
    @property
    def couple(self) -> str: ...
    @property
    def clip(self) -> float: ...
    @property
    def clip_gates(self) -> str: ...
    @property
    def cell_clip(self) -> float: ...
    @property
    def proj_clip(self) -> float: ...
    @property
    def ln_eps(self) -> float: ...
    def activations(self, direction: int) -> tuple[Activation, ...]: ...
    def input_width(self, layer: int) -> int: ...


class LstmCell:
    """Its state is (h, c), and its gates are i, f, z and o. docs/lstm.md has the formula."""

    def __init__(self, problem: LstmOptions, weights: Values, layer: int, direction: int, like: Value) -> None:
        """`weights` are this cell's, without the layer's number. `like` is any value of the arithmetic to use."""
        self.problem = problem
        self.gate_function, self.candidate_function, self.cell_function = problem.activations(direction)
        self.gain = self.by_gate(weights.get("ln"), problem.gates)
        self.peephole = self.by_gate(weights.get("peep"), PEEPHOLE_GATES)
        bias = self.in_gate_order(weights.get("b"))
        bias_is_late = bool(self.gain or self.peephole)
        self.late_bias = self.by_gate(bias, "ifzo") if bias_is_late else {}
        self.early_bias = None if bias is None or bias_is_late else bias.reshape(-1)
        if "w" in weights:
            # A kernel may put W x, R h and the bias into one sum.
            terms = problem.input_width(layer) + problem.sic
            self.times_w = self.gate_matrix(weights["w"]).linear(bias, terms)
            self.times_r = self.gate_matrix(weights["r"]).linear(None, terms)
        self.projection_bias = weights.get("projb")
        self.project = weights["proj"].linear(self.projection_bias, problem.dhc) if "proj" in weights else None
        recurrence = Recurrence(
            width=problem.dhc,
            gates_read_state=bool(self.peephole),
            gates_coupled=problem.couple != "none",
            is_stacked=layer > 0,
        )
        self.state_rule = like.arithmetic.state_rule(recurrence)
        self.scratch: Value | None = None  # of the latest step, if the problem asks for it

    @staticmethod
    def by_gate(vectors: Value | None, order: str) -> dict[str, Value]:
        return {} if vectors is None else {gate: vectors[index] for index, gate in enumerate(order)}

    def in_gate_order(self, values: Any, axis: int = 0) -> Any:
        """Bring a gate axis from the problem's order into i, f, z, o."""
        if values is None or self.problem.gates == "ifzo":
            return values
        return np.take(values, [self.problem.gates.index(gate) for gate in "ifzo"], axis)

    def gate_matrix(self, weights: Value) -> Value:
        matrix: Value = self.in_gate_order(weights).reshape(4 * self.problem.dhc, -1)
        return matrix

    def from_input(self, x: Value) -> Value:
        return self.times_w(x)

    def step(self, from_input: Value, state: State) -> State:
        h, c = state
        self.state_rule.begin_step(from_input.operand)
        return self.keep_scratch(map_rows(self.add_and_update, from_input, self.times_r(h), c))

    def add_and_update(self, from_input: Value, from_state: Value, c: Value) -> State:
        return self.update(from_input + from_state, c)

    def keep_scratch(self, results: State) -> State:
        if len(results) > 2:
            self.scratch = results[2]
        return results[:2]

    def with_bias(self, products: Value) -> Value:
        """Add the bias to all four gates at once, where nothing has to come before it."""
        return products if self.early_bias is None else products + self.early_bias

    def preactivation(self, gate: str, sums: Value, c: Value) -> Value:
        """`sums` [N, 4H] is what `with_bias` made of W x + R h."""
        u = sums.columns("ifzo".index(gate) * self.problem.dhc, self.problem.dhc)
        if gate in self.peephole:
            u = u + c * self.peephole[gate]
        if self.gain:
            u = u.normalise(self.problem.ln_eps) * self.gain[gate]
        if self.late_bias:
            u = u + self.late_bias[gate]
        return u.may_round(self.problem.dt, "gate")

    def activate(self, x: Value, function: Activation, clip: float = 0) -> Value:
        return x.activate(function, clip).may_round(self.problem.dt, "gate")

    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        new = f.apply(self.state_rule.update, c.operand, i.operand, z.operand)
        return new.may_round(self.problem.cdt or self.problem.dt, "c")

    def update(self, products: Value, c: Value) -> State:
        """Return the new h and c, and then the scratch if the problem asks for it."""
        problem = self.problem
        sums = self.with_bias(products)
        forget_preactivation = self.preactivation("f", sums, c)
        i = self.activate(self.preactivation("i", sums, c), self.gate_function, problem.clip)
        f = self.activate(forget_preactivation, self.gate_function, problem.clip)
        z = self.activate(self.preactivation("z", sums, c), self.candidate_function, problem.clip)
        if problem.couple == "cifg":
            i = 1 - f
        elif problem.couple == "onnx":
            f = 1 - i
        elif problem.couple == "cldnn":
            i = i * (1 - forget_preactivation)
        c = self.new_cell(f, c, i, z).clamp(problem.cell_clip)
        output_clip = problem.clip if "o" in problem.clip_gates else 0
        o = self.activate(self.preactivation("o", sums, c), self.gate_function, output_clip)
        h = o * self.activate(c, self.cell_function)
        if self.project:
            h = self.project(h)
            if self.projection_bias is not None:
                h = h + self.projection_bias
            h = h.clamp(problem.proj_clip)
        h = h.may_round(problem.dt, "h")
        if "scratch" not in problem.out:
            return h, c
        return h, c, concatenate([c, f, o] if problem.couple == "cifg" else [i, c, f, o], -1)
