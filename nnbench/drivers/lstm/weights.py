"""What is an LSTM's own in its generated weights, and in their sizes."""

import math

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import uniform
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.scales import (
    FAINT,
    THROUGH_ZERO,
    Gains,
    has_wide_cell,
    preactivation_size,
    scale_in_place,
    size_after,
)
from nnbench.drivers.recurrent.weights import (
    HELD_STEPS,
    HOLDING_BIAS,
    MEMORY_BIASES,
    MEMORY_CELLS,
    SATURATING_BIAS,
    Weights,
)
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.spec import TensorSpec

SEALED_CELLS = slice(1, None, 16)  # these keep every bit of an f32 cell, which 16 bits would not
USUAL_STATE = 0.4  # about the size of c and of a projected h, without a clip
LARGEST_OUTPUT = 2


def normalises_two_cells(problem: Lstm) -> bool:
    """The norm of two cells is the sign of their difference, which one fill must keep far from 0."""
    return "ln" in problem.with_ and problem.dhc == 2


def alternate_signs(values: Array, axes: int) -> None:
    """Set the signs like a chessboard, over that many last axes."""
    signs = 1 - 2 * (np.indices(values.shape[-axes:]).sum(0) % 2)
    scale_in_place(values, np.sign(values.astype(np.float32)) * signs)


def cell_size(problem: Lstm) -> float:
    """Return the size of z and c, beside their usual one. A clip that always cut would hide every error in z."""
    functions = (*problem.candidate_functions, *problem.cell_functions)
    if problem.cell_clip and all(function.name in THROUGH_ZERO for function in functions):
        return min(1, problem.cell_clip / USUAL_STATE / preactivation_size(problem))
    return 1


def hidden_size(problem: Lstm) -> float:
    """Return the size of o Q(c), beside its usual one."""
    return size_after(problem, problem.cell_functions, cell_size(problem))


class LstmWeights(Weights):
    problem: Lstm

    def gains(self) -> Gains:
        norm_gain = 0.6 if "ln" in self.problem.with_ else 1
        if self.problem.has_bounded_state:
            return Gains(from_below=2.5, recurrence=norm_gain)
        return Gains(from_below=1.5, recurrence=0.4 * norm_gain)

    def output_size(self) -> float:
        """A projection fills half of its clip."""
        problem = self.problem
        if "proj" not in problem.with_:
            return hidden_size(problem)
        return max(FAINT, min(LARGEST_OUTPUT, problem.proj_clip or USUAL_STATE) / USUAL_STATE)

    def sizes(self, layer: int) -> dict[str, float]:
        problem = self.problem
        size = preactivation_size(problem)
        peephole_gain = 0.5 if problem.has_bounded_state else 0.15
        clipped_cell = max(FAINT, min(1, 2 * problem.cell_clip or 1))
        return super().sizes(layer) | {
            "peep": size * peephole_gain / clipped_cell,
            "ln": size,
            "proj": self.output_size() / hidden_size(problem) / math.sqrt(problem.dhc),
            "projb": self.output_size() * 0.15,
        }

    def draw(self, rng: Generator, kind: str, spec: TensorSpec, size: float) -> Array:
        if kind == "ln":
            return uniform(rng, spec.dims, spec.type, 0.5 * size, 1.3 * size)
        if not self.special or kind not in ("w", "r", "proj"):
            return super().draw(rng, kind, spec, size)
        matrix = self.with_peaks(rng, spec, size)
        if normalises_two_cells(self.problem):
            alternate_signs(matrix, 2)
        return matrix

    def draw_layer(self, rng: Generator, layer: int) -> Arrays:
        problem = self.problem
        weights = super().draw_layer(rng, layer)
        if cell_size(problem) < 1:
            setting_the_size = {"ln", "b"} if "ln" in weights else {"w", "r", "b"}
            for name in weights.keys() & setting_the_size:
                scale_in_place(weights[name][:, problem.gates.index("z")], cell_size(problem))
        if self.special and "ln" in weights and problem.dhc <= 4:
            # The norm of so few cells amplifies errors, and one fill must not.
            scale_in_place(weights["r"], 1 / 8)
        return weights

    def make_memory_cells(self, rng: Generator, bias: Array) -> None:
        if not self.special:
            openings = rng.uniform(*MEMORY_BIASES, bias[:, 0, MEMORY_CELLS].shape)
            if self.problem.couple == "onnx":
                self.put(bias, "i", MEMORY_CELLS, -openings)
            else:
                self.put(bias, "f", MEMORY_CELLS, openings)
            return
        if self.problem.t <= HELD_STEPS:
            self.put(bias, "f", MEMORY_CELLS, HOLDING_BIAS)
            self.put(bias, "i", MEMORY_CELLS, -HOLDING_BIAS)
        if has_wide_cell(self.problem):
            self.put(bias, "f", SEALED_CELLS, SATURATING_BIAS)
            self.put(bias, "i", SEALED_CELLS, -SATURATING_BIAS)

    def beyond_wide_clip(self) -> dict[str, float]:
        problem = self.problem
        is_bounded = problem.has_bounded_state
        if problem.clip < 1 and not (problem.cell_clip >= 1 and is_bounded):
            return {}
        beyond = 2 * problem.clip or 8
        return dict.fromkeys("ifo" if is_bounded else "o", beyond) | {"z": -beyond}
