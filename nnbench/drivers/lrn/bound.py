"""How far an LRN computed in f32 may lie from the reference."""

import math

import numpy as np

from nnbench.drivers.expected import Expected, stored
from nnbench.drivers.lrn.problem import Lrn
from nnbench.ref import lrn as ref
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, TYPES

POWER_ROUNDINGS = 36  # OpenCL allows pow 16 ulps, each up to two units, and a few products follow
F32_RANGE = 83  # the natural logarithm of the magnitudes that f32 holds with room to spare


def relative_error(problem: Lrn, base: Array, power: float) -> Array:
    """Of base^-power, from a serial sum of squares, and from a power taken as the exponential of a logarithm."""
    taps = math.prod(min(problem.ls, problem.dims[axis]) for axis in problem.window_axes)
    logarithm = np.abs(np.log(base))
    error: Array = F32_UNIT * (POWER_ROUNDINGS + taps * problem.backward + power * (taps + 8 + 4 * logarithm))
    error[logarithm * max(power, 1) > F32_RANGE] = 1
    return error


def forward(problem: Lrn, x: Array) -> tuple[Array, Array]:
    base = ref.omega(problem, x)
    value = x * base**-problem.beta
    return value, np.abs(value) * relative_error(problem, base, problem.beta)


def backward(problem: Lrn, x: Array, dy: Array) -> tuple[Array, Array]:
    base = ref.omega(problem, x)
    direct, shared = ref.backward_terms(problem, x, dy, base)
    # A workspace may keep dst and omega in the problem's type.
    error = relative_error(problem, base, problem.beta + 1) + (2 + problem.beta) * TYPES[problem.dt].unit
    value = direct - x * ref.mirrored_sum(problem, shared)
    return value, np.abs(direct) * error + np.abs(x) * ref.mirrored_sum(problem, np.abs(shared) * error)


def expected(problem: Lrn, inputs: Arrays) -> dict[str, Expected]:
    value, bound = np.empty(problem.dims), np.empty(problem.dims)

    def work(images: slice) -> None:
        arrays = [inputs[name][images].astype(np.float64) for name in problem.inputs]
        result, error = backward(problem, *arrays) if problem.backward else forward(problem, *arrays)
        if not problem.backward:
            flushed = np.abs(arrays[0]) < TYPES[problem.dt].tiny
            error[flushed] = np.abs(result[flushed])
        value[images], bound[images] = stored(result, error, problem.dt)

    in_slabs(work, problem.mb, math.prod(problem.dims[1:]))
    return {name: Expected(value, bound) for name in problem.outputs}
