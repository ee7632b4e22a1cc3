"""The bound of an LRN: the formula in the worst-case arithmetic, on a slab of windows at a time."""

import math

import numpy as np

from nnbench.drivers.expected import Expected, Output
from nnbench.drivers.lrn.problem import Lrn
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.worst_case import WorstCase
from nnbench.ref.lrn import lrn
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.slabs import in_slabs


def touched_by(problem: Lrn) -> list[str]:
    kinds = ["pow", "running-sum", "accumulate", "finite"]
    if problem.beta == 0.75:
        kinds.append("pow-by-cube")
    if problem.dt != "f32":
        kinds.append("intermediates")
    return kinds


def expected(problem: Lrn, inputs: Arrays, accuracy: Accuracy, loaded: bool) -> dict[str, Expected]:
    # The window keeps its axes in this shape, and spans neither the first axis nor the last.
    mb, ic, *space = problem.dims
    shape = (mb, ic, math.prod(space)) if problem.alg == "across" else (mb * ic, 1, *space, 1)
    window_span = math.prod(shape[1:-1])
    sources = {name: values.reshape(shape) for name, values in inputs.items()}
    (output,) = problem.outputs
    arithmetic = WorstCase(accuracy)
    whole = Output(shape, problem.dt, accuracy)

    def work(outer: slice, inner: slice) -> None:
        slab = np.s_[outer, ..., inner]
        result = lrn(problem, {name: values[slab] for name, values in sources.items()}, arithmetic)[output]
        whole.put(slab, result)

    def work_on_images(outer: slice) -> None:
        in_slabs(lambda inner: work(outer, inner), shape[-1], window_span)

    in_slabs(work_on_images, shape[0], window_span * shape[-1])
    return {output: whole.expected(problem.dims)}
