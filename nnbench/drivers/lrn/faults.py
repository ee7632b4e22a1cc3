"""Wrong LRNs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from nnbench.drivers.faults import Compute, Fault, Probe, as_if_plain, normal_inputs, rounded, shortened, truncating
from nnbench.drivers.lrn.bound import taps
from nnbench.drivers.lrn.problem import Lrn
from nnbench.drivers.lrn.variants import Model, Window, in_type, separable
from nnbench.ref.lrn import lrn as reference
from nnbench.ref.lrn import window_sum
from nnbench.tensors.arrays import Array, Arrays


def probes(problem: Lrn, rng: Generator) -> Iterator[Probe]:
    return ((problem, normal_inputs(problem, rng, scale)) for scale in (100, 1))


def conventions(problem: Lrn) -> Iterator[Lrn]:
    yield from (problem.replace(even=even) for even in ("high", "low", "shrink") if problem.ls % 2 == 0)
    yield from (problem.replace(alg=alg) for alg in ("across", "within"))


def with_options(changes: Callable[[Lrn], dict[str, Any]]) -> Compute:
    return lambda p, inputs: reference(p.replace(**changes(p)), inputs)


def with_window(window: Window) -> Model:
    return Model(window=window, mirrored=lambda p, values, below, above: window(p, values, above, below))


def reaching(more_below: int, more_above: int) -> Model:
    return with_window(
        lambda p, x, below, above: separable(p, x, max(0, below + more_below), max(0, above + more_above))
    )


def padded(mode: Any) -> Window:
    def window(p: Lrn, values: Array, below: int, above: int) -> Array:
        reach = [(below, above) if axis in p.window_axes else (0, 0) for axis in range(values.ndim)]
        inside = tuple(slice(low, low + size) for (low, _), size in zip(reach, values.shape, strict=True))
        return separable(p, np.pad(values, reach, mode), below, above)[inside]

    return window


def in_blocks(p: Lrn, values: Array, below: int, above: int) -> Array:
    blocks = np.split(values, range(16, p.dims[p.window_axes[-1]], 16), p.window_axes[-1])
    return np.concatenate([separable(p, block, below, above) for block in blocks], p.window_axes[-1])


def across_images(p: Lrn, values: Array, below: int, above: int) -> Array:
    return window_sum(values.reshape(p.mb * p.ic, -1), (0,), below, above).reshape(p.dims)


def shrinking_divisor(p: Lrn, values: Array, below: int, above: int) -> Array:
    return separable(p, values, below, above) / separable(p, np.ones_like(values), below, above) * p.divisor


def running(p: Lrn, values: Array, below: int, above: int) -> Array:
    """Adds the tap that enters and subtracts the one that leaves, in f32."""
    squares = np.moveaxis(values.astype(np.float32), 1, 0)
    changes = np.concatenate([squares, np.zeros_like(squares, shape=(above, *squares.shape[1:]))])
    changes[below + above + 1 :] -= changes[: max(0, len(changes) - below - above - 1)].copy()
    return np.moveaxis(np.cumsum(changes, 0)[above:], 0, 1)


def without(where: Callable[[Lrn], Any]) -> Model:
    """Some elements do not count in any window."""

    def square(p: Lrn, x: Array) -> Array:
        squares = x * x
        squares[where(p)] = 0
        return squares

    return Model(square=square)


def partial_vector_copied(p: Lrn, base: Array) -> Array:
    scale = base**-p.beta
    scale.reshape(p.mb, p.ic, -1)[..., scale[0, 0].size // 8 * 8 :] = 1
    return scale


def dividing_by_src(p: Lrn, inputs: Arrays) -> Arrays:
    return {"diff_src": np.where(inputs["src"] == 0, np.nan, reference(p, inputs)["diff_src"])}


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


FAULTS = [
    Fault("ATTR", "the input is only copied", with_options(lambda p: {"beta": 0})),
    Fault("ATTR", "alpha is ignored", with_options(lambda p: {"alpha": 0}), lambda p: p.k),
    Fault("ATTR", "alpha is not divided by the window's size", with_options(lambda p: {"alpha": p.alpha * p.divisor})),
    Fault(
        "ATTR", "within, alpha is divided by ls alone", with_options(lambda p: {"alpha": p.alpha * p.divisor / p.ls})
    ),
    Fault("ATTR", "the divisor shrinks at the borders", Model(window=shrinking_divisor)),
    Fault("ATTR", "beta is fixed at 0.75", with_options(lambda p: {"beta": 0.75})),
    Fault("ATTR", "k is fixed at 1", with_options(lambda p: {"k": 1})),
    Fault("ATTR", "magnitudes are summed, not squares", Model(square=lambda p, x: np.abs(x))),
    Fault("ATTR", "the gradient lacks its second term", Model(mirrored=lambda p, x, *_: 0 * x), is_backward),
    Fault("WINDOW", "the window is shifted by one", reaching(-1, 1)),
    Fault("WINDOW", "the window has one more tap", reaching(0, 1)),
    Fault("WINDOW", "the window lacks its lowest tap", reaching(-1, 0)),
    Fault("WINDOW", "the size is taken for a radius", with_window(lambda p, x, *_: separable(p, x, p.ls, p.ls))),
    Fault(
        "WINDOW", "an even window is mirrored", with_window(lambda p, x, below, above: separable(p, x, above, below))
    ),
    Fault("WINDOW", "the gradient's window is not mirrored", Model(mirrored=separable), is_backward),
    Fault("WINDOW", "the gradient gathers from its own place only", Model(mirrored=lambda p, x, *_: x), is_backward),
    Fault("WINDOW", "the window wraps around", with_window(padded("wrap")), is_across),
    Fault("WINDOW", "the border is repeated", with_window(padded("edge")), is_across),
    Fault("WINDOW", "the window stops at each block of 16", with_window(in_blocks), has_window),
    Fault("WINDOW", "the window runs into the next image", with_window(across_images), is_across),
    Fault("DIM", "the window spans images", with_window(lambda p, x, *reach: window_sum(x, (0,), *reach)), is_across),
    Fault(
        "DIM",
        "the window spans only its last axis",
        with_window(lambda p, x, *reach: window_sum(x, p.window_axes[-1:], *reach)),
    ),
    Fault(
        "LAYOUT",
        "src is read as if plain",
        lambda p, x: reference(p, x | {"src": as_if_plain(x["src"], p.inputs["src"])}),
    ),
    Fault("TAIL", "no window counts the last channel", without(lambda p: np.s_[:, -1])),
    Fault("TAIL", "no window counts the last partial vector of channels", without(lambda p: np.s_[:, p.ic // 8 * 8 :])),
    Fault("TAIL", "no window counts channel 5 of each 16", without(lambda p: np.s_[:, 5::16])),
    Fault("TAIL", "no window counts the very last element", without(lambda p: (-1,) * len(p.dims))),
    Fault("TAIL", "the last partial vector of pixels is only copied", Model(power=partial_vector_copied)),
    Fault(
        "CANCEL",
        "the window is a running sum",
        Model(window=running),
        lambda p: is_across(p) and p.ic > p.ls + 1 and p.alpha and p.beta,
        probed=False,
    ),
    Fault(
        "NARROW",
        "squares are taken in f16",
        Model(square=lambda p, x: rounded(x * x, "f16")),
        lambda p: p.alpha and p.beta,
        probed=False,
    ),
    Fault("NARROW", "f32 is loaded with 11 bits", Model(load=lambda p, x: shortened(x, 11)), is_f32),
    Fault("NARROW", "pow has 14 bits", Model(power=lambda p, base: shortened(base**-p.beta, 14)), is_f32),
    Fault(
        "NARROW", "omega is rounded to 16 bits", Model(omega=in_type), lambda p: is_16_bit_forward(p) and taps(p) > 1
    ),
    Fault(
        "NARROW",
        "the result is truncated, not rounded",
        truncating(reference),
        lambda p: is_16_bit_forward(p) and not p.trivial,
    ),
    Fault("NAN", "omega's power is taken as dst / src", dividing_by_src, lambda p: p.backward and p.k, probed=False),
    Fault(
        "NAN",
        "a NaN does not reach its neighbours",
        Model(square=lambda p, x: np.where(np.isnan(x), 0, x * x)),
        lambda p: not p.backward and taps(p) > 1 and max(p.reach) and p.alpha and p.beta,
        probed=False,
    ),
]
