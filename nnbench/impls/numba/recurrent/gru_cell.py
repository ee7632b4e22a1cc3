"""The GRU's updates.

u = sigmoid(W_u x + R_u h + b_u), and r likewise
n = tanh(W_n x + b_n + r * (R_n h + b_N))     if it is linear before reset: one epilogue
n = tanh(W_n x + b_n + R_n (r * h))           otherwise: an epilogue for u and r * h, and one for n and h
h = v * h + (1 - v) * n                       with v = (1 - attention) * u
"""

from typing import Any

from nnbench.impls.numba.recurrent.cell import CANDIDATE, GATE, CellArgs, CellVector, sweep
from nnbench.impls.numba.recurrent.coding import load_coding
from nnbench.impls.numba.recurrent.epilogues import Patch, patch_at
from nnbench.impls.numba.recurrent.stages import GRU_GATES, LINEAR_BEFORE_RESET, RECURRENT_N, Stage
from nnbench.impls.numba.simd.arithmetic import fma
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, store
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Value


def preactivation(cells: CellVector, stage: Stage, gate: str) -> Value:
    slot = stage.slots.index(gate)
    return cells.load_sum(slot - stage.first_r_slot) + cells.biased_wx(slot)


def gate_value(cells: CellVector, stage: Stage, gate: str) -> Any:
    value = cells.activate(GATE, preactivation(cells, stage, gate), cells.args.clip)
    return cells.keep(stage.slots.index(gate), value)


def old_h(cells: CellVector) -> Value:
    h = load(cells.state, LANES)
    if not cells.args.rounds_state:
        return h
    coding = load_coding(cells.args.coding)
    return coding.value_of(coding.code_of(h))


def blend(cells: CellVector, u: Value, raw_n: Value) -> None:
    args = cells.args
    n = cells.keep(0, cells.activate(CANDIDATE, raw_n, args.clip))  # in any stage, n has the first slot
    v = u * (1 - args.attention[cells.buffer_row * args.attention_stride])
    h = fma(v, old_h(cells), (1 - v) * n)
    store(cells.state, h)
    cells.store_output(h)


@traced
def update_linear_before_reset(args: CellArgs, step: Any, fields: tuple[Any, ...]) -> None:
    stage = LINEAR_BEFORE_RESET

    # The first sweep leaves u and the input of n where the sums were.
    def open_gates(cells: CellVector) -> None:
        u = gate_value(cells, stage, "u")
        r = gate_value(cells, stage, "r")
        recurrent_n = cells.keep(stage.slots.index(RECURRENT_N), preactivation(cells, stage, RECURRENT_N))
        raw_n = fma(r, recurrent_n, cells.biased_wx(stage.slots.index("n")))
        store(cells.sums, u)
        store(cells.sums + LANES, raw_n)

    sweep(args, step, Patch(*fields), open_gates)
    sweep(args, step, Patch(*fields), lambda cells: blend(cells, u=cells.load_sum(0), raw_n=cells.load_sum(1)))


@traced
def update_gates(args: CellArgs, step: Any, fields: tuple[Any, ...]) -> None:
    def open_gates(cells: CellVector) -> None:
        store(cells.gates, gate_value(cells, GRU_GATES, "u"))
        cells.store_output(gate_value(cells, GRU_GATES, "r") * old_h(cells))

    sweep(args, step, Patch(*fields), open_gates)


@traced
def update_state(args: CellArgs, step: Any, fields: tuple[Any, ...]) -> None:
    def update(cells: CellVector) -> None:
        blend(cells, u=load(cells.gates, LANES), raw_n=cells.load_sum(0) + cells.biased_wx(0))

    sweep(args, step, Patch(*fields), update)


def linear_before_reset_epilogue(args: CellArgs, step: int, patch: int) -> None:
    update_linear_before_reset(args, step, patch_at(patch))


def gru_gates_epilogue(args: CellArgs, step: int, patch: int) -> None:
    """gates = u, and output = r * h"""
    update_gates(args, step, patch_at(patch))


def gru_state_epilogue(args: CellArgs, step: int, patch: int) -> None:
    update_state(args, step, patch_at(patch))
