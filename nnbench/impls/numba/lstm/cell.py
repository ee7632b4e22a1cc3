"""The cell update. It is the epilogue of the recurrent GEMM, or with layer norm a phase of its own.

    gate = sums + W x + peephole * c, normalised if there is a layer norm, plus the bias
    c    = sigmoid(f) * c + sigmoid(i) * tanh(z)
    h    = sigmoid(o) * tanh(c)

Why it is fast: the sums are still in L1, and a sigmoid times a tanh takes a single division. c and h are computed in
separate short sweeps, so that the processor can overlap the long dependency chains of several vectors.
"""

import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from nnbench.drivers.lstm.problem import LN_EPS
from nnbench.impls.numba.lstm.activations import ACTIVATIONS, clamp, sigmoid, tanh
from nnbench.impls.numba.lstm.buffers import BLOCK, F, I, O, Z
from nnbench.impls.numba.lstm.epilogues import Patch, patch_at
from nnbench.impls.numba.lstm.limbs import store_operand
from nnbench.impls.numba.simd.arithmetic import fma, mask_tail, splat, sqrt
from nnbench.impls.numba.simd.control import branch, switch
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import Variable, load, prefetch, store
from nnbench.impls.numba.simd.shuffles import reduce_lanes
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition

# What each of a problem's three activations applies to.
GATE, CANDIDATE, CELL = range(3)
# Each gives the input and forget gates, from their activations and from f's preactivation.
COUPLINGS: dict[str, Callable[[Value, Value, Value], list[Value]]] = {
    "none": lambda i, f, raw_f: [i, f],
    "cifg": lambda i, f, raw_f: [1 - f, f],
    "onnx": lambda i, f, raw_f: [i, 1 - i],
    "cldnn": lambda i, f, raw_f: [i * (1 - raw_f), f],
}


class CellArgs(NamedTuple):
    """The bias, the peepholes and the gains have a block for each vector of cells. A clip that is off is infinite."""

    plain: Constant[bool]  # sigmoid and tanh, with no clip, coupling or saved gates, which cost a little to test for
    layer_norm: Constant[bool]
    cells: int
    active_rows: Pointer  # by step
    wx_first_row: Pointer  # by step
    wx: Pointer  # zeros if the GEMM includes W x
    wx_row_stride: int
    wx_block_stride: int
    c: Pointer
    c_block_stride: int
    h: Pointer
    h_stride: int
    h_first_row: Pointer  # by step
    gates: Pointer  # with layer norm, all of a step's sums; afterwards its gates, if those are saved
    gates_block_stride: int
    saves_gates: int
    bias: Pointer
    has_peepholes: int
    peepholes: Pointer
    gains: Pointer
    activations: Pointer  # three indices into ACTIVATIONS
    activation_parameters: Pointer  # alpha and beta for each
    coupling: int  # an index into COUPLINGS
    clip: float
    output_gate_clip: float
    cell_clip: float
    team_size: int


class CellVector(NamedTuple):
    """One vector of cells in one row, in traced code."""

    args: CellArgs
    row: Value
    block: Value
    sums: Pointer
    wx: Pointer
    next_wx: Pointer  # of the next patch, to be prefetched
    c: Pointer
    h: Pointer

    def load_weight(self, weights: Pointer, gate: int) -> Value:
        return load(weights + (self.block * BLOCK + gate * LANES), LANES)

    def load_sum(self, gate: int) -> Value:
        return load(self.sums + gate * LANES, LANES)

    def masked(self, value: Value) -> Value:
        """Zero the lanes beyond the last cell."""
        return mask_tail(value, self.args.cells - self.block * LANES)

    def gate_input(self, gate: int) -> Any:
        """Return R h + W x + peephole * c."""
        prefetch(self.next_wx + gate * LANES, level=2)
        total = self.load_sum(gate) + load(self.wx + gate * LANES, LANES)
        if gate == Z:
            return total

        def with_peephole() -> Value:
            return fma(self.load_weight(self.args.peepholes, gate), load(self.c, LANES), total)

        return branch(self.args.has_peepholes != 0, with_peephole, lambda: total)

    def preactivation(self, gate: int) -> Value:
        total: Value = self.load_sum(gate) if self.args.layer_norm else self.gate_input(gate)
        return total + self.load_weight(self.args.bias, gate)

    def activate(self, which: int, value: Value, clip: Operand = inf) -> Any:
        """Apply the problem's activation for GATE, CANDIDATE or CELL."""
        x = clamp(value, clip)
        alpha = self.args.activation_parameters[2 * which]
        beta = self.args.activation_parameters[2 * which + 1]
        cases = [partial(activation, x, alpha, beta) for activation in ACTIVATIONS.values()]
        return switch(self.args.activations[which], cases)

    def save_gate(self, gate: int, value: Value) -> None:
        target = self.args.gates + (self.block * self.args.gates_block_stride + self.row * BLOCK + gate * LANES)
        branch(self.args.saves_gates != 0, lambda: store(target, value))

    def update_c(self) -> None:
        args = self.args
        c = load(self.c, LANES)
        raw_i = self.preactivation(I)
        raw_f = self.preactivation(F)
        raw_z = self.preactivation(Z)
        if args.plain:
            store(self.c, fma(sigmoid(raw_f).value, c, sigmoid(raw_i).times(tanh(raw_z))))
            return
        i = self.activate(GATE, raw_i, args.clip)
        f = self.activate(GATE, raw_f, args.clip)
        i, f = switch(args.coupling, [partial(couple, i, f, raw_f) for couple in COUPLINGS.values()])
        z = self.activate(CANDIDATE, raw_z, args.clip)
        store(self.c, clamp(fma(f, c, i * z), args.cell_clip))
        self.save_gate(I, i)
        self.save_gate(F, f)

    def compute_h(self) -> None:
        raw_o = self.preactivation(O)
        c = load(self.c, LANES)
        if self.args.plain:
            store_operand(self.h, self.masked(sigmoid(raw_o).times(tanh(c))))
            return
        o = self.activate(GATE, raw_o, self.args.output_gate_clip)
        store_operand(self.h, self.masked(o * self.activate(CELL, c)))
        self.save_gate(O, o)


def sweep(args: CellArgs, step: Value, patch: Patch, body: Callable[[CellVector], None]) -> None:
    """Run `body` on each vector of cells of a patch."""
    step_wx = args.wx + args.wx_first_row[step] * args.wx_row_stride
    step_h = args.h + args.h_first_row[step] * args.h_stride
    to_next_wx = patch.to_next_patch * args.wx_block_stride

    def visit(row: Value, block: Value, sums: Pointer) -> None:
        wx = step_wx + (block * args.wx_block_stride + row * args.wx_row_stride)
        c = args.c + (block * args.c_block_stride + row * LANES)
        h = step_h + (row * args.h_stride + block * LANES)
        body(CellVector(args, row, block, sums, wx, wx + to_next_wx, c, h))

    patch.for_each(visit)


def normalise(args: CellArgs, step: Value, row: Patch, gates: tuple[int, ...]) -> None:
    """Replace a whole row's sums for these gates by the layer norm of their inputs, without the bias."""

    def means(term: Callable[[CellVector, int], Value]) -> dict[int, Value]:
        totals = {gate: Variable(splat(0, LANES)) for gate in gates}

        def add_terms(vector: CellVector) -> None:
            for gate, total in totals.items():
                total.set(total.get() + vector.masked(term(vector, gate)))

        sweep(args, step, row, add_terms)
        return {gate: reduce_lanes(total.get(), operator.add) / args.cells for gate, total in totals.items()}

    def stored_input(vector: CellVector, gate: int) -> Value:
        store(vector.sums + gate * LANES, vector.gate_input(gate))
        return vector.load_sum(gate)

    def squared_deviation(vector: CellVector, gate: int) -> Value:
        deviation = vector.load_sum(gate) - mean[gate]
        return deviation * deviation

    def rescale(vector: CellVector) -> None:
        for gate in gates:
            value = (vector.load_sum(gate) - mean[gate]) * inverse_std[gate] * vector.load_weight(args.gains, gate)
            store(vector.sums + gate * LANES, value)

    mean = means(stored_input)
    inverse_std = {gate: 1 / sqrt(variance + LN_EPS) for gate, variance in means(squared_deviation).items()}
    sweep(args, step, row, rescale)


@traced
def update_patch(args: CellArgs, step: Any, fields: tuple[Any, ...]) -> None:
    patch = Patch(*fields)
    if args.layer_norm:
        normalise(args, step, patch, (I, F, Z))
    sweep(args, step, patch, CellVector.update_c)
    if args.layer_norm:
        normalise(args, step, patch, (O,))  # only now, since its peephole sees the new c
    sweep(args, step, patch, CellVector.compute_h)


def cell_epilogue(args: CellArgs, step: int, patch: int) -> None:
    update_patch(args, step, patch_at(patch))


def layer_norm_cell_kernel(args: CellArgs, step: int, rank: int) -> None:
    """A layer norm needs all of a row's sums. So this runs after a barrier, and the threads share out the rows."""
    first_row, end_row = partition(args.active_rows[step], rank, args.team_size)
    blocks = (args.cells + LANES - 1) // LANES
    for row in range(first_row, end_row):
        whole_row = (args.gates, args.gates_block_stride, row, row + 1, 0, blocks, 0)  # the fields of a Patch
        update_patch(args, step, whole_row)
