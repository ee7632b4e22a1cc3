"""The arithmetics that carry no error: float64 for the reference, and f32 for what a kernel might do."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nnbench.numerics import functions, slopes
from nnbench.numerics.arithmetic import Arithmetic, Reduction, Terms
from nnbench.numerics.functions import Activation, Window
from nnbench.numerics.orders import Order, pairwise
from nnbench.numerics.rounding import flushed, rounded
from nnbench.numerics.sums import in_pieces, terms_of
from nnbench.tensors.arrays import Array


class Exact(Arithmetic[Array]):
    """Computes in float64, and adds integers as integers."""

    dtype: ClassVar[Any] = np.float64

    def load(self, values: Array, type: str) -> Array:
        return values

    def constant(self, values: Array | float) -> Array:
        return np.asarray(values, self.dtype)

    def operand(self, held: Array) -> Array:
        return np.asarray(held, self.dtype)

    def values(self, held: Array) -> Array:
        return held

    def move(self, function: Callable[..., Array], *held: Array) -> Array:
        if len(held) > 1 and len({array.dtype for array in held}) > 1:
            return function(*map(self.operand, held))
        return function(*held)

    def index(self, held: Array, index: Any) -> Any:
        return held[index]

    def add(self, a: Array, b: Array) -> Array:
        return a + b

    def subtract(self, a: Array, b: Array) -> Array:
        return a - b

    def multiply(self, a: Array, b: Array) -> Array:
        return a * b

    def divide(self, a: Array, b: Array) -> Array:
        return a / b

    def negative(self, x: Array) -> Array:
        return -x

    def absolute(self, x: Array) -> Array:
        return np.abs(x)

    def sqrt(self, x: Array) -> Array:
        return np.sqrt(x)

    def power(self, base: Array, exponent: float) -> Array:
        return functions.power(base, exponent)

    def function(self, ufunc: np.ufunc, x: Array) -> Array:
        return np.asarray(ufunc(x))

    def activate(self, x: Array, activation: Activation, clip: float) -> Array:
        return functions.activate(x, activation, clip)

    def maximum(self, a: Array, b: Array) -> Array:
        return np.maximum(a, b)

    def clamp(self, x: Array, limit: float) -> Array:
        return functions.clamp(x, limit)

    def compare(self, ufunc: np.ufunc, a: Array, b: Array) -> Array:
        return self.operand(ufunc(a, b))

    def select(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition != 0, a, b)

    def may_round(self, x: Array, type: str, name: str, times: float) -> Array:
        return x

    def scale(self, x: Array, factor: float, in_f64: bool = False) -> Array:
        return self.operand(x) * np.float32(factor)

    def reduce(self, reduction: Reduction, rows: Array) -> Array:
        if reduction in ("sum", "mean"):
            total = self.total(rows, None)
            return total if reduction == "sum" else total / self.dtype(rows.shape[1])
        results = in_pieces(lambda piece: self.reduce_piece(reduction, piece), rows)
        result = results[0] if len(results) == 1 else self.reduce_piece(reduction, np.stack(results, 1))
        if reduction == "prod" and rows.dtype.kind in "iu":
            # The NaN comes of a zero among factors that overflow even float64.
            result[np.isnan(result)] = 0
        return result

    def reduce_piece(self, reduction: Reduction, rows: Array) -> Array:
        match reduction:
            case "max":
                result = self.operand(rows).max(1, initial=-np.inf)
            case "min":
                result = self.operand(rows).min(1, initial=np.inf)
            case "all":
                result = (rows != 0).all(1)
            case "any":
                result = (rows != 0).any(1)
            case _:
                result = self.operand(rows).prod(1)
        return self.operand(result)

    def power_sum(self, rows: Array, terms: Terms) -> Array:
        return self.total(rows, terms)

    def total(self, rows: Array, terms: Terms | None) -> Array:
        """Add up each row, or the powers of its magnitudes."""
        stays_whole = rows.dtype.kind in "iu" and terms in (None, Terms(1))
        wide = np.int64 if stays_whole else np.float64
        totals = in_pieces(lambda piece: terms_of(piece.astype(wide, copy=False), terms).sum(1), rows)
        return self.operand(sum(totals[1:], totals[0]))

    def cumsum(self, x: Array, axis: int) -> Array:
        return np.cumsum(x, axis)

    def window_sum(self, x: Array, window: Window) -> Array:
        return functions.window_sum(x, window)

    def normalise(self, x: Array, eps: float) -> Array:
        return functions.normalise(x, eps)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def slope(self, x: Array, y: Array, activation: Activation, clip: float) -> Array:
        return slopes.slope(x, y, activation, clip)

    def norm_gradient(self, x: Array, y: Array, gradient: Array, eps: float) -> Array:
        return slopes.norm_gradient(x, y, gradient, eps)

    def add_to_old(self, new: Array, old: Array, steps: int) -> Array:
        return old + new

    def sum_over_steps(self, gradients: Array, inputs: Array | None) -> Array:
        rows = gradients.reshape(-1, gradients.shape[-1])
        return self.total(rows.T, None) if inputs is None else self.matmul(rows.T, inputs.reshape(len(rows), -1))


EXACT = Exact()


@dataclass(eq=False)
class Emulated(Exact):
    """Computes in f32, and makes the choices that the accuracy contract leaves to a kernel."""

    dtype: ClassVar[Any] = np.float32

    order: Order = pairwise  # of sums and products along a row
    rounds: Collection[str] | None = ()  # the names of the `may_round` marks at which it does round; None for all
    flushes: bool = False  # whether it flushes the subnormals of its inputs, and of what it rounds

    def load(self, values: Array, type: str) -> Array:
        return flushed(values, type) if self.flushes else values

    def power(self, base: Array, exponent: float) -> Array:
        return base**exponent

    def may_round(self, x: Array, type: str, name: str, times: float) -> Array:
        if self.rounds is not None and name not in self.rounds:
            return x
        return self.load(rounded(x, type), type)

    def reduce(self, reduction: Reduction, rows: Array) -> Array:
        if reduction == "prod" and rows.size:
            return self.order(np.multiply, self.operand(rows))
        if reduction == "mean" and rows.size:
            return self.total(rows, None) * np.float32(1 / rows.shape[1])
        return super().reduce(reduction, rows)

    def total(self, rows: Array, terms: Terms | None) -> Array:
        if not rows.size:
            return super().total(rows, terms)
        x = self.operand(rows)
        return self.order(np.add, x if terms is None else self.power(np.abs(x), terms.power))


def power_by_exp(base: Array, exponent: float) -> Array:
    """Take a power as fast libraries do, which loses more the larger the logarithm is."""
    if exponent == 0 or (base < 0).any():
        return base**exponent
    result: Array = np.exp(exponent * np.log(base))
    return result
