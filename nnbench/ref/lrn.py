"""y = x * omega^-beta, where omega = k + alpha / n * (the sum of x^2 over the window)."""

import numpy as np

from nnbench.drivers.lrn.problem import Lrn
from nnbench.tensors.arrays import Array, Arrays


def window_sum(values: Array, axes: tuple[int, ...], below: int, above: int) -> Array:
    """At each place, the sum from `below` places before it to `above` after it, cut off at the borders."""
    for axis in axes:
        source = values.swapaxes(0, axis)
        total = source.copy(order="K")
        for shift in range(1, min(below + 1, len(source))):
            total[shift:] += source[:-shift]
        for shift in range(1, min(above + 1, len(source))):
            total[:-shift] += source[shift:]
        values = total.swapaxes(0, axis)
    return values


def omega(problem: Lrn, x: Array) -> Array:
    return problem.k + problem.alpha / problem.divisor * window_sum(x * x, problem.window_axes, *problem.reach)


def inverse_power(base: Array, beta: float) -> Array:
    if beta == 0.75:  # the usual value, four times as fast
        root = np.sqrt(base)
        return 1 / (root * np.sqrt(root))  # type: ignore[no-any-return]
    return base**-beta


def backward_terms(problem: Lrn, x: Array, dy: Array, base: Array) -> tuple[Array, Array]:
    """diff_src is the first of these less `x` times the second's sum over the mirrored window."""
    direct = dy * inverse_power(base, problem.beta)
    return direct, 2 * problem.alpha * problem.beta / problem.divisor * direct * x / base


def mirrored_sum(problem: Lrn, values: Array) -> Array:
    below, above = problem.reach
    return window_sum(values, problem.window_axes, above, below)


def lrn(problem: Lrn, inputs: Arrays) -> Arrays:
    x = inputs["src"].astype(np.float64)
    base = omega(problem, x)
    if not problem.backward:
        return {"dst": x * inverse_power(base, problem.beta)}
    direct, shared = backward_terms(problem, x, inputs["diff_dst"].astype(np.float64), base)
    return {"diff_src": direct - x * mirrored_sum(problem, shared)}
