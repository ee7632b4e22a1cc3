"""What the planner and the launches must know of each cell. cell.cl has the kernels' side."""

import math
from abc import ABC, abstractmethod
from enum import IntEnum

import numpy as np

from nnbench.drivers.elman.problem import Elman
from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.activations import BOUNDED, Activation
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.knobs import Values
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, round_up

SUMS = 4  # that the GPU's recurrences compute for each cell
WIDEST_TILE = 32  # cells
RELU = Activation("relu")


class Kind(IntEnum):
    """As in cell.cl."""

    LSTM = 0
    GATES = 1
    GRU = 2
    ELMAN = 3


def reach_of(activation: Activation) -> float:
    """Its greatest magnitude."""
    if activation.name == "scaledtanh":
        return abs(activation.alpha)
    return 1 if activation.name in BOUNDED else math.inf


def in_fours(channels: Array) -> Array:
    """Every four neighbouring channels of [direction, channel, ...] pose as the gates of one cell."""
    directions, count, *rest = channels.shape
    whole = np.zeros((directions, round_up(count, SUMS), *rest), channels.dtype)
    whole[:, :count] = channels
    return whole.reshape(directions, -1, SUMS, *rest).swapaxes(1, 2)


class Cell(ABC):
    kind: Kind
    outputs = 1  # this and the next two are explained in cell.cl
    rounds = 1
    blends = False
    first_c = "c0"  # the tensor from which c starts, if the problem has it
    # Only the LSTM has other values of these options.
    part = "full"
    couple = "none"
    clip_gates = "ifzo"
    cell_clip = 0.0
    proj_clip = 0.0

    def __init__(self, problem: Recurrent) -> None:
        self.problem = problem

    @property
    def count(self) -> int:
        """Of the cells, as the GPU's recurrences see them."""
        return ceil_div(self.problem.dhc, self.outputs)

    def padded_count(self, channels: int) -> int:
        """The cells for whole tiles, and for an h that is a multiple of that many channels."""
        return round_up(self.count, max(WIDEST_TILE, channels // self.outputs))

    @property
    @abstractmethod
    def reach(self) -> float:
        """The greatest magnitude of what it hands on, apart from any share of h0."""

    @abstractmethod
    def activations(self, direction: int) -> tuple[Activation, ...]:
        """Those for the gates, for the candidate and for c."""

    @abstractmethod
    def as_sums(self, name: str, weights: Array) -> Array:
        """Turns weights by direction, gate and cell into those of the four sums."""

    @property
    def has_usual_activations(self) -> bool:
        p = self.problem
        return p.activations(0) == p.activations(1) == p.usual_act

    @property
    def extras(self) -> int:
        """EXTRAS of activations.cl."""
        p = self.problem
        if not self.has_usual_activations:
            return 2
        inputs = {"peep", "attention"} & set(p.with_)
        return int(any((inputs, p.clip, self.cell_clip, self.proj_clip, self.couple != "none")))

    @property
    def kind_defines(self) -> Values:
        return {"CELL": int(self.kind), "OUTPUTS": self.outputs, "ROUNDS": self.rounds, "BLENDS": self.blends}

    @property
    def defines(self) -> Values:
        """With what the update must allow for in this problem."""
        return {**self.kind_defines, "EXTRAS": self.extras, "PROJECTS": "proj" in self.problem.with_}


class LstmCell(Cell):
    kind = Kind.LSTM

    def __init__(self, problem: Lstm) -> None:
        super().__init__(problem)
        self.part = problem.part
        self.couple = problem.couple
        self.clip_gates = problem.clip_gates
        self.cell_clip = problem.cell_clip
        self.proj_clip = problem.proj_clip

    @property
    def reach(self) -> float:
        return max(reach_of(gates) * reach_of(cell) for gates, _, cell in map(self.activations, (0, 1)))

    def activations(self, direction: int) -> tuple[Activation, ...]:
        return self.problem.activations(direction)

    def as_sums(self, name: str, weights: Array) -> Array:
        return weights

    @property
    def defines(self) -> Values:
        return {**super().defines, "PEEPS": "peep" in self.problem.with_, "SCRATCH": "scratch" in self.problem.out}


class GruCell(Cell):
    kind = Kind.GRU
    blends = True
    first_c = "h0"

    def __init__(self, problem: Gru) -> None:
        super().__init__(problem)
        self.rounds = 1 if problem.lbr else 2

    @property
    def reach(self) -> float:
        """h lies between the old h and the candidate only if the update gate is a fraction."""
        p = self.problem
        if "attention" in p.with_ or not p.has_bounded_state:
            return math.inf
        return max(map(reach_of, p.candidate_functions))

    def activations(self, direction: int) -> tuple[Activation, ...]:
        gates, candidate = self.problem.activations(direction)
        return gates, candidate, candidate

    def as_sums(self, name: str, weights: Array) -> Array:
        """W_n goes to the third sum, and R_n to the fourth."""
        if weights.shape[1] == SUMS:
            return weights
        return np.insert(weights, 2 if name == "r" else 3, 0, axis=1)

    @property
    def defines(self) -> Values:
        return {**super().defines, "ATTENDS": "attention" in self.problem.with_}


class ElmanCell(Cell):
    kind = Kind.ELMAN
    outputs = SUMS

    @property
    def reach(self) -> float:
        return max(map(reach_of, self.problem.act))

    def activations(self, direction: int) -> tuple[Activation, ...]:
        return 3 * self.problem.activations(direction)

    def as_sums(self, name: str, weights: Array) -> Array:
        return in_fours(weights[:, 0])

    @property
    def rectifies(self) -> bool:
        return set(self.problem.act) == {RELU}

    @property
    def has_usual_activations(self) -> bool:
        return super().has_usual_activations or self.rectifies

    @property
    def defines(self) -> Values:
        return {**super().defines, "RECTIFIES": self.rectifies}


def cell_of(problem: Recurrent) -> Cell:
    if isinstance(problem, Lstm):
        return LstmCell(problem)
    if isinstance(problem, Gru):
        return GruCell(problem)
    assert isinstance(problem, Elman)
    return ElmanCell(problem)
