"""How large generated weights and states are, so that the state stays small and every option matters."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nnbench.drivers.recurrent.activations import BOUNDED, FRACTIONS, Activation
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.tensors.arrays import Array

THROUGH_ZERO = ("tanh", "softsign", "scaledtanh", "relu", "leakyrelu", "elu")  # these map small numbers to small ones
FAINT = 2**-7  # no signal is made weaker than this, so that f16 holds it and the weights that read it
# What enters gates that can exceed 1 is scaled by these.
BOUNDED_GATE_DAMPING = 0.7
UNBOUNDED_GATE_DAMPING = 0.35


def scale_in_place(values: Array, factors: Array | float) -> None:
    values[...] = values.astype(np.float32) * np.float32(factors)


def has_wide_cell(problem: Recurrent) -> bool:
    """Tell whether an LSTM's cell has to stay in f32, though all else may be rounded to 16 bits."""
    return problem.state_type == "f32" and problem.dt != "f32"


def steepness(functions: Iterable[Activation]) -> float:
    """Return about the greatest slope, or 1 if that is more."""
    return max(max(1, abs(function.alpha) * max(1, abs(function.beta))) for function in functions)


def damping(problem: Recurrent) -> float:
    """Return the scale of what enters the gates, where a gate above 1 would let the state grow without end."""
    gates = problem.gate_functions
    if all(gate.name in FRACTIONS for gate in gates):
        return 1.0
    are_bounded = all(gate.name in BOUNDED for gate in gates)
    return (BOUNDED_GATE_DAMPING if are_bounded else UNBOUNDED_GATE_DAMPING) / steepness(gates)


def preactivation_size(problem: Recurrent) -> float:
    """Under a small clip, much of what enters the gates must still stay below the clip."""
    return damping(problem) * min(1, problem.clip or 1)


def size_after(problem: Recurrent, functions: Iterable[Activation], size: float = 1) -> float:
    """Return the size of the activations' results, beside the usual one. Matrices that read them make up for that."""
    if problem.has_bounded_state and all(function.name in THROUGH_ZERO for function in functions):
        return max(FAINT, size * min(1, 1.3 * preactivation_size(problem)))
    return 1


class Gains(NamedTuple):
    """Of the matrices that read h. Feedback is weakened wherever it could amplify an error."""

    from_below: float  # a layer below gives smaller values than src has
    recurrence: float


def matrix_sizes(problem: Recurrent, layer: int, gains: Gains, output: float) -> dict[str, float]:
    """Return about the standard deviation of W, R and b. `output` is the size of h, beside its usual one."""
    size = preactivation_size(problem)
    input_gain = 1 if layer == 0 else gains.from_below / output
    few_cells_gain = min(1, 0.4 + problem.dhc / 16)
    return {
        "w": size * input_gain / math.sqrt(problem.input_width(layer)),
        "r": size * gains.recurrence * few_cells_gain / output / math.sqrt(problem.sic),
        "b": size * 0.5,
    }
