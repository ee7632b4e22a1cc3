"""The LSTM: a `Cell` runs one direction of one layer, and `lstm` joins directions, layers and links."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnbench.drivers.lstm.activations import Activation
from nnbench.drivers.lstm.problem import LN_EPS, Lstm, link_prefix
from nnbench.tensors.arrays import Array, Arrays

ROWS_AT_ONCE = 256  # of the input's product: enough for its speed, and little memory
FUNCTIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "sigmoid": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, a, b: np.tanh(x),
    "relu": lambda x, a, b: np.maximum(x, 0),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "softplus": lambda x, a, b: np.logaddexp(0, x),
    "leakyrelu": lambda x, a, b: np.where(x >= 0, x, a * x),
    "elu": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "thresholdedrelu": lambda x, a, b: np.where(x <= a, 0, x),
    "affine": lambda x, a, b: a * x + b,
    "scaledtanh": lambda x, a, b: a * np.tanh(b * x),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
}


def clamp(values: Array, limit: float) -> Array:
    return np.clip(values, -limit, limit) if limit else values


class Step(NamedTuple):
    h: Array
    c: Array
    i: Array
    f: Array
    o: Array


class Cell:
    """Subclasses may carry more than the value, on leading axes of their own."""

    def __init__(self, problem: Lstm, weights: Arrays, layer: int, direction: int) -> None:
        """`weights` are this cell's, by their bare names, with the gate axis in the order i, f, z, o."""
        self.problem, self.weights, self.layer, self.direction = problem, weights, layer, direction
        self.F, self.G, self.Q = problem.activations(direction)
        self.vectors = {
            name: [self.lift(row[None]) for row in np.atleast_2d(weights[name])]
            for name in weights.keys() & {"b", "peep", "ln", "projb"}
        }

    @staticmethod
    def lift(values: Array) -> Array:
        """From an input to what the cell carries."""
        return values.astype(np.float64)

    def product(self, values: Array, matrix: str) -> Array:
        rows = self.weights[matrix].reshape(-1, values.shape[-1])
        result: Array = (values.reshape(-1, values.shape[-1]) @ rows.T).reshape(*values.shape[:-1], len(rows))
        return result

    def activate(self, activation: Activation, values: Array, clip: float = 0) -> Array:
        return FUNCTIONS[activation.name](clamp(values, clip), activation.alpha, activation.beta)

    def add(self, a: Array, b: Array) -> Array:
        return a + b

    def multiply(self, a: Array, b: Array) -> Array:
        return a * b

    def complement(self, values: Array) -> Array:
        return 1 - values

    def clamp(self, values: Array, limit: float) -> Array:
        return clamp(values, limit)

    def normalise(self, u: Array) -> Array:
        return (u - u.mean(-1, keepdims=True)) / np.sqrt(u.var(-1, keepdims=True) + LN_EPS)  # type: ignore[no-any-return]

    def new_cell(self, f: Array, c: Array, i: Array, z: Array) -> Array:
        return self.add(self.multiply(f, c), self.multiply(i, z))

    def preactivation(self, gate: int, sums: Array, c: Array) -> Array:
        """Gate 0, 1, 2 or 3 (i, f, z or o) from W x + R h, which is [N,4H]."""
        cells = self.problem.dhc
        u = sums[..., gate * cells : (gate + 1) * cells]
        if "peep" in self.weights and gate != 2:
            u = self.add(u, self.multiply(self.vectors["peep"][min(gate, 2)], c))
        if "ln" in self.weights:
            u = self.multiply(self.vectors["ln"][gate], self.normalise(u))
        return self.add(u, self.vectors["b"][gate]) if "b" in self.weights else u

    def update(self, sums: Array, c: Array) -> Step:
        p = self.problem
        a_i, a_f, a_z = (self.preactivation(gate, sums, c) for gate in range(3))
        i, f = self.activate(self.F, a_i, p.clip), self.activate(self.F, a_f, p.clip)
        if p.couple == "cifg":
            i = self.complement(f)
        elif p.couple == "onnx":
            f = self.complement(i)
        elif p.couple == "cldnn":
            i = self.multiply(i, self.complement(a_f))
        c = self.clamp(self.new_cell(f, c, i, self.activate(self.G, a_z, p.clip)), p.cell_clip)
        o = self.activate(self.F, self.preactivation(3, sums, c), p.clip if "o" in p.clip_gates else 0)
        h = self.multiply(o, self.activate(self.Q, c))
        if "proj" in self.weights:
            h = self.product(h, "proj")
            if "projb" in self.weights:
                h = self.add(h, self.vectors["projb"][0])
            h = self.clamp(h, p.proj_clip)
        return Step(h, c, i, f, o)

    def step(self, from_input: Array, h: Array, c: Array) -> Step:
        return self.update(self.add(from_input, self.product(h, "r")), c)

    def run(self, x: Array, h: Array, c: Array, lens: Array) -> tuple[Array, Step]:
        """The output of each step, and the last step with each row's final state."""
        p, stretch = self.problem, max(1, ROWS_AT_ONCE // max(1, len(lens)))
        out, last = np.zeros((*h.shape[:-2], p.t, p.mb, p.dic), h.dtype), Step(h, c, c, c, c)
        for step in range(p.t):
            if step % stretch == 0:
                from_input = self.product(x[..., step : step + stretch, :, :], "w")
            new, live = self.step(from_input[..., step % stretch, :, :], last.h, last.c), (step < lens)[:, None]
            if live.all():
                out[..., step, :, :], last = new.h, new
            else:
                out[..., step, :, :] = np.where(live, new.h, 0)
                last = new._replace(h=np.where(live, new.h, last.h), c=np.where(live, new.c, last.c))
        if p.empty_state == "zero":
            last = Step(*(np.where(lens[:, None] > 0, state, 0) for state in last))
        return out, last


CellType = type[Cell]


def in_gate_order(values: Array, stored: str, wanted: str, axis: int) -> Array:
    return values if stored == wanted else values.take([stored.index(gate) for gate in wanted], axis)


def make_cell(cell_type: CellType, problem: Lstm, inputs: Arrays, link: int, layer: int, direction: int) -> Cell:
    weights = {}
    for name in problem.weights(layer) if problem.part != "elt" else ():
        own = inputs[f"{link_prefix(link)}{name}{layer}"][direction]
        ordered = in_gate_order(own, problem.gates, "ifzo", 0) if name in ("w", "r", "b", "ln") else own
        weights[name] = ordered.astype(np.float64)
    return cell_type(problem, weights, layer, direction)


def mirrored(sequence: Array, lens: Array) -> Array:
    """Each row's first `lens` steps in reverse order."""
    steps = np.arange(sequence.shape[-3])[:, None]
    if (lens == len(steps)).all():
        return sequence[..., ::-1, :, :]
    return sequence[..., np.where(steps < lens, lens - 1 - steps, steps), np.arange(len(lens)), :]


def run_layers(cell_type: CellType, p: Lstm, inputs: Arrays, link: int, h0: Array, c0: Array) -> Arrays:
    lens = inputs.get("lens", np.full(p.mb, p.t))
    outs, finals = [cell_type.lift(inputs["src"])] * p.directions, []
    for layer in range(p.l):
        feeds = [np.concatenate(outs, -1)] * p.directions if layer and p.stack == "concat" else outs
        outs = []
        for d in range(p.directions):
            cell, reverse = make_cell(cell_type, p, inputs, link, layer, d), p.is_reverse(d)
            x = mirrored(feeds[d], lens) if reverse else feeds[d]
            out, last = cell.run(x, h0[..., layer, d, :, :], c0[..., layer, d, :, :], lens)
            by_step = p.rev_out == "step" and layer == p.l - 1
            outs.append(mirrored(out, lens) if reverse and not by_step else out)
            finals.append(last)
    hn, cn = (np.stack(states, -3) for states in list(zip(*finals, strict=True))[:2])
    return {
        "dst": np.stack([cell.add(*outs)] if p.dir == "bisum" else outs, -2),
        "hn": hn.reshape(*hn.shape[:-3], p.l, p.directions, p.mb, p.dic),
        "cn": cn.reshape(c0.shape),
        "scratch": scratch(p, last),
    }


def scratch(problem: Lstm, step: Step) -> Array:
    return np.concatenate([step.i, step.c, step.f, step.o][problem.couple == "cifg" :], -1)


def run_half(cell_type: CellType, p: Lstm, inputs: Arrays, h0: Array, c0: Array) -> Arrays:
    cell, h, c = make_cell(cell_type, p, inputs, 0, 0, 0), h0[..., 0, 0, :, :], c0[..., 0, 0, :, :]
    if p.part == "gemm":
        sums = cell.add(cell.product(cell.lift(inputs["src"][0]), "w"), cell.product(h, "r"))
        return {"gates": np.stack([cell.preactivation("ifzo".index(gate), sums, c) for gate in p.gates], -2)}
    step = cell.update(cell.lift(in_gate_order(inputs["gates"], p.gates, "ifzo", 1).reshape(p.mb, 4 * p.dhc)), c)
    hn, cn = step.h[..., None, None, :, :], step.c[..., None, None, :, :]
    return {"dst": hn.swapaxes(-2, -3), "hn": hn, "cn": cn, "scratch": scratch(p, step)}


def lstm(problem: Lstm, inputs: Arrays, cell_type: CellType = Cell) -> Arrays:
    states = (problem.l, problem.directions, problem.mb)
    h0 = cell_type.lift(inputs.get("h0", np.zeros((*states, problem.sic))))
    c0 = cell_type.lift(inputs.get("c0", np.zeros((*states, problem.dhc))))
    if problem.part != "full":
        results = run_half(cell_type, problem, inputs, h0, c0)
    else:
        results = {"hn": h0, "cn": c0}
        for link in range(problem.chain):
            results = run_layers(cell_type, problem, inputs, link, results["hn"], results["cn"])
    return {name: results[name] for name in problem.outputs}
