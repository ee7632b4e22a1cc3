"""Concat is exact, except where an f32 on the way cannot hold the value."""

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.expected import Expected, stored
from nnbench.ref.concat import concat
from nnbench.tensors.arrays import Arrays, convert
from nnbench.tensors.types import F32_UNIT


def expected(problem: Concat, inputs: Arrays) -> dict[str, Expected]:
    value = concat(problem, inputs)["dst"]
    rounds_twice = problem.sdt == "s32" and problem.ddt in ("f16", "bf16")
    if not problem.attr_scales and not rounds_twice:
        return {"dst": Expected(convert(value, problem.ddt), copied=problem.sdt == problem.ddt)}
    value = value.astype(np.float64, copy=False)
    inexact = value.astype(np.float32) != value
    if problem.sdt == "s32":
        unscaled = concat(problem.but(attr_scales=()), inputs)["dst"]
        inexact |= unscaled.astype(np.float32) != unscaled
        if not rounds_twice:
            inexact &= value != unscaled
    if not inexact.any():
        return {"dst": Expected(convert(value, problem.ddt))}
    roundings = 2 if problem.sdt == "s32" else 1
    return {"dst": Expected(*stored(value, np.where(inexact, roundings * F32_UNIT * np.abs(value), 0), problem.ddt))}
