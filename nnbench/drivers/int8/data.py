"""The generated data of an int8 network: that of its cell in floats, turned into codes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import Seeds
from nnbench.drivers.patterns import spare_runs
from nnbench.drivers.recurrent.data import Data, past_the_end
from nnbench.drivers.recurrent.int8_problem import MATRICES, Quantisable
from nnbench.numerics.accuracy import Accuracy
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.types import TYPES

S8 = TYPES["s8"]
LARGEST_WEIGHT = 129  # before saturation, so that both ends of the range occur
SCALE_FACTORS = (0.7, 1.3)  # by which the scales of channels, matrices and directions differ
USUAL_SCALE = 110.0  # h from -1 to 1 then has most of the codes
SRC_CODES = 80  # for an input of 1. The largest ones saturate.
SUM_SHARE = 0.6  # of the scale, where the sum of two codes has to fit
FAINT_INPUT = 2.0**-10  # if no input is larger, the step is below PyTorch's least one
LARGE_PADDING = 1000


class Calibration(NamedTuple):
    """The static scheme's scale and shift."""

    scale: float
    shift: float


def calibration(problem: Quantisable, rng: Generator, fill: str, size: float) -> Calibration:
    """`size` is that of h, beside its usual one."""
    facts = TYPES[problem.codes]
    centre = (facts.least + facts.greatest) / 2
    scale = USUAL_SCALE * rng.uniform(0.9, 1.1) / size
    if problem.dir == "bisum":
        centre /= 2
        scale *= SUM_SHARE
    if fill == "extreme":
        # h saturates, and the shift is an integer, for which a kernel may have a path of its own.
        return Calibration(4 * scale, round(centre + rng.choice([-40, 40])))
    if fill == "special":
        # Coarse codes have few near-ties. With a power of two, ties are exact, and the shift is one.
        even = 2 * round(centre / 2 - 10)
        return Calibration(2.0 ** round(math.log2(scale / 4)), even + math.copysign(0.5, even))
    return Calibration(scale, round(centre + rng.uniform(-12, 12)) + rng.uniform(0.2, 0.8))


def largest_of(matrices: list[Array]) -> float:
    return max(float(np.abs(matrix).max()) for matrix in matrices) or 1.0


def weight_codes(matrix: Array, largest: float) -> Array:
    """A matrix that shares its scale with larger ones still gets a pair of codes at each end of the range."""
    codes = np.clip(np.rint(matrix * np.float32(LARGEST_WEIGHT / largest)), S8.least, S8.greatest).astype(np.int8)
    rows = codes.reshape(len(codes), -1, codes.shape[-1])
    if rows.shape[1] > 8:
        rows[:, 1, :2] = S8.greatest
        rows[:, -2, :2] = S8.least
    return codes


def varied(rng: Generator, problem: Quantisable, name: str, scale: float) -> Array:
    return convert(scale * rng.uniform(*SCALE_FACTORS, problem.inputs[name].dims), "f32")


def static_weights(problem: Quantisable, rng: Generator, floats: Arrays) -> Arrays:
    result: Arrays = {}
    for scale_name, kinds in ("weights_scale", ("w", "r")), ("proj_scale", ("proj",)):
        if scale_name in problem.inputs:
            names = [f"{kind}{layer}" for kind in kinds for layer in range(problem.l)]
            largest = largest_of([floats[name] for name in names])
            result |= {name: weight_codes(floats[name], largest) for name in names}
            result[scale_name] = varied(rng, problem, scale_name, LARGEST_WEIGHT / largest)
    return result


def static_inputs(problem: Quantisable, rng: Generator, floats: Arrays, chosen: Calibration, size: float) -> Arrays:
    """src fills the codes whatever the scale is. W makes up for the `size` of h, with which it shares that scale."""
    scale, shift = map(np.float32, chosen)
    inputs = floats | static_weights(problem, rng, floats | {"w0": floats["w0"] / np.float32(size)})
    inputs["src"] = convert(floats["src"] * SRC_CODES + shift, problem.codes)
    if "h0" in floats and "state" in problem.coded:
        inputs["h0"] = convert(floats["h0"] * scale + shift, problem.codes)
    return inputs | {"data_scale": np.array([scale]), "data_shift": np.array([shift])}


def dynamic_inputs(problem: Quantisable, rng: Generator, floats: Arrays) -> Arrays:
    inputs = dict(floats)
    for layer in range(problem.l):
        for kind in "wr":
            largest = largest_of([floats[f"{kind}{layer}"]])
            inputs[f"{kind}{layer}"] = weight_codes(floats[f"{kind}{layer}"], largest)
            inputs[f"{kind}_step{layer}"] = varied(rng, problem, f"{kind}_step{layer}", largest / LARGEST_WEIGHT)
    return inputs


def with_ties(h0: Array, chosen: Calibration) -> Array:
    """Move every other element half-way between two codes."""
    ties = (np.floor(h0 * chosen.scale + chosen.shift) + 0.5 - chosen.shift) / chosen.scale
    return convert(np.where(np.indices(h0.shape).sum(0) % 2, h0, ties), "f32")


def with_telling_ranges(problem: Quantisable, fill: str, inputs: Arrays) -> Arrays:
    """On `sharp`, no range holds 0 by itself, and the padding is far outside. On `special`, that of src is tiny."""
    if fill == "special":
        factor = FAINT_INPUT / (float(np.nanmax(np.abs(inputs["src"]), initial=0)) or 1)
        return inputs | {"src": inputs["src"] * factor, "w_step0": inputs["w_step0"] / factor}
    if fill != "sharp":
        return inputs
    src = np.abs(inputs["src"])
    src[past_the_end(problem, inputs)] = -LARGE_PADDING
    return inputs | {"src": src} | {name: -np.abs(inputs[name]) for name in inputs.keys() & {"h0"}}


def generate(data_type: type[Data], problem: Quantisable, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    """`random` and `sharp` have the same fixed inputs, so that a prepared call is run again."""
    data = data_type(problem.in_floats)
    size = data.weights.output_size()
    for number, floats in enumerate(data.runs(fill, seeds)):
        rng = seeds.fresh(f"scales of {'random' if fill == 'sharp' else fill}")
        if problem.quant == "dynamic":
            inputs = with_telling_ranges(problem, fill, dynamic_inputs(problem, rng, floats))
            yield inputs
            if fill == "sharp" and number == 0 and spare_runs(problem):
                yield inputs | {"src": np.zeros_like(inputs["src"])}
            continue
        chosen = calibration(problem, rng, fill, size)
        if fill == "special" and "h0" in floats:
            floats = floats | {"h0": with_ties(floats["h0"], chosen)}
        yield static_inputs(problem, rng, floats, chosen, size)


def timed_inputs(problem: Quantisable, inputs: Arrays, accuracy: Accuracy) -> Arrays | None:
    """A kernel that saturates pairs is timed on the same weights with one bit less, where it is right."""
    if not accuracy.saturate_pairs:
        return None
    narrow = dict(inputs)
    for name, values in inputs.items():
        kind = name.rstrip("0123456789")
        if kind in MATRICES:
            narrow[name] = values // 2
        elif kind in ("weights_scale", "proj_scale"):
            narrow[name] = values / 2
        elif kind in ("w_step", "r_step"):
            narrow[name] = values * 2
    return narrow
