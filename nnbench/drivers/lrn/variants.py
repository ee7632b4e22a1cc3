"""Right LRNs, from a model whose every part can be replaced."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnbench.drivers.faults import Variant, flushed, nudged, rounded
from nnbench.drivers.lrn.problem import Lrn
from nnbench.ref.lrn import window_sum
from nnbench.tensors.arrays import Array, Arrays

Window = Callable[[Lrn, Array, int, int], Array]  # the sums from so far below each place to so far above it
Stage = Callable[[Lrn, Array], Array]


def separable(p: Lrn, values: Array, below: int, above: int) -> Array:
    return window_sum(values, p.window_axes, below, above)


def unchanged(p: Lrn, values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Model:
    dtype: Any = np.float64
    load: Stage = unchanged
    square: Stage = lambda p, x: x * x
    window: Window = separable
    mirrored: Window = lambda p, values, below, above: separable(p, values, above, below)
    omega: Stage = unchanged
    power: Stage = lambda p, base: base**-p.beta
    store: Stage = unchanged  # the forward result, which a workspace may keep

    def __call__(self, p: Lrn, inputs: Arrays) -> Arrays:
        x = self.load(p, inputs["src"].astype(self.dtype))
        base = self.omega(p, p.k + p.alpha / p.divisor * self.window(p, self.square(p, x), *p.reach))
        scale = self.power(p, base)
        y = self.store(p, x * scale)
        if not p.backward:
            return {"dst": y}
        dy = self.load(p, inputs["diff_dst"].astype(self.dtype))
        shared = self.mirrored(p, dy * y / base, *p.reach)
        return {"diff_src": dy * scale - 2 * p.alpha * p.beta / p.divisor * x * shared}


def tap_by_tap(p: Lrn, values: Array, below: int, above: int) -> Array:
    """One serial sum over the whole window."""
    reach = [
        (min(below, n - 1), min(above, n - 1)) if axis in p.window_axes else (0, 0) for axis, n in enumerate(p.dims)
    ]
    padded, total = np.pad(values, reach), np.zeros_like(values)
    for corner in np.ndindex(*(low + high + 1 for low, high in reach)):
        total += padded[tuple(slice(at, at + size) for at, size in zip(corner, p.dims, strict=True))]
    return total


def in_type(p: Lrn, values: Array) -> Array:
    return rounded(values, p.dt)


def without_subnormals(p: Lrn, values: Array) -> Array:
    return flushed(values, p.dt)


def trains_in_16_bits(p: Lrn) -> bool:
    """With a small k, omega and its power would leave the range of f16."""
    return p.backward and p.dt != "f32" and (p.dt != "f16" or p.k ** max(1, p.beta) > 1e-4)


VARIANTS = [
    Variant("f32, axis by axis", Model(np.float32)),
    Variant("f32, one serial sum", Model(np.float32, window=tap_by_tap)),
    Variant("pow as exp of log", Model(np.float32, power=lambda p, base: np.exp(-p.beta * np.log(base)))),
    Variant("pow 16 ulps high", Model(np.float32, power=lambda p, base: nudged(base**-p.beta, 15))),
    Variant("pow 16 ulps low", Model(np.float32, power=lambda p, base: nudged(base**-p.beta, -15))),
    Variant(
        "reciprocal square roots",
        Model(np.float32, power=lambda p, base: (root := 1 / np.sqrt(base)) * np.sqrt(root)),
        lambda p: p.beta == 0.75,
    ),
    Variant("subnormals flushed", Model(np.float32, load=without_subnormals, store=without_subnormals)),
    Variant("a 16-bit workspace of omega and dst", Model(np.float32, omega=in_type, store=in_type), trains_in_16_bits),
    Variant(
        "a 16-bit workspace of the scale",
        Model(np.float32, power=lambda p, base: rounded(base**-p.beta, p.dt)),
        trains_in_16_bits,
    ),
]
