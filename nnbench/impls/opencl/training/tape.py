"""Lays out the tape of tape.cl."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.recurrent.cells import Kind, cell_of
from nnbench.tensors.layout import ceil_div

BY_OLD_STATE, BY_NEW_C, OLD_C, NEW_C = range(4, 8)
RESET_H = OLD_C
PEEPHOLES = 3
NORMS = 4


class Step(IntEnum):
    """The kinds of step, as in tape.cl."""

    LSTM = 0
    GRU = 1
    TWO_ROUND_GRU = 2
    ELMAN = 3


class Gates(NamedTuple):
    """For each gate of a weight, in the formula's order, the plane of diff_sums that has its sum's gradient."""

    w: tuple[int, ...]
    r: tuple[int, ...]
    b: tuple[int, ...]


# A GRU's planes are those of n, u, r and R_n h. So both W's and R's lie side by side.
GATES = {
    Step.LSTM: Gates(w=(0, 1, 2, 3), r=(0, 1, 2, 3), b=(0, 1, 2, 3)),
    Step.GRU: Gates(w=(1, 2, 0), r=(1, 2, 3), b=(1, 2, 0, 3)),
    Step.TWO_ROUND_GRU: Gates(w=(1, 2, 0), r=(1, 2, 0), b=(1, 2, 0)),
    Step.ELMAN: Gates(w=(0,), r=(0,), b=(0,)),
}


class Tape(NamedTuple):
    kind: Step
    steps: int
    rows: int
    channels: int
    pitch: int
    h_pitch: int
    record_size: int
    diff_size: int
    slopes: int
    unprojected: int
    unnormalised: int
    unclipped: int
    peephole_terms: int
    norm_terms: int
    attends: bool

    @property
    def struct(self) -> Any:
        return np.array((*self, 0), np.int32)

    @property
    def gates(self) -> Gates:
        return GATES[self.kind]


class Planes:
    """Deals out the planes of a row."""

    def __init__(self, count: int) -> None:
        self.count = count

    def take(self, count: int, is_needed: bool) -> int:
        """Returns the first of that many more, or 0."""
        if not is_needed:
            return 0
        self.count += count
        return self.count - count


def kind_of(p: Recurrent) -> Step:
    cell = cell_of(p)
    if cell.kind == Kind.GRU:
        return Step.TWO_ROUND_GRU if cell.rounds == 2 else Step.GRU
    return Step.LSTM if cell.kind == Kind.LSTM else Step.ELMAN


def slope_count(p: Recurrent) -> int:
    last = {
        Step.LSTM: NEW_C if "peep" in p.with_ else BY_NEW_C,
        Step.GRU: BY_NEW_C if "attention" in p.with_ else BY_OLD_STATE,
        Step.TWO_ROUND_GRU: RESET_H,
        Step.ELMAN: 0,
    }
    return last[kind_of(p)] + 1


def tape_for(p: Recurrent, pitch: int, h_pitch: int) -> Tape:
    kind = kind_of(p)
    slopes = slope_count(p)
    record = Planes(slopes)
    unprojected = record.take(1, "proj" in p.with_)
    unnormalised = record.take(NORMS, "ln" in p.with_)
    unclipped = record.take(ceil_div(h_pitch, pitch), "proj" in p.with_ and cell_of(p).proj_clip > 0)
    diffs = Planes(len(GATES[kind].b))
    peephole_terms = diffs.take(PEEPHOLES, "peep" in p.with_)
    norm_terms = diffs.take(2 * NORMS, "ln" in p.with_)
    sizes = p.t, p.mb, p.dhc, pitch, h_pitch, record.count * pitch, diffs.count * pitch, slopes
    planes = unprojected, unnormalised, unclipped, peephole_terms, norm_terms
    return Tape(kind, *sizes, *planes, "attention" in p.with_)
