"""Right backward passes: each forward variant with its gradients, and the choices that only a backward pass has."""

import numpy as np

from nnbench.drivers.faults import Variant, computed_in, reference
from nnbench.drivers.recurrent import variants
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.numerics import slopes
from nnbench.numerics.exact import Emulated
from nnbench.numerics.functions import Activation
from nnbench.numerics.rounding import rounded
from nnbench.tensors.arrays import Array, Arrays


def from_rounded_results(problem: Recurrent, arithmetic: Emulated) -> Emulated:
    """The workspace holds the results of the activations, in the problem's type."""

    def slope(x: Array, y: Array, activation: Activation, clip: float) -> Array:
        return rounded(slopes.slope(x, rounded(y, problem.dt), activation, clip), problem.dt)

    return arithmetic.replacing(slope=slope)


def step_by_step(problem: Recurrent, arithmetic: Emulated) -> Emulated:
    """Autograd adds each step's share to a weight's gradient, in that gradient's type."""

    def sum_over_steps(gradients: Array, inputs: Array | None) -> Array:
        total = np.zeros((), np.float32)
        for step in reversed(range(len(gradients))):
            share = gradients[step].sum(0) if inputs is None else gradients[step].T @ inputs[step]
            total = rounded(total + rounded(share, problem.dt), problem.gradient_type)
        return total

    return arithmetic.replacing(sum_over_steps=sum_over_steps)


def narrow_workspace(problem: Recurrent, inputs: Arrays) -> Arrays:
    return reference(problem, inputs, from_rounded_results(problem, variants.NARROW_GATES))


def like_autograd(problem: Recurrent, inputs: Arrays) -> Arrays:
    arithmetic = step_by_step(problem, from_rounded_results(problem, variants.narrow_arithmetic(problem)))
    return reference(problem, inputs, arithmetic)


def mean_slope_at_kinks(x: Array, y: Array, activation: Activation, clip: float) -> Array:
    """JAX splits the gradient of a tie between the two sides."""
    below, above = (slopes.slope(np.nextafter(x, side), y, activation, clip) for side in (-np.inf, np.inf))
    result: Array = (below + above) / 2
    return result


WITNESSES = (variants.HIGH, narrow_workspace, like_autograd, variants.ONE_PASS)
VARIANTS = [
    Variant("slopes from a 16-bit workspace", narrow_workspace, variants.is_16_bit),
    Variant("the weights' gradients are added up step by step", like_autograd),
    Variant("the mean of both slopes at a kink", computed_in(variants.SINGLE.replacing(slope=mean_slope_at_kinks))),
]
