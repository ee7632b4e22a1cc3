"""What the GEMMs of each kind of cell compute.

A block of a GEMM's columns has four slots, of one vector each. A string names the gate in each slot. A cell with few
gates repeats them, so that a block spans several vectors of cells and the micro-kernels stay wide.
"""

from typing import NamedTuple

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.recurrent.buffers import SLOTS
from nnbench.impls.numba.simd.host import LANES
from nnbench.tensors.layout import ceil_div, round_up

RECURRENT_N = "N"  # R_n h and its bias, which a GRU that is linear before reset keeps apart from W_n x


def span_of(slots: str) -> int:
    """Return the vectors of cells in a block."""
    return slots.count(slots[0])


class Stage(NamedTuple):
    """A product with R that a step needs, and the update of the cells that follows it."""

    slots: str  # of the bias, and of the buffer that gets W x
    w_slots: str  # W x fills the first slots of that buffer
    r_slots: str  # R h belongs to the last ones

    @property
    def cells_per_block(self) -> int:
        return span_of(self.slots) * LANES

    @property
    def first_r_slot(self) -> int:
        return len(self.slots) - len(self.r_slots)

    def blocks(self, cells: int) -> int:
        return ceil_div(cells, self.cells_per_block)


def summed_stage(slots: str) -> Stage:
    """Return a stage that needs only the sum of W x and R h."""
    return Stage(slots, slots, slots)


LSTM = summed_stage("ifzo")
GRU_GATES = summed_stage("urur")
LINEAR_BEFORE_RESET = Stage("nur" + RECURRENT_N, w_slots="nur", r_slots="urn")
PLAIN_SLOTS = "h" * SLOTS  # these leave the columns of a matrix without gates in their order


def single_gate_stage(gate: str, cells: int, team_size: int) -> Stage:
    """Blocks of three slots are as fast as those of four, so this takes whichever leaves a thread less padding."""
    vectors_per_thread = ceil_div(cells, LANES * team_size)
    return summed_stage(gate * min(SLOTS, SLOTS - 1, key=lambda span: round_up(vectors_per_thread, span)))


def stages_of(p: Recurrent, team_size: int) -> tuple[Stage, ...]:
    if isinstance(p, Lstm):
        return (LSTM,)
    if isinstance(p, Gru):
        return (LINEAR_BEFORE_RESET,) if p.lbr else (GRU_GATES, single_gate_stage("n", p.dhc, team_size))
    return (single_gate_stage("h", p.dhc, team_size),)
