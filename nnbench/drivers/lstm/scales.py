"""How large an LSTM's generated weights and states are, so that the state stays small and every option matters."""

import math

import numpy as np

from nnbench.drivers.lstm.activations import BOUNDED, FRACTIONS
from nnbench.drivers.lstm.problem import Lstm
from nnbench.tensors.arrays import Array

THROUGH_ZERO = ("tanh", "softsign", "scaledtanh", "relu", "leakyrelu", "elu")  # these map small numbers to small ones
FAINT = 2**-7  # no signal is made weaker than this, so that f16 holds it and the weights that read it
USUAL_STATE = 0.4  # about the size of c and of a projected h, without a clip
LARGEST_OUTPUT = 2
# What enters gates that can exceed 1 is scaled by these.
BOUNDED_GATE_DAMPING = 0.7
UNBOUNDED_GATE_DAMPING = 0.35


def scale_in_place(values: Array, factors: Array | float) -> None:
    values[...] = values.astype(np.float32) * np.float32(factors)


def has_wide_cell(problem: Lstm) -> bool:
    """Tell whether the cell has to stay in f32, though all else may be rounded to 16 bits."""
    return problem.cdt == "f32" and problem.dt != "f32"


def damping(problem: Lstm) -> float:
    """Return the scale of what enters the gates, where a gate above 1 would let the state grow without end."""
    gates = problem.gate_functions
    if all(gate.name in FRACTIONS for gate in gates):
        return 1.0
    steepest = max(max(1, abs(gate.alpha) * max(1, abs(gate.beta))) for gate in gates)
    are_bounded = all(gate.name in BOUNDED for gate in gates)
    return (BOUNDED_GATE_DAMPING if are_bounded else UNBOUNDED_GATE_DAMPING) / steepest


def preactivation_size(problem: Lstm) -> float:
    """Under a small clip, much of what enters the gates must still stay below the clip."""
    return damping(problem) * min(1, problem.clip or 1)


def cell_size(problem: Lstm) -> float:
    """Return the size of z and c, beside their usual one. A clip that always cut would hide every error in z."""
    functions = (*problem.candidate_functions, *problem.cell_functions)
    if problem.cell_clip and all(function.name in THROUGH_ZERO for function in functions):
        return min(1, problem.cell_clip / USUAL_STATE / preactivation_size(problem))
    return 1


def hidden_size(problem: Lstm) -> float:
    """Return the size of o Q(c), beside its usual one. The matrices that read it make up for that."""
    if problem.has_bounded_state and all(function.name in THROUGH_ZERO for function in problem.cell_functions):
        return max(FAINT, cell_size(problem) * min(1, 1.3 * preactivation_size(problem)))
    return 1


def output_size(problem: Lstm) -> float:
    """Return the size of h, beside its usual one. A projection fills half of its clip."""
    if "proj" not in problem.with_:
        return hidden_size(problem)
    return max(FAINT, min(LARGEST_OUTPUT, problem.proj_clip or USUAL_STATE) / USUAL_STATE)


def weight_sizes(problem: Lstm, layer: int) -> dict[str, float]:
    """Return about the standard deviation of each kind of weight."""
    size = preactivation_size(problem)
    output = output_size(problem)
    # A layer below gives smaller values than src has. Feedback is weakened wherever it could amplify an error.
    if problem.has_bounded_state:
        gains = {"from below": 2.5, "recurrence": 1, "peephole": 0.5}
    else:
        gains = {"from below": 1.5, "recurrence": 0.4, "peephole": 0.15}
    input_gain = 1 if layer == 0 else gains["from below"] / output
    few_cells_gain = min(1, 0.4 + problem.dhc / 16)
    norm_gain = 0.6 if "ln" in problem.with_ else 1
    recurrent_gain = gains["recurrence"] * few_cells_gain * norm_gain
    clipped_cell = max(FAINT, min(1, 2 * problem.cell_clip or 1))
    return {
        "w": size * input_gain / math.sqrt(problem.input_width(layer)),
        "r": size * recurrent_gain / output / math.sqrt(problem.sic),
        "b": size * 0.5,
        "peep": size * gains["peephole"] / clipped_cell,
        "proj": output / hidden_size(problem) / math.sqrt(problem.dhc),
        "projb": output * 0.15,
    }


def input_sizes(problem: Lstm) -> dict[str, float]:
    return {
        "src": 1.0,
        "h0": 0.5 * output_size(problem),
        "c0": min(0.8, 2 * problem.cell_clip or 1),
        "gates": 1.2 * preactivation_size(problem),
    }
