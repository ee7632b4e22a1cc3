"""Reductions, with NumPy's rules for NaN. Integer results are exact before they are rounded and saturated."""

import math

import numpy as np

from nnbench.drivers.contract.problem import Contract
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import FLOATS


def as_rows(problem: Contract, src: Array) -> Array:
    """One row for each element of dst, in order."""
    rows = math.prod(problem.dst_dims)
    return src.transpose(problem.kept_axes + problem.axes).reshape(rows, problem.length)


def terms(problem: Contract, rows: Array) -> Array:
    """What a summing algorithm adds up."""
    if problem.alg in ("sum", "mean", "l1"):
        wide = rows.astype(np.float64 if problem.sdt in FLOATS else np.int64)
        return np.abs(wide) if problem.alg == "l1" else wide
    power: Array = np.abs(rows.astype(np.float64)) ** problem.power
    return power


def finish(problem: Contract, total: Array) -> Array:
    """From the sum of the terms to the result."""
    alg = problem.alg
    if alg == "mean":
        return total / np.float64(problem.length)
    if alg == "l2":
        return total**0.5
    if alg.startswith("norm_lp"):
        total = np.maximum(total, problem.eps) if alg.endswith("max") else total + problem.eps
        return total if "power" in alg else total ** (1 / problem.p)
    return total


def reduce_rows(problem: Contract, rows: Array) -> Array:
    match problem.alg:
        case "max":
            result = rows.astype(np.float64).max(1, initial=-np.inf)
        case "min":
            result = rows.astype(np.float64).min(1, initial=np.inf)
        case "all":
            result = (rows != 0).all(1)
        case "any":
            result = (rows != 0).any(1)
        case "prod":
            result = rows.astype(np.float64).prod(1)
            if problem.sdt not in FLOATS:
                result[np.isnan(result)] = 0  # a zero among factors that overflow even float64
        case _:
            result = finish(problem, terms(problem, rows).sum(1))
    return np.asarray(result, np.float64)


def contract(problem: Contract, inputs: Arrays) -> Arrays:
    return {"dst": reduce_rows(problem, as_rows(problem, inputs["src"])).reshape(problem.dst_dims)}
