"""The activation functions, on vectors."""

import math
from collections.abc import Callable

from nnbench.impls.numba.simd.arithmetic import LN2, at_least, at_most, exp2, fma, log2, select
from nnbench.impls.numba.simd.values import Operand, Value

LOG2E = math.log2(math.e)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp2(x * -LOG2E))


def tanh(x: Value) -> Value:
    return 2 / (1 + exp2(x * (-2 * LOG2E))) - 1


FUNCTIONS: dict[str, Callable[[Value, Operand, Operand], Value]] = {
    "sigmoid": lambda x, a, b: sigmoid(x),
    "tanh": lambda x, a, b: tanh(x),
    "relu": lambda x, a, b: at_least(x, 0),
    "softsign": lambda x, a, b: x / (1 + abs(x)),
    "softplus": lambda x, a, b: fma(log2(1 + exp2(abs(x) * -LOG2E)), LN2, at_least(x, 0)),
    "leakyrelu": lambda x, a, b: select(x >= 0, x, x * a),
    "elu": lambda x, a, b: select(x >= 0, x, (exp2(x * LOG2E) - 1) * a),
    "thresholdedrelu": lambda x, a, b: select(x <= a, 0, x),
    "affine": lambda x, a, b: fma(x, a, b),
    "scaledtanh": lambda x, a, b: tanh(x * b) * a,
    "hardsigmoid": lambda x, a, b: at_most(at_least(fma(x, a, b), 0), 1),
}
