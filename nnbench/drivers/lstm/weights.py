"""An LSTM's generated weights: dense, and different for every gate. The fill `special` has weights of its own."""

import math

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import landmarks, signed, uniform
from nnbench.drivers.lstm.problem import Lstm, link_prefix
from nnbench.drivers.lstm.scales import cell_size, has_wide_cell, preactivation_size, scale_in_place, weight_sizes
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.spec import TensorSpec

CANCELLING_CHANNELS = [1, -3]  # of src
PEAK_FACTORS = [-0.9, 0.8]
MEMORY_CELLS = slice(1, None, 4)  # these remember for long
SEALED_CELLS = slice(1, None, 16)  # these keep every bit of an f32 cell, which 16 bits would not
HELD_STEPS = 32  # over more steps, cells that only hold their value would only gather errors
HOLDING_BIAS = 4
SATURATING_BIAS = 100
RESTING_GATE = 0.3


def has_cancelling_channels(problem: Lstm) -> bool:
    """Tell whether two large inputs with equal weights cancel, which a 16-bit accumulator does not survive."""
    return problem.dt != "f32" and problem.slc >= 8 and problem.part != "elt"


def normalises_two_cells(problem: Lstm) -> bool:
    """The norm of two cells is the sign of their difference, which one fill must keep far from 0."""
    return "ln" in problem.with_ and problem.dhc == 2


def alternate_signs(values: Array, axes: int) -> None:
    """Set the signs like a chessboard, over that many last axes."""
    signs = 1 - 2 * (np.indices(values.shape[-axes:]).sum(0) % 2)
    scale_in_place(values, np.sign(values.astype(np.float32)) * signs)


def lower_gates(problem: Lstm, bias: Array) -> None:
    """A forget gate that rests near 1 would let the state grow without end."""
    gates = [problem.gates.index(name) for name in "ifo"]
    for direction, own in enumerate(bias):
        function = problem.activations(direction)[0]
        if function.name == "softplus":
            own[gates] = own[gates].astype(np.float32) - 1
        elif function.name == "affine" and function.alpha:
            own[gates] = own[gates].astype(np.float32) + (RESTING_GATE - function.beta) / function.alpha


def shape_biases(problem: Lstm, bias: Array, rng: Generator, special: bool) -> None:
    def put(gate: str, cells: slice | int, values: Array | float) -> None:
        bias[:, problem.gates.index(gate), cells] = values

    is_bounded = problem.has_bounded_state
    if is_bounded and not special:
        openings = rng.uniform(1.5, 3, bias[:, 0, MEMORY_CELLS].shape)
        if problem.couple == "onnx":
            put("i", MEMORY_CELLS, -openings)
        else:
            put("f", MEMORY_CELLS, openings)
    elif is_bounded:
        if problem.t <= HELD_STEPS:
            # These hold what a strong start puts in.
            put("f", MEMORY_CELLS, HOLDING_BIAS)
            put("i", MEMORY_CELLS, -HOLDING_BIAS)
        if has_wide_cell(problem):
            put("f", SEALED_CELLS, SATURATING_BIAS)
            put("i", SEALED_CELLS, -SATURATING_BIAS)
        # In each 64 cells, every gate is far into saturation once in each direction.
        for number, gate in enumerate("ifzo" * 2):
            put(gate, slice(2 + 4 * number, -1, 64), SATURATING_BIAS * (-1) ** (number + number // 4))
    has_wide_clip = problem.clip >= 1 or (problem.cell_clip >= 1 and is_bounded)
    if special and problem.dhc > 1 and has_wide_clip:
        # Even a wide clip must cut somewhere.
        beyond_clip = 2 * problem.clip or 8
        for gate in "ifzo" if is_bounded else "zo":
            put(gate, 0, -beyond_clip if gate == "z" else beyond_clip)


def with_peaks(problem: Lstm, rng: Generator, spec: TensorSpec, size: float) -> Array:
    """Give each row most of its weight in one column, so that the loss of a column shows in a wide layer."""
    values = signed(rng, spec.dims, spec.type, 0.2 * size, 0.7 * size)
    width = spec.dims[-1]
    # The candidate's rows show the most, so they get the columns that matter most.
    first = problem.gates.index("z") * problem.dhc if len(spec.dims) == 4 else 0
    for matrix in values.reshape(spec.dims[0], -1, width):
        rows = (first + np.arange(len(matrix))) % len(matrix)
        peaks = size * math.sqrt(width) * rng.choice(PEAK_FACTORS, len(rows))
        matrix[rows, landmarks(rng, width, len(rows))] = peaks
    return values


def layer_weights(problem: Lstm, layer: int, rng: Generator, special: bool) -> Arrays:
    sizes = weight_sizes(problem, layer)
    weights = {}
    for name, spec in problem.weights(layer).items():
        if name == "ln":
            size = preactivation_size(problem)
            weights[name] = uniform(rng, spec.dims, spec.type, 0.5 * size, 1.3 * size)
        elif special and name in ("w", "r", "proj"):
            weights[name] = with_peaks(problem, rng, spec, sizes[name])
            if normalises_two_cells(problem):
                alternate_signs(weights[name], 2)
        else:
            weights[name] = signed(rng, spec.dims, spec.type, 0.4 * sizes[name], 1.5 * sizes[name])
    if cell_size(problem) < 1:
        setting_the_size = {"ln", "b"} if "ln" in weights else {"w", "r", "b"}
        for name in weights.keys() & setting_the_size:
            scale_in_place(weights[name][:, problem.gates.index("z")], cell_size(problem))
    if special and "ln" in weights and problem.dhc <= 4:
        # The norm of so few cells amplifies errors, and one fill must not.
        scale_in_place(weights["r"], 1 / 8)
    if "b" in weights:
        lower_gates(problem, weights["b"])
        shape_biases(problem, weights["b"], rng, special)
    if special and layer == 0 and has_cancelling_channels(problem):
        shared = 2 * sizes["w"] * rng.uniform(-1, 1, (*weights["w"].shape[:-1], 1))
        weights["w"][..., CANCELLING_CHANNELS] = convert(shared, problem.dt)
    return weights


def all_weights(problem: Lstm, rng: Generator, special: bool = False) -> Arrays:
    if problem.part == "elt":
        return {}
    return {
        f"{link_prefix(link)}{name}{layer}": values
        for link in range(problem.chain)
        for layer in range(problem.l)
        for name, values in layer_weights(problem, layer, rng, special).items()
    }
