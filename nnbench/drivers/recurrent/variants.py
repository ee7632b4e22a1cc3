"""Right recurrent networks: f32 arithmetic in many orders, with any results kept in the problem's type."""

from collections.abc import Callable

import numpy as np

from nnbench.drivers.faults import Compute, Variant, computed_in, reference
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.drivers.recurrent.scales import has_wide_cell
from nnbench.numerics import functions
from nnbench.numerics.accuracy import TF32_BITS
from nnbench.numerics.exact import Emulated
from nnbench.numerics.functions import Activation
from nnbench.numerics.rounding import nudged, rounded, shortened
from nnbench.tensors.arrays import Array, Arrays

# Each hands h on in the problem's type.
SINGLE = Emulated(rounds=("h",))
NARROW_GATES = Emulated(rounds=("h", "c", "gate"))


def serial_product(x: Array, columns: Array) -> Array:
    """Multiply by one chain of fused multiply-adds, from the last column to the first."""
    wide = columns.astype(np.float64)
    total = np.zeros((len(x), wide.shape[1]), np.float32)
    for column in reversed(range(len(wide))):
        total = (total + x[:, column, None] * wide[column]).astype(np.float32)
    return total


def split_product(x: Array, w: Array) -> Array:
    """Multiply by three products of TF32 halves, as tensor cores reach f32's accuracy."""
    x_high = shortened(x, TF32_BITS)
    w_high = shortened(w, TF32_BITS)
    corrections = shortened(x - x_high, TF32_BITS) @ w_high + x_high @ shortened(w - w_high, TF32_BITS)
    result: Array = x_high @ w_high + np.where(np.isfinite(corrections), corrections, 0)
    return result


def one_pass_norm(x: Array, eps: float) -> Array:
    mean = x.mean(-1, keepdims=True)
    variance = np.maximum((x * x).mean(-1, keepdims=True) - mean * mean, 0)
    result: Array = (x - mean) / np.sqrt(variance + eps)
    return result


def tanh_by_sigmoid(x: Array, activation: Activation, clip: float) -> Array:
    if activation[0] != "tanh":
        return functions.activate(x, activation, clip)
    result: Array = 2 * functions.activate(2 * functions.clamp(x, clip), ("sigmoid", 0, 0)) - 1
    return result


def with_biased_activations(ulps: int) -> Compute:
    def activate(x: Array, activation: Activation, clip: float) -> Array:
        return nudged(functions.activate(x, activation, clip), ulps)

    return computed_in(SINGLE.replacing(activate=activate))


def narrow_arithmetic(problem: Recurrent) -> Emulated:
    """Compute as a framework does that runs each operation on 16-bit tensors."""

    def narrow(operation: np.ufunc) -> Callable[[Array, Array], Array]:
        return lambda a, b: rounded(operation(a, b), problem.dt)

    operations = (np.add, np.subtract, np.multiply, np.matmul)
    arithmetic = NARROW_GATES.replacing(**{operation.__name__: narrow(operation) for operation in operations})
    if has_wide_cell(problem):
        # An operation on an f32 tensor and a 16-bit one gives f32.
        return arithmetic.replacing(state_rule=NARROW_GATES.state_rule)
    return arithmetic


def narrow_throughout(problem: Recurrent, inputs: Arrays) -> Arrays:
    return reference(problem, inputs, narrow_arithmetic(problem))


def is_16_bit(problem: Recurrent) -> bool:
    return problem.dt != "f32"


HIGH = with_biased_activations(4)
LOW = with_biased_activations(-4)
ONE_PASS = computed_in(SINGLE.replacing(normalise=one_pass_norm, activate=tanh_by_sigmoid))
# These run beside the reference where the network may be chaotic.
WITNESSES = (HIGH, computed_in(NARROW_GATES), narrow_throughout, ONE_PASS)
VARIANTS = [
    Variant("f32, with blocked products", computed_in(SINGLE)),
    Variant("a serial chain of FMAs", computed_in(SINGLE.replacing(matmul=serial_product))),
    Variant("three products of split operands", computed_in(SINGLE.replacing(matmul=split_product))),
    Variant("tanh from the sigmoid, and any variance in one pass", ONE_PASS),
    Variant("activations 4 ulps high", HIGH),
    Variant("activations 4 ulps low", LOW),
    Variant("16-bit state and gates", computed_in(NARROW_GATES), is_16_bit),
    Variant("every operation rounded to 16 bits", narrow_throughout, is_16_bit),
    Variant("subnormals flushed", computed_in(Emulated(rounds=NARROW_GATES.rounds, flushes=True))),
]
