"""The GRU's backward updates. A gate's gradient is that of its input, so it includes the activation's slope.

d_n = d_h * (1 - v)                 with v = (1 - attention) * u
d_u = d_h * (h - n) * (1 - attention)
the old h gets d_h * v, besides what comes through R

d_r = d_n * (R_n h + b_N)           if it is linear before reset: one epilogue; R_n gets d_n * r
d_r = p * h                         otherwise: a second epilogue, of p = d_n R_n; the old h gets p * r too
"""

from typing import Any

from nnbench.impls.numba.recurrent.cell import CANDIDATE, GATE
from nnbench.impls.numba.recurrent.epilogues import Patch, patch_at
from nnbench.impls.numba.recurrent.stages import GRU_GATES, LINEAR_BEFORE_RESET, RECURRENT_N, Stage
from nnbench.impls.numba.simd.arithmetic import fma
from nnbench.impls.numba.simd.control import branch
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, store
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Value
from nnbench.impls.numba.training.cell import Cells, GradientArgs, gate_column, single_gate_column, sweep

SECTION_GATES = "urn"
U, R, N = range(len(SECTION_GATES))
ALL_SLOTS = len(SECTION_GATES)
SLOTS_WITHOUT_N = ALL_SLOTS - 1  # of the section for R, if the reset comes before the product


def recorded(cells: Cells, stage: Stage, gate: str) -> tuple[Value, Value]:
    """Return what the tape has of a gate, and that plus the bias."""
    args = cells.args
    column = gate_column(stage, gate)
    value = cells.recorded(args.gates, args.gates_block_stride, column)
    return value, value + load(args.bias + column(cells), LANES)


def gate(cells: Cells, stage: Stage, name: str) -> list[Value]:
    value, biased = recorded(cells, stage, name)
    return cells.gate(GATE, value, lambda: biased, cells.args.clip)


def unblend(cells: Cells, stage: Stage, recorded_n: Value, raw_n: Value) -> tuple[Value, Value]:
    """Take d_h back through the blend. Return d_u and d_n, which this also stores for W."""
    args = cells.args
    u, u_slope = gate(cells, stage, "u")
    n, n_slope = cells.gate(CANDIDATE, recorded_n, lambda: raw_n, args.clip)
    kept = 1 - args.attention[cells.old_row * args.attention_stride]
    v = u * kept
    d_h = cells.d_h()
    d_v = d_h * (cells.load_row(args.h, args.h_stride, cells.old_row) - n)
    d_u = d_v * kept * u_slope
    d_n = d_h * (1 - v) * n_slope
    store(cells.by_cell(args.carry), d_h * v)
    branch(args.attention_stride != 0, lambda: cells.store_slot(args.attention_terms, 1, 0, -d_v * u))
    cells.store_slot(args.d_gates, ALL_SLOTS, U, d_u)
    cells.store_slot(args.d_gates, ALL_SLOTS, N, d_n)
    return d_u, d_n


@traced
def update_linear_before_reset(args: GradientArgs, step: Any, fields: tuple[Any, ...]) -> None:
    stage = LINEAR_BEFORE_RESET

    def update(cells: Cells) -> None:
        r, r_slope = gate(cells, stage, "r")
        kept, biased = recorded(cells, stage, RECURRENT_N)
        recurrent_n = kept if args.plain else biased
        recorded_n, input_n = recorded(cells, stage, "n")
        d_u, d_n = unblend(cells, stage, recorded_n, fma(r, recurrent_n, input_n))
        d_r = d_n * recurrent_n * r_slope
        cells.store_slot(args.d_gates, ALL_SLOTS, R, d_r)
        for slot, gradient in enumerate((d_u, d_r, d_n * r)):
            cells.store_slot(args.d_recurrent, ALL_SLOTS, slot, gradient)

    sweep(args, step, Patch(*fields), update)


@traced
def update_blend(args: GradientArgs, step: Any, fields: tuple[Any, ...]) -> None:
    def update(cells: Cells) -> None:
        recorded_n = cells.recorded(args.candidate, args.candidate_block_stride, single_gate_column)
        raw_n = recorded_n + load(args.candidate_bias + single_gate_column(cells), LANES)
        d_u, d_n = unblend(cells, GRU_GATES, recorded_n, raw_n)
        cells.store_slot(args.d_recurrent, SLOTS_WITHOUT_N, U, d_u)
        cells.store_slot(args.d_candidate, 1, 0, d_n)

    sweep(args, step, Patch(*fields), update)


@traced
def update_reset(args: GradientArgs, step: Any, fields: tuple[Any, ...]) -> None:
    def update(cells: Cells) -> None:
        r, r_slope = gate(cells, GRU_GATES, "r")
        p = load(cells.sums, LANES)
        d_r = p * cells.load_row(args.h, args.h_stride, cells.old_row) * r_slope
        carry = cells.by_cell(args.carry)
        store(carry, fma(p, r, load(carry, LANES)))
        cells.store_slot(args.d_gates, ALL_SLOTS, R, d_r)
        cells.store_slot(args.d_recurrent, SLOTS_WITHOUT_N, R, d_r)

    sweep(args, step, Patch(*fields), update)


def linear_before_reset_gradient_epilogue(args: GradientArgs, step: int, patch: int) -> None:
    update_linear_before_reset(args, step, patch_at(patch))


def blend_gradient_epilogue(args: GradientArgs, step: int, patch: int) -> None:
    update_blend(args, step, patch_at(patch))


def reset_gradient_epilogue(args: GradientArgs, step: int, patch: int) -> None:
    update_reset(args, step, patch_at(patch))
