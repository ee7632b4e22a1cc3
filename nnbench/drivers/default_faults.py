"""The faults and the correct variants that any formula has: the same formula, in a changed arithmetic.

A fault of an operation that the formula does not use changes no probe, and so does not apply.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from nnbench.drivers.base import Problem
from nnbench.drivers.faults import (
    Compute,
    Fault,
    Probe,
    Variant,
    as_if_plain,
    computed_in,
    normal_inputs,
    reference,
    truncating,
    with_rules,
)
from nnbench.numerics import orders
from nnbench.numerics.arithmetic import Reduction
from nnbench.numerics.exact import EXACT, Emulated, power_by_exp
from nnbench.numerics.rounding import nudged, rounded, shortened
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.types import FLOATS

SUMS = ("sum", "mean")
FAR_BELOW_ZERO = -1000  # even float64's exponential of this is 0
FEW_BITS = 14


def probes(problem: Problem, rng: Generator) -> Iterator[Probe]:
    inputs = normal_inputs(problem, rng)
    yield problem, inputs
    yield problem, {name: values + FAR_BELOW_ZERO for name, values in inputs.items()}


def changing_rows(reductions: tuple[str, ...], change: Callable[[Array], Array]) -> Compute:
    """Return the reference in which some kinds of reduction get changed rows."""

    def reduce(problem: Problem, reduction: Reduction, rows: Array) -> Array:
        is_affected = reduction in reductions and rows.size
        return EXACT.reduce(reduction, change(rows.astype(np.float64)) if is_affected else rows)

    return with_rules(reduce=reduce)


def dropping(columns: Callable[[int], int | slice]) -> Compute:
    def change(rows: Array) -> Array:
        rows[:, columns(rows.shape[1])] = 0
        return rows

    return changing_rows(SUMS, change)


def narrow_sums(problem: Problem, reduction: Reduction, rows: Array) -> Array:
    if reduction not in SUMS:
        return EXACT.reduce(reduction, rows)
    total = np.zeros(len(rows))
    for column in rows.astype(np.float64).T:
        total = rounded(total + column, "f16")
    return total / rows.shape[1] if reduction == "mean" else total


def short_results(rule: Callable[..., Array]) -> Callable[..., Array]:
    return lambda problem, *operands: shortened(rule(*operands), FEW_BITS)


def reading_plainly(problem: Problem, inputs: Arrays) -> Arrays:
    return reference(problem, {name: as_if_plain(values, problem.inputs[name]) for name, values in inputs.items()})


def truncating_unless_marked(problem: Problem, inputs: Arrays) -> Arrays:
    """Truncation costs half an ulp, as a mark does. So it is not planted in a formula that has marks."""
    marks = []

    def note_mark(x: Array, type: str, name: str, times: float) -> Array:
        marks.append(name)
        return x

    results = reference(problem, inputs, EXACT.replacing(may_round=note_mark))
    return results if marks else truncating(problem, inputs)


def with_one_scale(problem: Problem, x: Array, type: str) -> Array:
    """Keep 40 bits below the largest finite magnitude of the whole tensor."""
    wide = x.astype(np.float64)
    quantum = np.abs(wide).max(initial=2.0**-126, where=np.isfinite(wide)) * 2.0**-40
    result: Array = np.rint(wide / quantum) * quantum
    return result


def has_types(*types: str) -> Callable[[Problem], bool]:
    return lambda problem: all(spec.type in types for spec in problem.tensors.values())


def nudged_functions(ulps: int) -> Compute:
    def function(ufunc: Any, x: Array) -> Array:
        return nudged(ufunc(x), ulps)

    return computed_in(Emulated().replacing(function=function))


FAULTS = (
    Fault("TAIL", "a sum drops its last element", dropping(lambda n: n - 1)),
    Fault("TAIL", "a sum drops its first element", dropping(lambda n: 0)),
    Fault("TAIL", "a sum drops its last partial vector", dropping(lambda n: np.s_[n // 16 * 16 :])),
    Fault("TAIL", "a sum drops lane 5 of 16", dropping(lambda n: np.s_[5::16])),
    Fault("LIMIT", "a sum takes only its first 1024 elements", dropping(lambda n: np.s_[1024:])),
    Fault("INIT", "max and min start from 0", changing_rows(("max", "min"), lambda x: np.pad(x, ((0, 0), (0, 1))))),
    Fault("LAYOUT", "the inputs are read as if plain", reading_plainly),
    Fault("NARROW", "sums are kept in f16", with_rules(reduce=narrow_sums)),
    Fault("NARROW", "f32 is loaded with 11 bits", with_rules(load=lambda p, x, _: shortened(x, 11)), has_types("f32")),
    Fault(
        "NARROW",
        f"exp, log, pow, roots and activations have {FEW_BITS} bits",
        with_rules(**{name: short_results(getattr(EXACT, name)) for name in ("function", "power", "sqrt", "activate")}),
        has_types("f32"),
    ),
    Fault("NARROW", "the result is truncated, not rounded", truncating_unless_marked, has_types("f16", "bf16")),
    Fault(
        "RANGE",
        "all of a tensor shares one scale",
        with_rules(load=with_one_scale),
        lambda p: has_types("f32", "bf16")(p) and not p.trivial,
        probed=False,
    ),
    Fault(
        "NAN",
        "NaN is read as 0",
        with_rules(load=lambda p, x, _: np.where(np.isnan(x), x.dtype.type(0), x)),
        lambda p: has_types(*FLOATS)(p) and not p.trivial,
        probed=False,
    ),
)
VARIANTS = (
    Variant("f32, with pairwise sums", computed_in(Emulated(orders.pairwise))),
    Variant("f32, with serial sums", computed_in(Emulated(orders.serial))),
    Variant("f32, with sums in 16 lanes", computed_in(Emulated(orders.by_lanes))),
    Variant("exp and log 4 ulps high", nudged_functions(4)),
    Variant("exp and log 4 ulps low", nudged_functions(-4)),
    Variant("pow as exp of log", computed_in(Emulated().replacing(power=power_by_exp))),
    Variant("rounded at every mark", computed_in(Emulated(rounds=None))),
    Variant("subnormals flushed", computed_in(Emulated(rounds=None, flushes=True))),
)
