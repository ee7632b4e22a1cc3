"""The LSTM's update. It is the epilogue of the recurrent GEMM, or with layer norm a phase of its own.

    gate = sums + W x + peephole * c, normalised if there is a layer norm, plus the bias
    c    = sigmoid(f) * c + sigmoid(i) * tanh(z)
    h    = sigmoid(o) * tanh(c)

A sigmoid times a tanh takes a single division.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from nnbench.drivers.lstm.problem import LN_EPS
from nnbench.impls.numba.recurrent.activations import clamp, sigmoid, tanh
from nnbench.impls.numba.recurrent.cell import CANDIDATE, CELL, GATE, CellArgs, CellVector, sweep
from nnbench.impls.numba.recurrent.epilogues import Patch, patch_at
from nnbench.impls.numba.recurrent.stages import LSTM
from nnbench.impls.numba.simd.arithmetic import fma, splat, sqrt
from nnbench.impls.numba.simd.control import branch, switch
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import Variable, load, store
from nnbench.impls.numba.simd.shuffles import reduce_lanes
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Value
from nnbench.impls.numba.threads import partition

I, F, Z, O = map(LSTM.slots.index, "ifzo")
# Each gives the input and forget gates, from their activations and from f's preactivation.
COUPLINGS: dict[str, Callable[[Value, Value, Value], list[Value]]] = {
    "none": lambda i, f, raw_f: [i, f],
    "cifg": lambda i, f, raw_f: [1 - f, f],
    "onnx": lambda i, f, raw_f: [i, 1 - i],
    "cldnn": lambda i, f, raw_f: [i * (1 - raw_f), f],
}


def gate_input(cells: CellVector, gate: int) -> Any:
    """Return R h + W x + peephole * c."""
    total = cells.load_sum(gate) + cells.load_wx(gate)
    if gate == Z:
        return total

    def with_peephole() -> Value:
        return fma(cells.load_weight(cells.args.peepholes, gate), load(cells.state, LANES), total)

    return branch(cells.args.has_peepholes != 0, with_peephole, lambda: total)


def preactivation(cells: CellVector, gate: int) -> Value:
    total: Value = cells.load_sum(gate) if cells.args.layer_norm else gate_input(cells, gate)
    return total + cells.load_weight(cells.args.bias, gate)


def save_gate(cells: CellVector, gate: int, value: Value) -> None:
    branch(cells.args.saves_gates != 0, lambda: store(cells.gates + gate * LANES, value))


def update_c(cells: CellVector) -> None:
    args = cells.args
    c = load(cells.state, LANES)
    raw_i = preactivation(cells, I)
    raw_f = preactivation(cells, F)
    raw_z = preactivation(cells, Z)
    if args.keeps_gates:
        i = cells.keep(I, sigmoid(raw_i).value)
        f = cells.keep(F, sigmoid(raw_f).value)
        store(cells.state, fma(f, c, i * cells.keep(Z, tanh(raw_z).value)))
        return
    if args.plain:
        store(cells.state, fma(sigmoid(raw_f).value, c, sigmoid(raw_i).times(tanh(raw_z))))
        return
    i = cells.activate(GATE, raw_i, args.clip)
    f = cells.activate(GATE, raw_f, args.clip)
    i, f = switch(args.coupling, [partial(couple, i, f, raw_f) for couple in COUPLINGS.values()])
    z = cells.activate(CANDIDATE, raw_z, args.clip)
    store(cells.state, clamp(fma(f, c, i * z), args.cell_clip))
    save_gate(cells, I, i)
    save_gate(cells, F, f)


def compute_h(cells: CellVector) -> None:
    raw_o = preactivation(cells, O)
    c = load(cells.state, LANES)
    if cells.args.keeps_gates:
        cells.store_output(cells.keep(O, sigmoid(raw_o).value) * tanh(c).value)
        return
    if cells.args.plain:
        cells.store_output(sigmoid(raw_o).times(tanh(c)))
        return
    o = cells.activate(GATE, raw_o, cells.args.output_gate_clip)
    cells.store_output(o * cells.activate(CELL, c))
    save_gate(cells, O, o)


def normalise(args: CellArgs, step: Value, row: Patch, gates: tuple[int, ...]) -> None:
    """Replace a whole row's sums for these gates by the layer norm of their inputs, without the bias."""

    def means(term: Callable[[CellVector, int], Value]) -> dict[int, Value]:
        totals = {gate: Variable(splat(0, LANES)) for gate in gates}

        def add_terms(cells: CellVector) -> None:
            for gate, total in totals.items():
                total.set(total.get() + cells.masked(term(cells, gate)))

        sweep(args, step, row, add_terms)
        return {gate: reduce_lanes(total.get(), operator.add) / args.cells for gate, total in totals.items()}

    def stored_input(cells: CellVector, gate: int) -> Value:
        store(cells.sums + gate * LANES, gate_input(cells, gate))
        return cells.load_sum(gate)

    def squared_deviation(cells: CellVector, gate: int) -> Value:
        deviation = cells.load_sum(gate) - mean[gate]
        return deviation * deviation

    def rescale(cells: CellVector) -> None:
        for gate in gates:
            value = (cells.load_sum(gate) - mean[gate]) * inverse_std[gate] * cells.load_weight(args.gains, gate)
            store(cells.sums + gate * LANES, value)

    mean = means(stored_input)
    inverse_std = {gate: 1 / sqrt(variance + LN_EPS) for gate, variance in means(squared_deviation).items()}
    sweep(args, step, row, rescale)


@traced
def update_patch(args: CellArgs, step: Any, fields: tuple[Any, ...]) -> None:
    patch = Patch(*fields)
    if args.layer_norm:
        normalise(args, step, patch, (I, F, Z))
    sweep(args, step, patch, update_c)
    if args.layer_norm:
        normalise(args, step, patch, (O,))  # only now, since its peephole sees the new c
    sweep(args, step, patch, compute_h)


def lstm_epilogue(args: CellArgs, step: int, patch: int) -> None:
    update_patch(args, step, patch_at(patch))


def layer_norm_cell_kernel(args: CellArgs, step: int, rank: int) -> None:
    """A layer norm needs all of a row's sums. So this runs after a barrier, and the threads share out the rows."""
    first_row, end_row = partition(args.active_rows[step], rank, args.team_size)
    blocks = (args.cells + LANES - 1) // LANES
    for row in range(first_row, end_row):
        whole_row = (args.gates, args.gates_vector_stride, row, row + 1, 0, blocks, 0)  # the fields of a Patch
        update_patch(args, step, whole_row)
