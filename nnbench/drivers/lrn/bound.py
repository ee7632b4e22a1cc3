"""The bound of an LRN: the formula in the worst-case arithmetic, on a slab of windows at a time."""

import math

import numpy as np

from nnbench.drivers.expected import Expected, Output
from nnbench.drivers.lrn.problem import Lrn
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.bounded import Bounded, Special, plus
from nnbench.numerics.value import Value
from nnbench.numerics.worst_case import WorstCase
from nnbench.ref.lrn import lrn, omega_of
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, TYPES

SUBNORMAL_ERROR = np.array(4 * F32_UNIT * TYPES["f32"].tiny)  # four roundings of a subnormal f32


def touched_by(problem: Lrn) -> list[str]:
    kinds = ["pow", "running-sum", "accumulate", "finite"]
    if problem.beta == 0.75:
        kinds.append("pow-by-cube")
    if problem.dt != "f32":
        kinds.append("intermediates")
    return kinds


def least_magnitudes(problem: Lrn, src: Array, arithmetic: WorstCase) -> Array:
    """A running sum may lose all of omega, which leaves a result no upper limit. It still has this lower one."""
    x = Value(arithmetic, arithmetic.load(src, problem.dt))
    omega = omega_of(problem, x).operand
    largest_omega = Value(arithmetic, Bounded(omega.value + omega.error(), nonnegative=True, overflow=omega.overflow))
    smallest = (x / largest_omega**problem.beta).held.within_range(problem.dt)
    least: Array = (np.abs(smallest.value) - smallest.error()) * (1 - TYPES[problem.dt].unit)
    # A power that overflows gives 0.
    return least if smallest.overflow is None else np.where(smallest.overflow & Special.ZERO, 0, least)


def expected(problem: Lrn, inputs: Arrays, accuracy: Accuracy, loaded: bool) -> dict[str, Expected]:
    # The window keeps its axes in this shape, and spans neither the first axis nor the last.
    mb, ic, *space = problem.dims
    shape = (mb, ic, math.prod(space)) if problem.alg == "across" else (mb * ic, 1, *space, 1)
    window_span = math.prod(shape[1:-1])
    sources = {name: values.reshape(shape) for name, values in inputs.items()}
    (output,) = problem.outputs
    arithmetic = WorstCase(accuracy)
    whole = Output(shape, problem.dt, accuracy)
    floor = np.zeros(shape) if accuracy.running_sum and not problem.backward else None

    def work(outer: slice, inner: slice) -> None:
        slab = np.s_[outer, ..., inner]
        result = lrn(problem, {name: values[slab] for name, values in sources.items()}, arithmetic)[output]
        # A subnormal result may be rounded once for each factor.
        whole.put(slab, result._replace(absolute=plus(result.absolute, SUBNORMAL_ERROR)))
        if floor is not None:
            is_open = np.isinf(whole.bound[slab])
            if is_open.any():
                floor[slab] = np.where(is_open, least_magnitudes(problem, sources["src"][slab], arithmetic), 0)

    def work_on_images(outer: slice) -> None:
        in_slabs(lambda inner: work(outer, inner), shape[-1], window_span)

    in_slabs(work_on_images, shape[0], window_span * shape[-1])
    return {output: whole.expected(problem.dims)._replace(floor=None if floor is None else floor.reshape(problem.dims))}
