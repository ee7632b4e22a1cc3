"""The activation functions with their derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.recurrent.activations import ACTIVATIONS, clamp, sigmoid, tanh
from nnbench.impls.numba.simd.arithmetic import fma, select, splat
from nnbench.impls.numba.simd.control import switch
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, pointer_to, store
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value


def scaled_tanh_slope(x: Value, a: Operand, b: Operand) -> Value:
    y = tanh(x * b).value
    return fma(-y, y, 1) * a * b


# Each takes x, the activation's value y, and its parameters alpha and beta.
SLOPES: dict[str, Callable[[Value, Value, Operand, Operand], Value]] = {
    "sigmoid": lambda x, y, a, b: fma(-y, y, y),
    "tanh": lambda x, y, a, b: fma(-y, y, 1),
    "relu": lambda x, y, a, b: select(x > 0, 1, 0),
    "softsign": lambda x, y, a, b: 1 / ((1 + abs(x)) * (1 + abs(x))),
    "softplus": lambda x, y, a, b: sigmoid(x).value,
    "leakyrelu": lambda x, y, a, b: select(x > 0, splat(1, LANES), a),
    "elu": lambda x, y, a, b: select(x > 0, 1, y + a),
    "thresholdedrelu": lambda x, y, a, b: select(x <= a, 0, 1),
    "affine": lambda x, y, a, b: splat(a, LANES),
    "scaledtanh": lambda x, y, a, b: scaled_tanh_slope(x, a, b),
    "hardsigmoid": lambda x, y, a, b: select((y > 0) & (y < 1), splat(a, LANES), 0),
}


def value_and_slope(name: str, x: Value, alpha: Operand = 0, beta: Operand = 0) -> list[Value]:
    y = ACTIVATIONS[name](x, alpha, beta)
    return [y, SLOPES[name](x, y, alpha, beta)]


def unless_clipped(gradient: Value, x: Value, clip: Operand) -> Value:
    """Take a gradient back through `clamp`. x may be that function's input or its result."""
    return select(abs(x) >= clip, 0, gradient)


class SlopeArgs(NamedTuple):
    activations: Pointer  # indices into ACTIVATIONS
    parameters: Pointer  # alpha and beta for each


@traced
def activate_in_place(args: SlopeArgs, which: Any, address: Any) -> None:
    vectors = pointer_to(address, "f32")
    x = load(vectors, LANES)
    clip = load(vectors + LANES, LANES)
    inputs = clamp(x, clip), args.parameters[2 * which], args.parameters[2 * which + 1]
    y, slope = switch(args.activations[which], [partial(value_and_slope, name, *inputs) for name in ACTIVATIONS])
    store(vectors, y)
    store(vectors + LANES, unless_clipped(slope, x, clip))


def slope_kernel(args: SlopeArgs, which: int, address: int) -> None:
    """Replace two vectors, an input and a clip, by the value and the slope of one of the problem's activations.

    The cells call this through a pointer, so all the activations are compiled once, and not for each gate of each cell.
    """
    activate_in_place(args, which, address)
