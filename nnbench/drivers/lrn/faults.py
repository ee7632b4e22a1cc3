"""Wrong LRNs."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from nnbench.drivers.faults import (
    Compute,
    Fault,
    Probe,
    as_if_plain,
    normal_inputs,
    reference,
    truncating,
    with_options,
    with_rules,
)
from nnbench.drivers.lrn.problem import Lrn
from nnbench.numerics.functions import Window, window_sum
from nnbench.numerics.rounding import rounded, shortened
from nnbench.tensors.arrays import Array, Arrays

WindowSum = Callable[[Lrn, Array, Window], Array]


def probes(problem: Lrn, rng: Generator) -> Iterator[Probe]:
    return ((problem, normal_inputs(problem, rng, scale)) for scale in (100, 1))


def conventions(problem: Lrn) -> Iterator[Lrn]:
    yield from (problem.replace(even=even) for even in ("high", "low", "shrink") if problem.ls % 2 == 0)
    yield from (problem.replace(alg=alg) for alg in ("across", "within"))


def with_window(change: Callable[[Lrn, Window], Window]) -> Compute:
    return with_rules(window_sum=lambda p, x, window: window_sum(x, change(p, window)))


def in_one_pass(rule: WindowSum, transposed: bool) -> Compute:
    """Change the sum of squares alone, or else the gradient's sum alone."""

    def either(p: Lrn, x: Array, window: Window) -> Array:
        return rule(p, x, window) if window.transposed == transposed else window_sum(x, window)

    return with_rules(window_sum=either)


def reaching(more_below: int, more_above: int) -> Compute:
    def change(p: Lrn, window: Window) -> Window:
        return window._replace(below=max(0, window.below + more_below), above=max(0, window.above + more_above))

    return with_window(change)


def padded(mode: Any) -> Compute:
    def rule(p: Lrn, x: Array, window: Window) -> Array:
        borders = [(window.below, window.above) if axis in window.axes else (0, 0) for axis in range(x.ndim)]
        inside = tuple(slice(low, low + size) for (low, _), size in zip(borders, x.shape, strict=True))
        return window_sum(np.pad(x, borders, mode), window)[inside]

    return with_rules(window_sum=rule)


def in_blocks(p: Lrn, x: Array, window: Window) -> Array:
    axis = window.axes[-1]
    blocks = np.split(x, range(16, p.dims[axis], 16), axis)
    return np.concatenate([window_sum(block, window) for block in blocks], axis)


def across_images(p: Lrn, x: Array, window: Window) -> Array:
    return window_sum(x.reshape(p.mb * p.ic, -1), window._replace(axes=(0,))).reshape(p.dims)


def shrinking_divisor(p: Lrn, x: Array, window: Window) -> Array:
    return window_sum(x, window) / window_sum(np.ones_like(x), window) * p.divisor


def running_sum(p: Lrn, x: Array, window: Window) -> Array:
    """Add the tap that enters and subtract the one that leaves, in f32."""
    squares = np.moveaxis(x.astype(np.float32), 1, 0)
    changes = np.concatenate([squares, np.zeros_like(squares, shape=(window.above, *squares.shape[1:]))])
    size = window.below + 1 + window.above
    changes[size:] -= changes[: max(0, len(changes) - size)].copy()
    return np.moveaxis(np.cumsum(changes, 0)[window.above :], 0, 1)


def without(where: Callable[[Lrn], Any]) -> Compute:
    """Leave some elements out of every window."""

    def square(p: Lrn, x: Array) -> Array:
        squares = x * x
        squares[where(p)] = 0
        return squares

    return with_rules(square=square)


def partial_vector_copied(p: Lrn, base: Array, exponent: float) -> Array:
    scale = base**exponent
    scale.reshape(p.mb, p.ic, -1)[..., scale[0, 0].size // 8 * 8 :] = 1
    return scale


def dividing_by_src(p: Lrn, inputs: Arrays) -> Arrays:
    return {"diff_src": np.where(inputs["src"] == 0, np.nan, reference(p, inputs)["diff_src"])}


def skipping_zeros(p: Lrn, inputs: Arrays) -> Arrays:
    is_written = (inputs["src"] != 0).any(1, keepdims=True)
    return {name: np.where(is_written, values, np.nan) for name, values in reference(p, inputs).items()}


def is_across(p: Lrn) -> bool:
    return p.alg == "across"


def is_backward(p: Lrn) -> bool:
    return p.backward


def is_f32(p: Lrn) -> bool:
    return p.dt == "f32"


def is_16_bit_forward(p: Lrn) -> bool:
    return not is_f32(p) and not p.backward


def has_window(p: Lrn) -> bool:
    return bool(p.window_axes)


def window_matters(p: Lrn) -> bool:
    return bool(p.alpha and p.beta)


FAULTS = [
    Fault("ATTR", "the input is only copied", with_options(beta=0)),
    Fault("ATTR", "alpha is ignored", with_options(alpha=0), lambda p: p.k),
    Fault("ATTR", "alpha is not divided by the window's size", with_options(alpha=lambda p: p.alpha * p.divisor)),
    Fault("ATTR", "within, alpha is divided by ls alone", with_options(alpha=lambda p: p.alpha * p.divisor / p.ls)),
    Fault("ATTR", "the divisor shrinks at the borders", in_one_pass(shrinking_divisor, transposed=False)),
    Fault("ATTR", "beta is fixed at 0.75", with_options(beta=0.75)),
    Fault("ATTR", "k is fixed at 1", with_options(k=1)),
    Fault("ATTR", "magnitudes are summed, not squares", with_rules(square=lambda p, x: np.abs(x))),
    Fault(
        "ATTR", "the gradient lacks its second term", in_one_pass(lambda p, x, _: 0 * x, transposed=True), is_backward
    ),
    Fault("WINDOW", "the window is shifted by one", reaching(-1, 1)),
    Fault("WINDOW", "the window has one more tap", reaching(0, 1)),
    Fault("WINDOW", "the window lacks its lowest tap", reaching(-1, 0)),
    Fault("WINDOW", "the size is taken for a radius", with_window(lambda p, w: w._replace(below=p.ls, above=p.ls))),
    Fault("WINDOW", "an even window is mirrored", with_window(lambda p, window: window.transpose())),
    Fault(
        "WINDOW",
        "the gradient's window is not mirrored",
        in_one_pass(lambda p, x, window: window_sum(x, window.transpose()), transposed=True),
        is_backward,
    ),
    Fault(
        "WINDOW",
        "the gradient gathers from its own place only",
        in_one_pass(lambda p, x, _: x, transposed=True),
        is_backward,
    ),
    Fault("WINDOW", "the window wraps around", padded("wrap"), is_across),
    Fault("WINDOW", "the border is repeated", padded("edge"), is_across),
    Fault("WINDOW", "the window stops at each block of 16", with_rules(window_sum=in_blocks), has_window),
    Fault("WINDOW", "the window runs into the next image", with_rules(window_sum=across_images), is_across),
    Fault("DIM", "the window spans images", with_window(lambda p, window: window._replace(axes=(0,))), is_across),
    Fault("DIM", "the window spans only its last axis", with_window(lambda p, w: w._replace(axes=w.axes[-1:]))),
    Fault(
        "LAYOUT",
        "src is read as if plain",
        lambda p, x: reference(p, x | {"src": as_if_plain(x["src"], p.inputs["src"])}),
    ),
    Fault("TAIL", "no window counts the last channel", without(lambda p: np.s_[:, -1])),
    Fault("TAIL", "no window counts the last partial vector of channels", without(lambda p: np.s_[:, p.ic // 8 * 8 :])),
    Fault("TAIL", "no window counts channel 5 of each 16", without(lambda p: np.s_[:, 5::16])),
    Fault("TAIL", "no window counts the very last element", without(lambda p: (-1,) * len(p.dims))),
    Fault("TAIL", "the last partial vector of pixels is only copied", with_rules(power=partial_vector_copied)),
    Fault(
        "CANCEL",
        "the window is a running sum",
        in_one_pass(running_sum, transposed=False),
        lambda p: is_across(p) and p.ic > p.ls + 1 and window_matters(p),
        probed=False,
    ),
    Fault(
        "NARROW",
        "squares are taken in f16",
        with_rules(square=lambda p, x: rounded(x * x, "f16")),
        window_matters,
        probed=False,
    ),
    Fault("NARROW", "f32 is loaded with 11 bits", with_rules(load=lambda p, x, _: shortened(x, 11)), is_f32),
    Fault("NARROW", "pow has 14 bits", with_rules(power=lambda p, x, exponent: shortened(x**exponent, 14)), is_f32),
    Fault(
        "NARROW",
        "omega is rounded to 16 bits",
        with_rules(power=lambda p, omega, exponent: rounded(omega, p.dt) ** exponent),
        lambda p: is_16_bit_forward(p) and p.taps > 1,
    ),
    Fault(
        "NARROW", "the result is truncated, not rounded", truncating, lambda p: is_16_bit_forward(p) and not p.trivial
    ),
    Fault("NAN", "omega's power is taken as dst / src", dividing_by_src, lambda p: p.backward and p.k, probed=False),
    Fault(
        "NAN",
        "a NaN does not reach its neighbours",
        with_rules(square=lambda p, x: np.where(np.isnan(x), 0, x * x)),
        lambda p: not p.backward and p.taps > 1 and max(p.reach) and window_matters(p),
        probed=False,
    ),
    Fault("ZEROS", "a pixel of zeros is not written", skipping_zeros, lambda p: is_across(p) and p.k, probed=False),
    Fault(
        "RANGE",
        "src below 2^-40 is read as 0",
        lambda p, x: reference(p, x | {"src": np.where(np.abs(x["src"]) < 2**-40, 0, x["src"])}),
        lambda p: p.k and p.dt != "f16" and not p.backward,
        probed=False,
    ),
    Fault(
        "BIAS",
        "the gradient is truncated, not rounded",
        truncating,
        lambda p: p.rounds_evenly and math.prod(p.dims) >= 512,
    ),
]
