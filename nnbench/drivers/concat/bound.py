"""Concat is exact, except where an f32 on the way cannot hold the value."""

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.expected import Expected, stored
from nnbench.ref.concat import concat
from nnbench.tensors.arrays import Arrays, convert
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT


def expected(problem: Concat, inputs: Arrays) -> dict[str, Expected]:
    value = concat(problem, inputs)["dst"]
    rounds_twice = problem.sdt == "s32" and problem.ddt in ("f16", "bf16")
    if not problem.attr_scales and not rounds_twice:
        return {"dst": Expected(convert(value, problem.ddt), copied=problem.sdt == problem.ddt)}
    value, bound = np.ascontiguousarray(value, np.float64), np.zeros(value.shape)
    whole = concat(problem.but(attr_scales=()), inputs)["dst"].reshape(-1) if problem.sdt == "s32" else None

    def work(part: slice) -> None:
        exact = value.reshape(-1)[part]
        inexact = exact.astype(np.float32) != exact
        if whole is not None:
            inexact |= whole[part].astype(np.float32) != whole[part]
            inexact &= rounds_twice | (exact != whole[part])
        error = np.where(inexact, (1 if whole is None else 2) * F32_UNIT * np.abs(exact), 0)
        exact[:], bound.reshape(-1)[part] = stored(exact, error, problem.ddt)

    in_slabs(work, value.size)
    return {"dst": Expected(value, bound) if bound.any() else Expected(convert(value, problem.ddt))}
