"""How far an LRN computed in f32 may lie from the reference."""

import math

import numpy as np

from nnbench.drivers.expected import POWER_ROUNDINGS, Expected, stored
from nnbench.drivers.lrn.problem import Lrn
from nnbench.ref import lrn as ref
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, TYPES

F32_RANGE = 83  # the natural logarithm of the magnitudes that f32 holds with room to spare


def taps(problem: Lrn) -> int:
    return max(1, math.prod(min(problem.ls, problem.dims[axis]) for axis in problem.window_axes))


def relative_error(problem: Lrn, base: Array, power: float) -> Array:
    """Of base^-power, from a serial sum of squares, and from a power taken as the exponential of a logarithm."""
    logarithm: Array = np.abs(np.log(base.astype(np.float32)))
    error = logarithm * (4 * power * F32_UNIT)
    error += F32_UNIT * (POWER_ROUNDINGS + taps(problem) * problem.backward + power * (taps(problem) + 8))
    if not logarithm.max(initial=0) * max(power, 1) <= F32_RANGE:
        error[logarithm * max(power, 1) > F32_RANGE] = 1
    return error


def flushable(values: Array, type: str) -> Array:
    return np.abs(values) < TYPES[type].tiny


def forward(problem: Lrn, x: Array) -> tuple[Array, Array]:
    base = ref.omega(problem, x)
    value, error = x * ref.inverse_power(base, problem.beta), relative_error(problem, base, problem.beta)
    error[flushable(x, problem.dt)] = 1
    return value, np.abs(value) * error


def backward(problem: Lrn, x: Array, dy: Array) -> tuple[Array, Array]:
    base, facts = ref.omega(problem, x), TYPES[problem.dt]
    direct, shared = ref.backward_terms(problem, x, dy, base)
    value, error = direct - x * ref.mirrored_sum(problem, shared), relative_error(problem, base, problem.beta + 1)
    # A workspace may keep dst, omega or its power in the problem's type, within that type's range.
    error[flushable(dy, problem.dt) | (base > facts.greatest) | flushable(direct / dy, problem.dt)] = 1
    own = np.abs(direct) * (error + max(1, problem.beta) * facts.unit)
    error[flushable(direct / dy * x, problem.dt)] = 1
    error += (2 + max(problem.beta, 1 / max(problem.beta, 0.25) - 1)) * facts.unit
    return value, own + np.abs(x) * ref.mirrored_sum(problem, np.abs(shared) * error)


def expected(problem: Lrn, inputs: Arrays, loaded: bool) -> dict[str, Expected]:
    # No window spans the first or the last of these axes.
    mb, ic, *space = problem.dims
    shape = (mb, ic, math.prod(space)) if problem.alg == "across" else (mb * ic, 1, *space, 1)
    value, bound, window = np.empty(shape), np.empty(shape), math.prod(shape[1:-1])
    sources = [inputs[name].reshape(shape) for name in problem.inputs]

    def work(outer: slice, inner: slice) -> None:
        arrays = [source[outer, ..., inner].astype(np.float64) for source in sources]
        result, error = backward(problem, *arrays) if problem.backward else forward(problem, *arrays)
        value[outer, ..., inner], bound[outer, ..., inner] = stored(result, error, problem.dt)

    in_slabs(lambda outer: in_slabs(lambda inner: work(outer, inner), shape[-1], window), shape[0], window * shape[-1])
    return {name: Expected(value.reshape(problem.dims), bound.reshape(problem.dims)) for name in problem.outputs}
