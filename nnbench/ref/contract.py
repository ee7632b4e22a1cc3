"""Reductions, with NumPy's rules for NaN. Integer results are exact before they are rounded and saturated."""

import math
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from nnbench.numerics.arithmetic import Arithmetic, Reduction, Terms
from nnbench.numerics.exact import EXACT
from nnbench.numerics.value import Value, Values, evaluate
from nnbench.ref.post_ops import Chain, post_ops
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import Dims

Elements = TypeVar("Elements", Array, Value)


class Contraction(Chain, Protocol):
    @property
    def alg(self) -> str: ...
    @property
    def p(self) -> float: ...
    @property
    def eps(self) -> float: ...
    @property
    def axes(self) -> Dims: ...
    @property
    def kept_axes(self) -> Dims: ...
    @property
    def dst_dims(self) -> Dims: ...
    @property
    def length(self) -> int: ...


def as_rows(problem: Contraction, src: Elements) -> Elements:
    """Give each element of dst one row, in order."""
    rows = math.prod(problem.dst_dims)
    return src.transpose(problem.kept_axes + problem.axes).reshape(rows, problem.length)


def norm_terms(problem: Contraction) -> Terms | None:
    """Say what a norm adds up. The other algorithms get None."""
    if problem.alg.startswith("norm_lp"):
        return Terms(problem.p, by_pow=True, may_scale=problem.p == 2)
    return {"l1": Terms(1), "l2": Terms(2, may_scale=True)}.get(problem.alg)


def finish_norm(problem: Contraction, total: Any) -> Any:
    """Go from the sum of the terms to the norm."""
    if problem.alg == "l1":
        return total
    if problem.alg == "l2":
        return np.sqrt(total)
    total = np.maximum(total, problem.eps) if problem.alg.endswith("max") else total + problem.eps
    return total if "power" in problem.alg else total ** (1 / problem.p)


def reduce_rows(problem: Contraction, rows: Value) -> Value:
    terms = norm_terms(problem)
    if terms is None:
        return rows.reduce(cast(Reduction, problem.alg), axis=1)
    norm: Value = finish_norm(problem, rows.power_sum(terms, axis=1))
    return norm


def formula(problem: Contraction, inputs: Values) -> Values:
    results = reduce_rows(problem, as_rows(problem, inputs["src"])).reshape(problem.dst_dims)
    return {"dst": post_ops(problem, results, inputs)}


def contract(problem: Contraction, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> dict[str, Any]:
    return evaluate(formula, problem, inputs, arithmetic)
