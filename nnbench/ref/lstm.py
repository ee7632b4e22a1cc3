"""The LSTM: its cell, in the loops of recurrent.py. Or half of one step."""

from typing import Any, Protocol

from nnbench.numerics.arithmetic import Arithmetic, Recurrence
from nnbench.numerics.exact import EXACT
from nnbench.numerics.value import Value, Values, concatenate, evaluate, map_rows, stack
from nnbench.ref.cells import Cell, Product, State, in_floats, plus
from nnbench.ref.recurrent import Loop, Network, initial_state, run_network, run_sequence, weights_of
from nnbench.tensors.arrays import Arrays

PEEPHOLE_GATES = "ifo"  # the order of peep's gate axis, whatever that of the other weights


class LstmNetwork(Network, Protocol):
    @property
    def cdt(self) -> str | None: ...
    @property
    def out(self) -> tuple[str, ...]: ...
    @property
    def couple(self) -> str: ...
    @property
    def clip_gates(self) -> str: ...
    @property
    def cell_clip(self) -> float: ...
    @property
    def proj_clip(self) -> float: ...
    @property
    def ln_eps(self) -> float: ...
    @property
    def part(self) -> str: ...


class LstmCell(Cell):
    """Its state is (h, c), and its gates are i, f, z and o. docs/lstm.md has the formula."""

    problem: LstmNetwork

    def __init__(
        self,
        problem: LstmNetwork,
        weights: Values,
        layer: int,
        direction: int,
        like: Value,
        product: Product = in_floats,
    ) -> None:
        super().__init__(problem, weights, layer, direction, like, product)
        self.gate_function, self.candidate_function, self.cell_function = problem.activations(direction)
        self.gain = self.by_gate(weights.get("ln"), problem.gates)
        self.peephole = self.by_gate(weights.get("peep"), PEEPHOLE_GATES)
        bias_is_late = bool(self.gain or self.peephole)
        self.late_bias = self.by_gate(self.bias, "ifzo") if bias_is_late else {}
        self.early_bias = None if self.bias is None or bias_is_late else self.bias.reshape(-1)
        if "r" in weights:
            self.times_r = product("h", self.gate_matrix(weights["r"]), None, self.terms)
        self.projection_bias = weights.get("projb")
        projection = weights.get("proj")
        self.project = None if projection is None else product("inner", projection, self.projection_bias, problem.dhc)
        recurrence = Recurrence(
            width=problem.dhc,
            gates_read_state=bool(self.peephole),
            gates_coupled=problem.couple != "none",
            is_stacked=layer > 0,
        )
        self.state_rule = like.arithmetic.state_rule(recurrence)

    @staticmethod
    def by_gate(vectors: Value | None, order: str) -> dict[str, Value]:
        return {} if vectors is None else {gate: vectors[index] for index, gate in enumerate(order)}

    def step(self, from_input: Value, state: State) -> State:
        h, c = state
        self.state_rule.begin_step(from_input.operand)
        return self.keep_scratch(map_rows(self.add_and_update, from_input, self.times_r(h), c))

    def add_and_update(self, from_input: Value, from_state: Value, c: Value) -> State:
        return self.update(from_input + from_state, c)

    def keep_scratch(self, results: State) -> State:
        if len(results) > 2:
            self.leftovers["scratch"] = results[2]
        return results[:2]

    def with_bias(self, products: Value) -> Value:
        """Add the bias to all four gates at once, where nothing has to come before it."""
        return plus(products, self.early_bias)

    def preactivation(self, gate: str, sums: Value, c: Value) -> Value:
        """`sums` [N, 4H] is what `with_bias` made of W x + R h."""
        u = self.columns_of(gate, sums)
        if gate in self.peephole:
            u = u + c * self.peephole[gate]
        if self.gain:
            u = u.normalise(self.problem.ln_eps) * self.gain[gate]
        if self.late_bias:
            u = u + self.late_bias[gate]
        return u.may_round(self.problem.dt, "gate")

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
            h = plus(self.project(h), self.projection_bias).clamp(problem.proj_clip)
        h = h.may_round(problem.dt, "h")
        if "scratch" not in problem.out:
            return h, c
        return h, c, concatenate([c, f, o] if problem.couple == "cifg" else [i, c, f, o], -1)


def half_step(problem: LstmNetwork, inputs: Values, cell_type: type[LstmCell]) -> Values:
    is_gemm = problem.part == "gemm"
    first_input = inputs["src" if is_gemm else "gates"]
    cell = cell_type(problem, weights_of(problem, inputs, 0, 0, 0) if is_gemm else {}, 0, 0, first_input)
    h, c = (part[0, 0] for part in initial_state(problem, inputs, first_input))
    if is_gemm:
        sums = cell.with_bias(cell.times_w(first_input[0]) + cell.times_r(h))
        return {"gates": stack([cell.preactivation(gate, sums, c) for gate in problem.gates], 1)}
    gates = cell.in_gate_order(first_input, axis=1).reshape(problem.mb, 4 * problem.dhc)
    h, c = cell.keep_scratch(cell.update(gates, c))
    results = {"dst": h[None, :, None], "hn": h[None, None], "cn": c[None, None], **cell.leftovers}
    return {name: results[name] for name in problem.outputs}


def formula(
    problem: LstmNetwork, inputs: Values, cell_type: type[LstmCell] = LstmCell, loop: Loop = run_sequence
) -> Values:
    """Planted faults pass another cell or another loop."""
    if problem.part == "full":
        return run_network(problem, inputs, cell_type, loop)
    return half_step(problem, inputs, cell_type)


def lstm(problem: LstmNetwork, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> dict[str, Any]:
    return evaluate(formula, problem, inputs, arithmetic)
