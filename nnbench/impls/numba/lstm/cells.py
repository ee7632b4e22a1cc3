"""What follows a product, while its sums are still in the first cache: the cell update, or an addition."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from nnbench.drivers.lstm.problem import LN_EPS
from nnbench.impls.numba.lstm.activations import FUNCTIONS, clamp, sigmoid, tanh
from nnbench.impls.numba.lstm.buffers import BLOCK, put
from nnbench.impls.numba.lstm.products import Patch, patch_at
from nnbench.impls.numba.simd.arithmetic import at_most, fma, keep_first, splat, sqrt
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import Variable, load, prefetch, store
from nnbench.impls.numba.simd.shuffles import fold
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value, branch, repeat, switch
from nnbench.impls.numba.threads import share

I, F, Z, O = range(4)
GATE, CANDIDATE, CELL = range(3)  # the activations
COUPLINGS: dict[str, Callable[[Value, Value, Value], list[Value]]] = {
    "none": lambda i, f, raw_f: [i, f],
    "cifg": lambda i, f, raw_f: [1 - f, f],
    "onnx": lambda i, f, raw_f: [i, 1 - i],
    "cldnn": lambda i, f, raw_f: [i * (1 - raw_f), f],
}


class Cells(NamedTuple):
    """The bias, peepholes and gains have a block for each vector of cells. A clip that is off is infinite."""

    usual: Constant[bool]  # sigmoid and tanh, with no clip, coupling or kept gates: those cost a little to ask about
    normed: Constant[bool]
    cells: int
    live: Pointer
    input_at: Pointer
    inputs: Pointer  # W x, where the product has not added it
    input_row_stride: int
    input_block_stride: int
    c: Pointer
    c_block_stride: int
    output: Pointer
    output_stride: int
    output_at: Pointer
    gates: Pointer  # all of a step's sums, if they are normed; then its gates, if those are kept
    gates_block_stride: int
    keeps_gates: int
    bias: Pointer
    has_peepholes: int
    peepholes: Pointer
    gains: Pointer
    functions: Pointer  # their places in FUNCTIONS
    parameters: Pointer
    coupling: int
    clip: float
    output_clip: float
    cell_clip: float
    members: int


class Spot(NamedTuple):
    """One vector of cells of one row."""

    plan: Cells
    row: Value
    block: Value
    sums: Pointer
    inputs: Pointer
    next_inputs: Pointer  # those of the next patch, to be fetched meanwhile
    c: Pointer
    output: Pointer

    def weight(self, weights: Pointer, gate: int) -> Value:
        return load(weights + (self.block * BLOCK + gate * LANES), LANES)

    def real(self, value: Value) -> Value:
        """Zero where the vector goes beyond the cells."""
        return keep_first(value, self.plan.cells - self.block * LANES)

    def stored(self, gate: int) -> Value:
        return load(self.sums + gate * LANES, LANES)

    def total(self, gate: int) -> Any:
        prefetch(self.next_inputs + gate * LANES, level=2)
        total = self.stored(gate) + load(self.inputs + gate * LANES, LANES)

        def peeping() -> Value:
            return fma(self.weight(self.plan.peepholes, gate), load(self.c, LANES), total)

        return total if gate == Z else branch(self.plan.has_peepholes != 0, peeping, lambda: total)

    def preactivation(self, gate: int) -> Value:
        total: Value = self.stored(gate) if self.plan.normed else self.total(gate)
        return total + self.weight(self.plan.bias, gate)

    def activate(self, which: int, value: Value, clip: Operand = inf) -> Any:
        plan = self.plan
        arguments = clamp(value, clip), *(plan.parameters[2 * which + n] for n in (0, 1))
        return switch(plan.functions[which], [partial(function, *arguments) for function in FUNCTIONS.values()])

    def keep(self, gate: int, value: Value) -> None:
        place = self.plan.gates + (self.block * self.plan.gates_block_stride + self.row * BLOCK + gate * LANES)
        branch(self.plan.keeps_gates != 0, lambda: store(place, value))

    def new_cell(self) -> None:
        plan, c = self.plan, load(self.c, LANES)
        raw_i, raw_f, raw_z = map(self.preactivation, (I, F, Z))
        if plan.usual:
            store(self.c, fma(sigmoid(raw_f).value, c, sigmoid(raw_i).times(tanh(raw_z))))
            return
        i, f = self.activate(GATE, raw_i, plan.clip), self.activate(GATE, raw_f, plan.clip)
        i, f = switch(plan.coupling, [partial(couple, i, f, raw_f) for couple in COUPLINGS.values()])
        store(self.c, clamp(fma(f, c, i * self.activate(CANDIDATE, raw_z, plan.clip)), plan.cell_clip))
        self.keep(I, i)
        self.keep(F, f)

    def new_output(self) -> None:
        raw_o, c = self.preactivation(O), load(self.c, LANES)
        if self.plan.usual:
            put(self.output, self.real(sigmoid(raw_o).times(tanh(c))))
            return
        o = self.activate(GATE, raw_o, self.plan.output_clip)
        put(self.output, self.real(o * self.activate(CELL, c)))
        self.keep(O, o)


def sweep(plan: Cells, step: Value, patch: Patch, action: Callable[[Spot], None]) -> None:
    """An update is several short sweeps, so that the processor can overlap the long chains of several spots."""
    inputs = plan.inputs + plan.input_at[step] * plan.input_row_stride
    output = plan.output + plan.output_at[step] * plan.output_stride
    onwards = patch.onwards * plan.input_block_stride

    def visit(row: Value, block: Value, sums: Pointer) -> None:
        own_inputs = inputs + (block * plan.input_block_stride + row * plan.input_row_stride)
        c = plan.c + (block * plan.c_block_stride + row * LANES)
        own_output = output + (row * plan.output_stride + block * LANES)
        action(Spot(plan, row, block, sums, own_inputs, own_inputs + onwards, c, own_output))

    patch.each(visit)


def normalise(plan: Cells, step: Value, row: Patch, gates: tuple[int, ...]) -> None:
    """Leaves in the sums all that enters these gates but the bias."""

    def means(term: Callable[[Spot, int], Value]) -> dict[int, Value]:
        totals = {gate: Variable(splat(0, LANES)) for gate in gates}

        def add(spot: Spot) -> None:
            for gate, total in totals.items():
                total.set(total.get() + spot.real(term(spot, gate)))

        sweep(plan, step, row, add)
        return {gate: fold(total.get(), operator.add) / plan.cells for gate, total in totals.items()}

    def gather(spot: Spot, gate: int) -> Value:
        store(spot.sums + gate * LANES, spot.total(gate))
        return spot.stored(gate)

    def squared(spot: Spot, gate: int) -> Value:
        deviation = spot.stored(gate) - mean[gate]
        return deviation * deviation

    def rescale(spot: Spot) -> None:
        for gate in gates:
            value = (spot.stored(gate) - mean[gate]) * scale[gate] * spot.weight(plan.gains, gate)
            store(spot.sums + gate * LANES, value)

    mean = means(gather)
    scale = {gate: 1 / sqrt(variance + LN_EPS) for gate, variance in means(squared).items()}
    sweep(plan, step, row, rescale)


@traced
def update_patch(plan: Cells, step: Any, patch: tuple[Any, ...]) -> None:
    for gates, action in ((I, F, Z), Spot.new_cell), ((O,), Spot.new_output):
        if plan.normed:
            normalise(plan, step, Patch(*patch), gates)
        sweep(plan, step, Patch(*patch), action)


def update(plan: Cells, step: int, patch: int) -> None:
    update_patch(plan, step, patch_at(patch))


def update_rows(plan: Cells, step: int, member: int) -> None:
    """A norm needs a whole row's sums, so this is a phase of its own."""
    low, high = share(plan.live[step], member, plan.members)
    blocks = (plan.cells + LANES - 1) // LANES
    for row in range(low, high):
        update_patch(plan, step, (plan.gates, plan.gates_block_stride, row, row + 1, 0, blocks, 0))


class Totals(NamedTuple):
    """A buffer of sums, to which `accumulate` adds."""

    data: Pointer
    block_stride: int
    at: Pointer


@traced
def add_patch(plan: Totals, step: Operand, patch: Patch) -> None:
    totals = plan.data + plan.at[step] * BLOCK

    def visit(row: Value, block: Value, sums: Pointer) -> None:
        place = totals + (block * plan.block_stride + row * BLOCK)
        store(place, load(place, BLOCK) + load(sums, BLOCK))

    Patch(*patch).each(visit)


def accumulate(plan: Totals, step: int, patch: int) -> None:
    add_patch(plan, step, patch_at(patch))


class Affine(NamedTuple):
    width: int
    bias: Pointer
    clip: float
    output: Pointer
    output_stride: int
    output_at: Pointer


@traced
def finish_patch(plan: Affine, step: Operand, patch: Patch) -> None:
    output = plan.output + plan.output_at[step] * plan.output_stride

    def visit(row: Value, block: Value, sums: Pointer) -> None:
        def finish(offset: Value) -> None:
            column = block * BLOCK + offset
            value = clamp(load(sums + offset, LANES) + load(plan.bias + column, LANES), plan.clip)
            put(output + (row * plan.output_stride + column), keep_first(value, plan.width - column))

        repeat(0, at_most(plan.width - block * BLOCK, BLOCK), LANES, finish)

    Patch(*patch).each(visit)


def add_bias(plan: Affine, step: int, patch: int) -> None:
    finish_patch(plan, step, patch_at(patch))
