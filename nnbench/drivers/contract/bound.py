"""How far a reduction that accumulates in f32, in any order, may lie from the reference."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.expected import POWER_ROUNDINGS, Expected, stored
from nnbench.ref import contract as ref
from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import F32_UNIT, FLOATS, TYPES

SHORT = 256  # up to this many terms the worst case is tight enough
LANES = 32
F32_WHOLE_NUMBERS = 2**24
F32_EXPONENTS = 126
Result = TypeVar("Result")


class Survey(NamedTuple):
    """What the error of each row's sum depends on."""

    total: Array
    terms: Array  # how many are not 0
    highest: Array  # how large a partial sum can get
    roundings: Array  # the error is at most this many units of `highest`


def is_exact(problem: Contract) -> bool:
    integer = problem.sdt not in FLOATS and problem.ddt not in FLOATS
    return problem.alg in ("max", "min", "all", "any") or (integer and problem.alg in ("sum", "prod", "mean", "l1"))


def in_pieces(work: Callable[[Array], Result], rows: Array) -> list[Result]:
    return in_slabs(lambda columns: work(rows[:, columns]), rows.shape[1])


class Tally(NamedTuple):
    """Of a piece of some long rows."""

    runs: Array  # the sums of consecutive stretches
    masses: Array  # the same of the magnitudes
    lanes: Array  # the sums of every LANES-th term
    squares: Array
    nonzero: Array

    @classmethod
    def of(cls, terms: Array) -> "Tally":
        (rows, length), width = terms.shape, terms.shape[1] // LANES
        starts = np.arange(0, length, ceil_div(length, LANES))
        return cls(
            np.add.reduceat(terms, starts, 1),
            np.add.reduceat(np.abs(terms), starts, 1),
            np.einsum("ijk->ik", terms[:, : width * LANES].reshape(rows, width, LANES)),
            np.einsum("ij,ij->i", terms, terms),
            (terms != 0).sum(1, np.int32),
        )


def survey(rows: Array, to_terms: Callable[[Array], Array]) -> Survey:
    if rows.shape[1] <= SHORT:
        terms = to_terms(rows).astype(np.float64, copy=False)
        count = (terms != 0).sum(1, np.int32)
        return Survey(terms.sum(1), count, np.abs(terms).sum(1), count)
    pieces = in_pieces(lambda piece: Tally.of(to_terms(piece).astype(np.float64, copy=False)), rows)
    runs, masses, lanes, squares, counts = zip(*pieces, strict=True)
    path, run_masses, count = np.hstack(runs).cumsum(1), np.hstack(masses), np.sum(counts, 0)
    mass, walk, across = run_masses.sum(1), np.sqrt(sum(squares)), np.abs(sum(lanes)).sum(1)
    # Without a pattern along the row or across its lanes, the partial sums are a random walk.
    along = path.max(1, initial=0) - path.min(1, initial=0)
    highest = np.fmin(mass, np.maximum(3 * walk, run_masses.max(1)) + np.maximum(2 * along, across))
    # The roundings of a walk cancel like a walk. Those of a steady climb may all lean one way.
    leaning = np.fmax((highest / mass) ** 2, np.maximum(along, across) / (7 * walk) - 1)
    return Survey(path[:, -1], count, highest, np.fmin(count, np.sqrt(count) + leaning * count))


def least_positive(magnitudes: Array) -> float:
    bits = (magnitudes.view(np.uint32) - np.uint32(1)).min(initial=0x7F7FFFFF)  # 0 wraps around
    return np.float64((bits + np.uint32(1)).view(np.float32))  # whose power overflows without an exception


def grain(rows: Array) -> tuple[float, float]:
    """The least magnitude above 0; and a number such that a power of two, no smaller, divides every element."""

    def of_piece(piece: Array) -> tuple[float, float]:
        magnitudes = np.abs(piece.astype(np.float32, copy=False))
        bits = magnitudes.view(np.uint32)
        lowest_bits = magnitudes - (bits & (bits - np.uint32(1))).view(np.float32)
        return least_positive(magnitudes), least_positive(lowest_bits)

    leasts, quanta = zip(*in_pieces(of_piece, rows), strict=True)
    return min(leasts), min(quanta)


def sum_error(problem: Contract, rows: Array, found: Survey) -> Array:
    is_float, power = problem.sdt in FLOATS, problem.power
    least, quantum = grain(rows) if is_float else (1, 1)
    error: Array = F32_UNIT * found.highest * (found.roundings + (problem.sdt == "s32") + (power == 2))
    # Multiples of one quantum add up without rounding, unless a mean divides each of them first.
    if power in (1, 2) and not (problem.alg == "mean" and is_float):
        error[found.highest <= F32_WHOLE_NUMBERS * quantum**power] = 0
    error[found.highest > TYPES["f32"].greatest] = np.inf
    if least < (tiny := TYPES[problem.sdt].tiny):
        error += np.abs(ref.terms(problem, rows) * (np.abs(rows) < tiny)).sum(1)
    if least**power < TYPES["f32"].tiny * (problem.length if problem.alg == "mean" else 1):
        error += found.terms * TYPES["f32"].tiny * (problem.length if problem.alg == "mean" else 1)
    return error


def summed(problem: Contract, rows: Array) -> tuple[Array, Array]:
    found = survey(rows, partial(ref.terms, problem))
    total, error = found.total, sum_error(problem, rows, found)
    if problem.alg in ("sum", "l1"):
        return total, error
    value = ref.finish(problem, total)
    if problem.alg == "mean":
        return value, error / max(1, problem.length) + 6 * F32_UNIT * np.abs(value)
    root_roundings: Array | int = 8
    if problem.alg in LP_NORMS:  # a power may be the exponential of a logarithm
        root_roundings = POWER_ROUNDINGS + 4 * np.abs(np.log(np.maximum(total + problem.eps, TYPES["f32"].tiny)))
        error += F32_UNIT * ((total + problem.eps) * root_roundings)
    low, high = ref.finish(problem, np.maximum(total - error, 0)), ref.finish(problem, total + error)
    return value, np.maximum(high - value, value - low) + F32_UNIT * root_roundings * value


def logarithms(piece: Array) -> Array:
    found: Array = np.log2(np.abs(piece.astype(np.float32, copy=False)))
    found[np.isinf(found)] = 0
    return found


def multiplied(problem: Contract, rows: Array) -> tuple[Array, Array]:
    value, found = reduced(problem, rows), survey(rows, logarithms)
    error: Array = np.abs(value) * np.expm1(F32_UNIT * found.terms * (2 if problem.sdt == "s32" else 1))
    # In some order a partial product would leave f32's range, and anything could follow.
    error[found.highest + np.abs(found.total) > 2 * F32_EXPONENTS] = np.inf
    if problem.sdt in FLOATS and grain(rows)[0] < TYPES[problem.sdt].tiny:
        error += np.abs(value) * ((rows != 0) & (np.abs(rows) < TYPES[problem.sdt].tiny)).any(1)
    return value, error


def reduced(problem: Contract, rows: Array) -> Array:
    """The reference, piece by piece."""
    if problem.alg in ("sum", "mean", "l1"):
        totals = in_pieces(lambda piece: ref.terms(problem, piece).sum(1), rows)
        return ref.finish(problem, sum(totals[1:], totals[0]))
    pieces = in_pieces(partial(ref.reduce_rows, problem), rows)
    return pieces[0] if len(pieces) == 1 else ref.reduce_rows(problem, np.stack(pieces, 1))


def expected(problem: Contract, inputs: Arrays, loaded: bool) -> dict[str, Expected]:
    all_rows, dims, exact = ref.as_rows(problem, inputs["src"]), problem.dst_dims, is_exact(problem)
    value, bound = np.empty(len(all_rows), DTYPES[problem.ddt] if exact else np.float64), np.empty(len(all_rows))

    def work(part: slice) -> None:
        rows = np.asfortranarray(all_rows[part]) if problem.length < LANES else all_rows[part]  # for long inner loops
        if exact:
            value[part] = convert(reduced(problem, rows), problem.ddt)
        else:
            result, error = (multiplied if problem.alg == "prod" else summed)(problem, rows)
            error[~np.isfinite(result)] = 0
            value[part], bound[part] = stored(result, error, problem.ddt)

    in_slabs(work, len(all_rows), problem.length)
    return {"dst": Expected(value.reshape(dims), None if exact else bound.reshape(dims))}
