"""The data of a training problem: that of inference, with gradients of the outputs."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from nnbench.drivers.elman.data import ElmanData
from nnbench.drivers.fills import Seeds, signed
from nnbench.drivers.gru.data import GruData
from nnbench.drivers.lstm.data import LstmData
from nnbench.drivers.patterns import spare_runs
from nnbench.drivers.recurrent import patterns
from nnbench.drivers.recurrent.data import Data, past_the_end
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.drivers.recurrent.scales import scale_in_place
from nnbench.ref.recurrent import lens_of
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.spec import diff, old

FORWARD_DATA: dict[str, type[Data]] = {"lstm": LstmData, "gru": GruData, "elman": ElmanData}
# A large state is left out: the gradient of a gate grows with it, and explodes within a few steps.
ROW_PATTERNS = (patterns.with_pauses, patterns.with_varied_steps, patterns.silent)
MAGNITUDES = (0.2, 1.6)
LOSS_SCALE = 16  # for a gradient that enters only at the end, so that f16 holds it for longer
OLD_SHARE = 0.25  # of the root of the number of terms, which is about the size of a weight's gradient
DWARFING = 256  # old gradients of f32 are this much larger in one fill, where rounding them to 16 bits would show
# A backward pass is linear in its gradients. So they may lie far below and above the range of f16, at no cost.
WIDE_SCALES = {"extreme": 2.0**-40, "special": 2.0**20}


def has_f32_range(problem: Recurrent) -> bool:
    """Tell whether all its types have f32's exponents, as bf16 does and f16 does not."""
    return "f16" not in (problem.dt, problem.state_type, problem.gradient_type)


def has_wide_gradients(problem: Recurrent) -> bool:
    return problem.gradient_type == "f32" and problem.dt != "f32"


def loudness(problem: Recurrent, inputs: Arrays) -> Array:
    """Return factors [T, N] by which the first and last steps and rows count in a long sum as much as all others."""
    lens = lens_of(problem, inputs)
    steps = np.arange(problem.t)[:, None]
    is_outer_step = (steps == 0) | (steps == lens - 1)
    is_outer_row = np.isin(np.arange(problem.mb), (0, problem.mb - 1))
    factors: Array = np.maximum(is_outer_step * math.sqrt(problem.t), is_outer_row * math.sqrt(problem.mb))
    return np.maximum(factors, 1)


def gradients(problem: Recurrent, rng: Generator, fill: str, inputs: Arrays) -> Arrays:
    """Every step gets a gradient of its own, so none depends on what survives from the end of the sequence."""
    scale = 1.0 if "dst" in problem.out else LOSS_SCALE
    if has_f32_range(problem):
        scale *= WIDE_SCALES.get(fill, 1)
    given = {}
    for name in map(diff, problem.out):
        spec = problem.inputs[name]
        given[name] = signed(rng, spec.dims, spec.type, *(scale * end for end in MAGNITUDES))
    if "dst" in problem.out and fill == "sharp":
        scale_in_place(given["diff_dst"], loudness(problem, inputs)[..., None, None])
    if "dst" in problem.out and fill == "special":
        given["diff_dst"][past_the_end(problem, inputs)] = np.nan
    old_size = scale * OLD_SHARE * math.sqrt(max(1, problem.t * problem.mb))
    if fill == "extreme" and has_wide_gradients(problem):
        old_size *= DWARFING
    for name in problem.updated:
        spec = problem.outputs[name]
        given[old(name)] = signed(rng, spec.dims, spec.type, *(old_size * end for end in MAGNITUDES))
    return given


def forward_runs(problem: Recurrent, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    """Each fill has weights of its own, since those of a training step are new at each call."""
    data = FORWARD_DATA[problem.driver](problem.inference)
    # Each pattern has steps of zeros, at which the slope of a norm is 1 / sqrt(eps).
    data.row_patterns = () if "ln" in problem.with_ else ROW_PATTERNS
    return data.runs(fill, Seeds(f"{seeds.identity} {fill}"))


def generate(problem: Recurrent, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    runs = forward_runs(problem, fill, seeds)
    if problem.prop == "BWD_DW" and fill == "sharp":
        # The inputs of `random` need no new prepare, so this is a second backward pass on one workspace.
        again = next(forward_runs(problem, "random", seeds))
        runs = iter([again, *runs] if spare_runs(problem) or "lens" in again else [again])
    rng = seeds.fresh(f"gradients of {fill}")
    for inputs in runs:
        yield inputs | gradients(problem, rng, fill, inputs)
