"""Arithmetics that use a kernel's allowances to the full. They test the wider bounds, and show what is typical."""

from dataclasses import dataclass

import numpy as np

from nnbench.numerics import functions
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.arithmetic import Terms
from nnbench.numerics.exact import Emulated
from nnbench.numerics.functions import APPROXIMATED, Activation
from nnbench.numerics.orders import Order, serial
from nnbench.numerics.rounding import rounded, shortened
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.layout import ceil_div

MOST_STEPS = 64  # a longer matrix product rounds its partial sums after each of so many blocks


@dataclass(eq=False)
class Unfused(Emulated):
    """Keeps whatever it computes with in one type, as a framework does that stores the result of every operation."""

    checks_results = True

    type: str = "f32"

    def operand(self, held: Array) -> Array:
        return rounded(super().operand(held), self.type)

    def total(self, rows: Array, terms: Terms | None) -> Array:
        if terms is None or not rows.size:
            return super().total(rows, terms)
        return super().total(self.power(np.abs(self.operand(rows)), terms.power), None)


def using(accuracy: Accuracy, sign: int = 1, order: Order = serial) -> Emulated:
    """Functions are off by all that is allowed, toward `sign`. Operands and partial sums are as narrow as allowed."""
    power_factor = np.float32(1 + sign * accuracy.power_allowance)

    def activate(x: Array, activation: Activation, clip: float) -> Array:
        error = sign * accuracy.activation_allowance if activation[0] in APPROXIMATED else 0
        return functions.activate(x, activation, clip) + np.float32(error)

    def narrow_order(operation: np.ufunc, terms: Array) -> Array:
        return order(operation, terms.astype(DTYPES[accuracy.accumulator])).astype(np.float32)

    def matmul(a: Array, b: Array) -> Array:
        if accuracy.operand_bits:
            a = shortened(a, accuracy.operand_bits)
            b = shortened(b, accuracy.operand_bits)
        length = a.shape[-1]
        if accuracy.accumulator == "f32" or not length or b.ndim < 2:
            return a @ b
        step = ceil_div(length, MOST_STEPS)
        total = np.zeros((), np.float32)
        for start in range(0, length, step):
            block = slice(start, start + step)
            total = rounded(total + a[..., block] @ b[..., block, :], accuracy.accumulator)
        return total

    return Unfused(narrow_order, type=accuracy.intermediates).replacing(
        activate=activate,
        power=lambda base, exponent: base**exponent * power_factor,
        sqrt=lambda x: np.sqrt(x) * power_factor,
        matmul=matmul,
    )
