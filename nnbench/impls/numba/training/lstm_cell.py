"""The LSTM's backward update. It is the epilogue of the recurrent GEMM, or with layer norm a phase of its own.

A gate's gradient is that of its input, so it includes the activation's slope, and goes back through a layer norm.

    d_o = d_h * tanh(c')
    k   = d_c' + d_h * o * (1 - tanh(c')^2) + peephole_o * d_o
    d_i = k * z        d_f = k * c        d_z = k * i
    d_c = k * f + peephole_i * d_i + peephole_f * d_f
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from nnbench.drivers.lstm.problem import LN_EPS
from nnbench.impls.numba.recurrent.buffers import BLOCK, SLOTS
from nnbench.impls.numba.recurrent.cell import CANDIDATE, CELL, GATE
from nnbench.impls.numba.recurrent.epilogues import Patch, patch_at
from nnbench.impls.numba.recurrent.lstm_cell import COUPLINGS, F, I, O, Z
from nnbench.impls.numba.recurrent.stages import LSTM
from nnbench.impls.numba.simd.arithmetic import fma, splat, sqrt
from nnbench.impls.numba.simd.control import branch, for_range, switch
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import Variable, load, store
from nnbench.impls.numba.simd.shuffles import reduce_lanes
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition
from nnbench.impls.numba.training.cell import Cells, GradientArgs, gate_column, sweep
from nnbench.impls.numba.training.slopes import unless_clipped

# Each takes the gradients of the coupled i and f, and the uncoupled i and f's preactivation. It gives the gradients of
# the uncoupled i and f, and what f's preactivation gets directly.
UNCOUPLINGS: dict[str, Callable[[Value, Value, Value, Value], list[Value]]] = {
    "none": lambda d_i, d_f, i, raw_f: [d_i, d_f, splat(0, LANES)],
    "cifg": lambda d_i, d_f, i, raw_f: [splat(0, LANES), d_f - d_i, splat(0, LANES)],
    "onnx": lambda d_i, d_f, i, raw_f: [d_i - d_f, splat(0, LANES), splat(0, LANES)],
    "cldnn": lambda d_i, d_f, i, raw_f: [d_i * (1 - raw_f), d_f, -d_i * i],
}


def weight(cells: Cells, weights: Pointer, gate: Operand) -> Value:
    return load(weights + (cells.vector * BLOCK + gate * LANES), LANES)


def slot(cells: Cells, section: Pointer, gate: Operand) -> Pointer:
    return cells.section(section, SLOTS) + gate * LANES


def c_seen_by(cells: Cells, gate: int) -> Value:
    return cells.load_row(cells.args.c, cells.args.c_stride, cells.new_row if gate == O else cells.old_row)


def recorded(cells: Cells, gate: int) -> Value:
    args = cells.args
    return cells.recorded(args.gates, args.gates_block_stride, gate_column(LSTM, LSTM.slots[gate]))


def gate_input(cells: Cells, gate: int) -> Any:
    """Return R h + W x + peephole * c."""
    args = cells.args
    total = recorded(cells, gate)
    if gate == Z:
        return total

    def with_peephole() -> Value:
        return fma(weight(cells, args.peepholes, gate), c_seen_by(cells, gate), total)

    return branch(args.has_peepholes != 0, with_peephole, lambda: total)


def preactivation(cells: Cells, gate: int) -> Value:
    args = cells.args
    if args.layer_norm:
        normalised = load(slot(cells, args.gain_terms, gate), LANES)
        return fma(normalised, weight(cells, args.gains, gate), weight(cells, args.bias, gate))
    total: Value = gate_input(cells, gate)
    return total + weight(cells, args.bias, gate)


def value_and_slope(cells: Cells, gate: int, clip: Operand) -> list[Value]:
    which = CANDIDATE if gate == Z else GATE
    return cells.gate(which, recorded(cells, gate), partial(preactivation, cells, gate), clip)


def store_gradient(cells: Cells, gate: int, gradient: Value) -> None:
    args = cells.args
    cells.store_slot(args.bias_terms if args.layer_norm else args.d_gates, SLOTS, gate, gradient)


def update_output_gate(cells: Cells) -> None:
    args = cells.args
    o, o_slope = value_and_slope(cells, O, args.output_gate_clip)
    q, q_slope = cells.activate(CELL, c_seen_by(cells, O))
    d_h = branch(args.is_projected != 0, lambda: load(cells.sums, LANES), cells.d_h)
    d_c = cells.by_cell(args.d_c)
    store(d_c, fma(d_h * o, q_slope, load(d_c, LANES)))
    store_gradient(cells, O, d_h * q * o_slope)


def update_other_gates(cells: Cells) -> None:
    args = cells.args
    i, i_slope = value_and_slope(cells, I, args.clip)
    f, f_slope = value_and_slope(cells, F, args.clip)
    z, z_slope = value_and_slope(cells, Z, args.clip)
    d_c = cells.by_cell(args.d_c)
    k = load(d_c, LANES)
    if not args.plain:
        k = unless_clipped(k, c_seen_by(cells, O), args.cell_clip)
    d_i = k * z
    d_f = k * c_seen_by(cells, F)
    if args.plain:
        d_raw_f = d_f * f_slope
    else:
        raw_f = preactivation(cells, F)
        d_i, d_f, direct = switch(args.coupling, [partial(UNCOUPLINGS[name], d_i, d_f, i, raw_f) for name in COUPLINGS])
        i, f = switch(args.coupling, [partial(couple, i, f, raw_f) for couple in COUPLINGS.values()])
        d_raw_f = fma(d_f, f_slope, direct)
    store(d_c, k * f)
    store_gradient(cells, I, d_i * i_slope)
    store_gradient(cells, F, d_raw_f)
    store_gradient(cells, Z, k * i * z_slope)


def update_peepholes(gates: tuple[int, ...], cells: Cells) -> None:
    args = cells.args
    d_c = cells.by_cell(args.d_c)
    for gate in gates:
        gradient = load(slot(cells, args.d_gates, gate), LANES)
        store(d_c, fma(gradient, weight(cells, args.peepholes, gate), load(d_c, LANES)))
        cells.store_slot(args.peephole_terms, SLOTS, gate, gradient * c_seen_by(cells, gate))


class RowNorm:
    """The layer norms of one row, in traced code. The gain's terms hold the normalised inputs until they are due."""

    def __init__(self, args: GradientArgs, step: Value, row: Patch) -> None:
        self.args = args
        self.sweep = partial(sweep, args, step, row)
        self.inverse_stds = stack_array("f32", SLOTS)

    def mean(self, term: Callable[[Cells], Value]) -> Value:
        total = Variable(splat(0, LANES))
        self.sweep(lambda cells: total.set(total.get() + cells.masked(term(cells))))
        return reduce_lanes(total.get(), operator.add) / self.args.cells

    def load(self, cells: Cells, gate: Value) -> Value:
        return load(slot(cells, self.args.gain_terms, gate), LANES)

    def store(self, cells: Cells, gate: Operand, value: Value) -> None:
        store(slot(cells, self.args.gain_terms, gate), cells.masked(value))

    def forward(self) -> None:
        def store_inputs(cells: Cells) -> None:
            for gate in range(SLOTS):
                self.store(cells, gate, gate_input(cells, gate))

        def normalise(gate: Value) -> None:
            def squared_deviation(cells: Cells) -> Value:
                deviation = self.load(cells, gate) - mean
                return deviation * deviation

            mean = self.mean(lambda cells: self.load(cells, gate))
            inverse_std = 1 / sqrt(self.mean(squared_deviation) + LN_EPS)
            self.inverse_stds[gate] = inverse_std
            self.sweep(lambda cells: self.store(cells, gate, (self.load(cells, gate) - mean) * inverse_std))

        self.sweep(store_inputs)
        for_range(0, SLOTS, 1, normalise)

    def backward(self, gate: Value) -> None:
        args = self.args

        def d_gate(cells: Cells) -> Value:
            return load(slot(cells, args.bias_terms, gate), LANES)

        def d_normalised(cells: Cells) -> Value:
            return d_gate(cells) * weight(cells, args.gains, gate)

        def finish(cells: Cells) -> None:
            normalised = self.load(cells, gate)
            d_input = (d_normalised(cells) - mean - normalised * correlation) * self.inverse_stds[gate]
            store(slot(cells, args.d_gates, gate), cells.masked(d_input))
            self.store(cells, gate, d_gate(cells) * normalised)

        mean = self.mean(d_normalised)
        correlation = self.mean(lambda cells: d_normalised(cells) * self.load(cells, gate))
        self.sweep(finish)


@traced
def update_patch(args: GradientArgs, step: Any, fields: tuple[Any, ...]) -> None:
    patch = Patch(*fields)
    norm = RowNorm(args, step, patch)
    if args.layer_norm:
        norm.forward()

    def take_back(update: Callable[[Cells], None], gates: range, peepholes: tuple[int, ...]) -> None:
        sweep(args, step, patch, update)
        if args.layer_norm:
            for_range(gates.start, gates.stop, 1, norm.backward)
        branch(args.has_peepholes != 0, partial(sweep, args, step, patch, partial(update_peepholes, peepholes)))

    # The output gate comes first, since its peephole sees the new c.
    take_back(update_output_gate, gates=range(O, O + 1), peepholes=(O,))
    take_back(update_other_gates, gates=range(I, Z + 1), peepholes=(I, F))


def lstm_gradient_epilogue(args: GradientArgs, step: int, patch: int) -> None:
    update_patch(args, step, patch_at(patch))


def layer_norm_gradient_kernel(args: GradientArgs, step: int, rank: int) -> None:
    """As in the forward pass, this runs after a barrier, and the threads share out the rows."""
    first_row, end_row = partition(args.active_rows[step], rank, args.team_size)
    blocks = (args.cells + args.span * LANES - 1) // (args.span * LANES)
    for row in range(first_row, end_row):
        whole_row = (args.sums, args.sums_block_stride, row, row + 1, 0, blocks, 0)  # the fields of a Patch
        update_patch(args, step, whole_row)
