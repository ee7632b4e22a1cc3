"""oneDNN's post-ops. They run from left to right on a finished result, and nothing is stored between them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from nnbench.numerics.value import Value, Values
from nnbench.tensors.arrays import DTYPES, convert

GELU_CUBE = 0.044715  # Hendrycks and Gimpel's fit


class Step(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def alpha(self) -> float: ...
    @property
    def beta(self) -> float: ...
    @property
    def type(self) -> str | None: ...


class Chain(Protocol):
    @property
    def ddt(self) -> str: ...
    @property
    def attr_post_ops(self) -> Sequence[Step]: ...
    @property
    def operand_names(self) -> Sequence[Sequence[str]]: ...


def hardsigmoid(y: Value, alpha: float, beta: float) -> Value:
    return (y * alpha + beta).clip(0, 1)


def gelu_tanh(y: Value) -> Value:
    inner = y * math.sqrt(2 / math.pi) * (y**2 * GELU_CUBE + 1)
    return y * 0.5 * (inner.activate("tanh") + 1)


# Each takes the result so far, alpha and beta.
ELTWISE: dict[str, Callable[[Any, float, float], Any]] = {
    "abs": lambda y, a, b: np.abs(y),
    "clip": lambda y, a, b: y.clip(a, b),
    "elu": lambda y, a, b: y.activate(("elu", a, 0.0)),
    "exp": lambda y, a, b: np.exp(y),
    "gelu_erf": lambda y, a, b: y * 0.5 * ((y * math.sqrt(0.5)).activate("erf") + 1),
    "gelu_tanh": lambda y, a, b: gelu_tanh(y),
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda y, a, b: y * hardsigmoid(y, a, b),
    "linear": lambda y, a, b: y * a + b,
    "log": lambda y, a, b: np.log(y),
    "logistic": lambda y, a, b: y.activate("sigmoid"),
    "mish": lambda y, a, b: y * y.activate("softplus").activate("tanh"),
    "pow": lambda y, a, b: y**b * a,
    "relu": lambda y, a, b: np.maximum(y, 0) + np.minimum(y, 0) * a,
    "round": lambda y, a, b: y.apply(lambda x: y.arithmetic.function(np.rint, x)),
    "soft_relu": lambda y, a, b: (y * a).activate("softplus") / a,
    "sqrt": lambda y, a, b: np.sqrt(y),
    "square": lambda y, a, b: y**2,
    "swish": lambda y, a, b: y * (y * a).activate("sigmoid"),
    "tanh": lambda y, a, b: y.activate("tanh"),
}
# Each takes the result so far and its operands. A comparison gives 1 or 0.
BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "select": lambda y, operand, condition: np.where(condition, y, operand),
}


def reinterpreted(x: Value, stored_type: str, type: str) -> Value:
    """Read the bits of an input as another type of the same size."""
    bits = convert(x.arithmetic.values(x.held), stored_type).view(DTYPES[type])
    return Value(x.arithmetic, x.arithmetic.load(bits, type))


def post_op(problem: Chain, number: int, y: Value, inputs: Values) -> Value:
    op = problem.attr_post_ops[number]
    operands = [inputs[name] for name in problem.operand_names[number]]
    result: Value
    if op.name == "sum":
        old = reinterpreted(operands[0], problem.ddt, op.type) if op.type else operands[0]
        shifted = old - op.beta if op.beta else old
        result = y + (shifted if op.alpha == 1 else shifted * op.alpha)
    elif op.name in BINARY:
        result = BINARY[op.name](y, *operands)
    else:
        result = ELTWISE[op.name](y, op.alpha, op.beta)
    return result


def post_ops(problem: Chain, y: Value, inputs: Values) -> Value:
    """The operands among `inputs` are broadcast against `y`."""
    for number in range(len(problem.attr_post_ops)):
        y = post_op(problem, number, y, inputs)
    return y
