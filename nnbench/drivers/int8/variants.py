"""Right int8 networks, which take near-ties to different sides."""

import numpy as np

from nnbench.drivers.faults import Compute, Variant, computed_in
from nnbench.drivers.int8.faulty_quantisers import at, away_from_zero, rounding
from nnbench.drivers.int8.verdict import formula_with
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.drivers.recurrent.variants import HIGH, LOW, ONE_PASS, SINGLE
from nnbench.numerics.value import Value, evaluate
from nnbench.ref.quantiser import Grid, Matrix, Multiply, Quantiser, plain
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.types import F32_UNIT


class IntegerSums(Quantiser):
    """Adds up products of codes exactly, and then scales the sum and the shift's term apart, in f32."""

    def exact_product(self, matrix: Matrix, like: Value, bias: Value | None, terms: int) -> Multiply:
        wide = matrix.codes.astype(np.float64)
        row_sums = wide.sum(1).astype(np.float32)

        def multiply(x: Value, grid: Grid) -> Value:
            sums = (np.rint(plain(x) * grid.scale + grid.shift) @ wide.T).astype(np.float32)
            factors = matrix.steps.T / grid.scale
            return x.lift(sums * factors - grid.shift * row_sums * factors)

        return multiply

    def values(self, codes: Value, grid: Grid) -> Value:
        step = 1 / grid.scale
        return codes.lift(plain(codes) * step - grid.shift * step)


def with_integer_sums(problem: Quantisable, inputs: Arrays) -> Arrays:
    return evaluate(formula_with(IntegerSums(problem), problem), problem, inputs, SINGLE)


def with_leaning_ties(units: int) -> Compute:
    """Err by so many roundings of f32 before each rounding to a code."""
    return rounding(
        lambda scaled, grid: np.rint(scaled + units * F32_UNIT * np.abs(scaled)), at("x", "h", "inner", "new h")
    )


VARIANTS = [
    Variant("products of values in f32", computed_in(SINGLE)),
    Variant("integer sums, with the shift taken off in f32", with_integer_sums),
    Variant("tanh from the sigmoid, and any variance in one pass", ONE_PASS),
    Variant("activations 4 ulps high", HIGH),
    Variant("activations 4 ulps low", LOW),
    Variant("near-ties are rounded up", with_leaning_ties(3)),
    Variant("near-ties are rounded down", with_leaning_ties(-3)),
    Variant("dynamic ties are rounded away from 0", rounding(away_from_zero), lambda p: p.quant == "dynamic"),
]
