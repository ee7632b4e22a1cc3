"""How far a reduction that accumulates in f32, in any order, may lie from the reference."""

import math

import numpy as np

from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.expected import Expected, stored
from nnbench.ref import contract as ref
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, FLOATS, TYPES

SHORT = 256  # up to this many terms the worst case is tight enough
PIECES = 32
F32_WHOLE_NUMBERS = 2.0**24
POWER_ROUNDINGS = 32  # OpenCL allows pow 16 ulps, each up to two units


def is_exact(problem: Contract) -> bool:
    integer = problem.sdt not in FLOATS and problem.ddt not in FLOATS
    return problem.alg in ("max", "min", "all", "any") or (integer and problem.alg in ("sum", "prod", "mean", "l1"))


def peak(terms: Array, mass: Array) -> Array:
    """How large a partial sum gets. Sums over runs and over lanes show a pattern; without one it is a random walk."""
    rows, length = terms.shape
    if length <= SHORT or not rows:
        return mass
    grid = terms[:, : length // PIECES * PIECES]
    runs = np.abs(grid.reshape(rows, PIECES, -1).sum(2)).sum(1)
    lanes = np.abs(grid.reshape(rows, -1, PIECES).sum(1)).sum(1)
    walk = 4 * np.sqrt(np.einsum("ij,ij->i", terms, terms))
    return np.minimum(mass, np.maximum(np.maximum(runs, lanes), walk))  # type: ignore[no-any-return]


def quantum(terms: Array) -> Array | float:
    """For each row, the largest power of two that divides every term, if they are whole numbers; else 0."""
    if (terms[:, :4] != np.rint(terms[:, :4])).any(1).all():
        return 0.0
    whole = terms.astype(np.int64)
    bits = np.bitwise_or.reduce(whole, 1)
    return np.where((whole == terms).all(1), bits & -bits, 0)


def sum_error(terms: Array, scaled: bool) -> Array:
    """Each addition is off by at most a unit of the partial sum. `scaled`: terms may be scaled first."""
    mass, count = np.abs(terms).sum(1), np.count_nonzero(terms, 1)
    highest = peak(terms, mass)
    roundings = count.astype(np.float64)
    if terms.shape[1] > SHORT:
        # Roundings of a walk cancel like a walk. Those of a steady climb may all lean one way.
        roundings = np.minimum(count, 3 * np.sqrt(count) + 0.5 * count * highest / np.maximum(mass, 1e-300))
    representable = np.minimum(mass, 2 * highest) <= F32_WHOLE_NUMBERS * quantum(terms)
    roundings[representable] = np.sqrt(count[representable]) + 2 if scaled else 0
    error: Array = F32_UNIT * highest * roundings
    error[highest > TYPES["f32"].greatest] = np.inf
    return error


def summed(problem: Contract, rows: Array) -> tuple[Array, Array]:
    terms = ref.terms(problem, rows).astype(np.float64, copy=False)
    total, error = terms.sum(1), sum_error(terms, scaled=problem.alg == "mean")
    if problem.sdt in FLOATS:
        flushed = np.abs(rows) < TYPES[problem.sdt].tiny
        if flushed.any():
            error += np.abs(terms * flushed).sum(1)
    if problem.alg in ("sum", "l1"):
        return total, error
    value = ref.finish(problem, total)
    if problem.alg == "mean":
        return value, error / max(1, problem.length) + 4 * F32_UNIT * np.abs(value)
    power = 2 if problem.alg == "l2" else problem.p
    logarithm = np.abs(np.log(np.maximum(total + problem.eps, TYPES["f32"].tiny)))
    if power not in (1, 2):
        error += F32_UNIT * total * (POWER_ROUNDINGS + 4 * logarithm)
    error += F32_UNIT * (total * (error > 0) * 4 + problem.eps * 2) + problem.length * TYPES["f32"].tiny
    low, high = ref.finish(problem, np.maximum(total - error, 0)), ref.finish(problem, total + error)
    root_roundings = 8 if problem.alg == "l2" else POWER_ROUNDINGS + 4 * logarithm
    return value, np.maximum(high - value, value - low) + F32_UNIT * root_roundings * value


def multiplied(problem: Contract, rows: Array) -> tuple[Array, Array]:
    value, factors = ref.reduce_rows(problem, rows), np.abs(rows.astype(np.float64))
    inexact = np.count_nonzero(np.frexp(factors)[0] > 0.5, 1)
    error: Array = np.abs(value) * np.expm1(F32_UNIT * inexact * (2 if problem.sdt == "s32" else 1))
    logarithms = np.log2(factors)
    logarithms[~np.isfinite(logarithms)] = 0
    one_way = (np.abs(logarithms).sum(1) + np.abs(logarithms.sum(1))) / 2
    # In some order a partial product would leave f32's range, and anything could follow.
    error[peak(logarithms, one_way) > 126] = np.inf
    return value, error


def expected(problem: Contract, inputs: Arrays) -> dict[str, Expected]:
    rows, dims = ref.as_rows(problem, inputs["src"]), problem.dst_dims
    value, bound = np.empty(math.prod(dims)), np.empty(math.prod(dims))

    def work(part: slice) -> None:
        if is_exact(problem):
            value[part] = ref.reduce_rows(problem, rows[part])
        else:
            result, error = (multiplied if problem.alg == "prod" else summed)(problem, rows[part])
            error[~np.isfinite(result)] = 0
            value[part], bound[part] = stored(result, error, problem.ddt)

    in_slabs(work, len(rows), problem.length)
    if is_exact(problem):
        return {"dst": Expected(convert(value, problem.ddt).reshape(dims))}
    return {"dst": Expected(value.reshape(dims), bound.reshape(dims))}
