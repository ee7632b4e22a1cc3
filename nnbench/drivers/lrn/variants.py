"""Right LRNs."""

from collections.abc import Callable

import numpy as np

from nnbench.drivers.faults import Compute, Variant, computed_in, reference
from nnbench.drivers.lrn.problem import Lrn
from nnbench.numerics.exact import Emulated, power_by_exp
from nnbench.numerics.functions import Window
from nnbench.numerics.rounding import flushed, nudged, rounded
from nnbench.tensors.arrays import Array, Arrays

F16_SAFE_OMEGA = 1e-4  # omega and its power stay within the range of f16 if k and its power are above this


def tap_by_tap(x: Array, window: Window) -> Array:
    """Add the whole window in one serial sum."""
    borders = [(0, 0)] * x.ndim
    for axis in window.axes:
        borders[axis] = (min(window.below, x.shape[axis] - 1), min(window.above, x.shape[axis] - 1))
    padded = np.pad(x, borders)
    total = np.zeros_like(x)
    for corner in np.ndindex(*(below + 1 + above for below, above in borders)):
        total += padded[tuple(slice(start, start + size) for start, size in zip(corner, x.shape, strict=True))]
    return total


def with_power(power: Callable[[Array, float], Array]) -> Compute:
    return computed_in(Emulated().replacing(power=power))


def by_reciprocal_roots(base: Array, exponent: float) -> Array:
    root: Array = 1 / np.sqrt(base)
    root *= np.sqrt(root)
    return root if exponent < 0 else 1 / root


def flushing(problem: Lrn, inputs: Arrays) -> Arrays:
    arithmetic = Emulated(flushes=True).replacing(may_round=lambda x, type, *_: flushed(x, type))
    return {name: flushed(values, problem.dt) for name, values in reference(problem, inputs, arithmetic).items()}


def keeping_the_scale(problem: Lrn, inputs: Arrays) -> Arrays:
    return with_power(lambda base, exponent: rounded(base**exponent, problem.dt))(problem, inputs)


def trains_in_16_bits(problem: Lrn) -> bool:
    fits = problem.dt != "f16" or problem.k ** max(1, problem.beta) > F16_SAFE_OMEGA
    return problem.backward and problem.dt != "f32" and fits


VARIANTS = [
    Variant("f32, axis by axis", computed_in(Emulated())),
    Variant("f32, one serial sum", computed_in(Emulated().replacing(window_sum=tap_by_tap))),
    Variant("pow as exp of log", with_power(power_by_exp)),
    Variant("pow 16 ulps high", with_power(lambda base, exponent: nudged(base**exponent, 15))),
    Variant("pow 16 ulps low", with_power(lambda base, exponent: nudged(base**exponent, -15))),
    Variant("reciprocal square roots", with_power(by_reciprocal_roots), lambda p: p.beta == 0.75),
    Variant("subnormals flushed", flushing),
    Variant("a 16-bit workspace of omega and dst", computed_in(Emulated(rounds=("omega", "dst"))), trains_in_16_bits),
    Variant("a 16-bit workspace of the scale", keeping_the_scale, trains_in_16_bits),
]
