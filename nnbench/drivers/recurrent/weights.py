"""Generated weights: dense, and different for every gate. The fill `special` has weights of its own."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import landmarks, signed
from nnbench.drivers.recurrent.problem import Recurrent, link_prefix
from nnbench.drivers.recurrent.scales import Gains, matrix_sizes, size_after
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.spec import TensorSpec

CANCELLING_CHANNELS = [1, -3]  # of src
PEAK_FACTORS = [-0.9, 0.8]
MEMORY_CELLS = slice(1, None, 4)  # these remember for long
MEMORY_BIASES = (1.5, 3)  # the range of the bias of the gate that keeps their state
HELD_STEPS = 32  # over more steps, cells that only hold their value would only gather errors
HOLDING_BIAS = 4
SATURATING_BIAS = 100
RESTING_GATE = 0.3


def has_cancelling_channels(problem: Recurrent) -> bool:
    """Tell whether two large inputs with equal weights cancel, which a 16-bit accumulator does not survive."""
    return problem.dt != "f32" and problem.slc >= 8 and "src" in problem.inputs


class Weights(ABC):
    """Makes the weights of one problem."""

    def __init__(self, problem: Recurrent, special: bool = False) -> None:
        self.problem = problem
        self.special = special

    @abstractmethod
    def gains(self) -> Gains: ...

    def output_size(self) -> float:
        """Return the size of h, beside its usual one."""
        return size_after(self.problem, self.problem.candidate_functions)

    def sizes(self, layer: int) -> dict[str, float]:
        """Return about the standard deviation of each kind of weight."""
        return matrix_sizes(self.problem, layer, self.gains(), self.output_size())

    def with_peaks(self, rng: Generator, spec: TensorSpec, size: float) -> Array:
        """Give each row most of its weight in one column, so that the loss of a column shows in a wide layer."""
        problem = self.problem
        values = signed(rng, spec.dims, spec.type, 0.2 * size, 0.7 * size)
        width = spec.dims[-1]
        # The candidate's rows show the most, so they get the columns that matter most.
        first = problem.gates.index(problem.candidate) * problem.dhc if len(spec.dims) == 4 else 0
        for matrix in values.reshape(spec.dims[0], -1, width):
            rows = (first + np.arange(len(matrix))) % len(matrix)
            peaks = size * math.sqrt(width) * rng.choice(PEAK_FACTORS, len(rows))
            matrix[rows, landmarks(rng, width, len(rows))] = peaks
        return values

    def draw(self, rng: Generator, kind: str, spec: TensorSpec, size: float) -> Array:
        if self.special and kind in ("w", "r"):
            return self.with_peaks(rng, spec, size)
        return signed(rng, spec.dims, spec.type, 0.4 * size, 1.5 * size)

    def draw_layer(self, rng: Generator, layer: int) -> Arrays:
        sizes = self.sizes(layer)
        return {kind: self.draw(rng, kind, spec, sizes[kind]) for kind, spec in self.problem.weights(layer).items()}

    def put(self, bias: Array, gate: str, cells: slice | int, values: Array | float) -> None:
        bias[:, self.problem.gates.index(gate), cells] = values

    def lower_gates(self, bias: Array) -> None:
        """A gate that rests near 1 would let the state grow without end."""
        problem = self.problem
        gates = [index for index, name in enumerate(problem.gates) if name != problem.candidate]
        for direction, own in enumerate(bias if gates else ()):
            function = problem.activations(direction)[0]
            if function.name == "softplus":
                own[gates] = own[gates].astype(np.float32) - 1
            elif function.name == "affine" and function.alpha:
                own[gates] = own[gates].astype(np.float32) + (RESTING_GATE - function.beta) / function.alpha

    def make_memory_cells(self, rng: Generator, bias: Array) -> None:  # noqa: B027 (a cell without gates has none)
        """Let some cells remember for long. On the fill `special`, they hold what a strong start puts in."""

    def saturate_gates(self, bias: Array) -> None:
        """In each 64 cells, drive every gate far into saturation once in each direction."""
        names = self.problem.gate_names
        for number, gate in enumerate(names * 2):
            turn, index = divmod(number, len(names))
            self.put(bias, gate, slice(2 + 4 * number, -1, 64), SATURATING_BIAS * (-1) ** (index + turn))

    def beyond_wide_clip(self) -> dict[str, float]:
        """Return the biases of one cell's gates, so that even a wide clip cuts somewhere."""
        problem = self.problem
        return {problem.candidate: -2 * problem.clip} if problem.clip >= 1 else {}

    def shape_biases(self, rng: Generator, bias: Array) -> None:
        self.lower_gates(bias)
        if self.problem.has_bounded_state:
            self.make_memory_cells(rng, bias)
            if self.special:
                self.saturate_gates(bias)
        if self.special and self.problem.dhc > 1:
            for gate, value in self.beyond_wide_clip().items():
                self.put(bias, gate, 0, value)

    def of_layer(self, rng: Generator, layer: int) -> Arrays:
        weights = self.draw_layer(rng, layer)
        if "b" in weights:
            self.shape_biases(rng, weights["b"])
        if self.special and layer == 0 and has_cancelling_channels(self.problem):
            shared = 2 * self.sizes(layer)["w"] * rng.uniform(-1, 1, (*weights["w"].shape[:-1], 1))
            weights["w"][..., CANCELLING_CHANNELS] = convert(shared, self.problem.dt)
        return weights

    def generate(self, rng: Generator) -> Arrays:
        problem = self.problem
        if "w0" not in problem.inputs:
            return {}
        return {
            f"{link_prefix(link)}{kind}{layer}": values
            for link in range(problem.chain)
            for layer in range(problem.l)
            for kind, values in self.of_layer(rng, layer).items()
        }
