"""Concat is exact, except where an f32 on the way cannot hold the value."""

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.expected import Expected, stored
from nnbench.ref.concat import concat
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT


def is_beyond_f32(values: Array) -> Array:
    """Where f32 has to round. Not at a NaN."""
    single: Array = values.astype(np.float32)
    return (single < values) | (single > values)


def expected(problem: Concat, inputs: Arrays, loaded: bool) -> dict[str, Expected]:
    value = concat(problem, inputs)["dst"]
    rounds_twice = problem.sdt == "s32" and problem.ddt in ("f16", "bf16")
    if not problem.attr_scales and not rounds_twice:
        return {"dst": Expected(convert(value, problem.ddt), copied=problem.sdt == problem.ddt)}
    inexact, roundings = is_beyond_f32(value), 1
    if problem.sdt == "s32":  # the source may be rounded too, before it is scaled
        whole, roundings = concat(problem.replace(attr_scales=()), inputs)["dst"], 2
        inexact = (inexact | is_beyond_f32(whole)) & (rounds_twice | (value != whole))
    if not inexact.any():
        return {"dst": Expected(convert(value, problem.ddt))}
    flat, inexact, bound = np.ravel(value.astype(np.float64, copy=False)), inexact.ravel(), np.empty(value.size)

    def work(part: slice) -> None:
        error = np.where(inexact[part], roundings * F32_UNIT * np.abs(flat[part]), 0)
        flat[part], bound[part] = stored(flat[part], error, problem.ddt)

    in_slabs(work, value.size)
    return {"dst": Expected(flat.reshape(value.shape), bound.reshape(value.shape))}
