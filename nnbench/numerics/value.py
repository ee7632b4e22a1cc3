"""The array that a formula computes with. It reads like NumPy, and hands each operation to an arithmetic."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, partialmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from nnbench.numerics.arithmetic import Arithmetic, Held, Reduction, Terms
from nnbench.numerics.functions import Activation, Window
from nnbench.tensors.arrays import Array
from nnbench.tensors.slabs import in_slabs

Axes = int | Sequence[int] | None
# These have a method of the same name in `Arithmetic`.
BASIC_UFUNCS = {"add", "subtract", "multiply", "divide", "negative", "absolute", "square", "sqrt"}
BASIC_UFUNCS |= {"maximum", "minimum", "matmul"}
FUNCTIONS = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos"}
COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
# These only move the elements of their first argument.
MOVES = {"reshape", "ravel", "transpose", "swapaxes", "moveaxis", "expand_dims", "squeeze", "broadcast_to"}
MOVES |= {"flip", "roll", "take", "repeat", "tile", "pad", "tril", "triu", "sliding_window_view"}
# These are methods of a `Value` too.
METHODS = {"sum", "mean", "prod", "max", "min", "all", "any", "var", "std", "cumsum", "clip"}


def refuse(what: str) -> NoReturn:
    raise TypeError(f"a formula cannot use {what}; docs/primitives.md lists what it can")


class Value(NDArrayOperatorsMixin):
    """An array in some arithmetic. It is never changed in place."""

    __slots__ = ("arithmetic", "held", "operand")
    operand: Any  # `held`, ready to be computed with

    def __init__(self, arithmetic: Arithmetic[Any], held: Held, is_result: bool = False) -> None:
        self.arithmetic = arithmetic
        self.held = held
        if is_result and not arithmetic.checks_results:
            self.operand = held

    def __getattr__(self, name: str) -> Any:
        """Make `operand` at its first use. A property would cost a call at every use, as much as a small sum does."""
        if name != "operand":
            raise AttributeError(f"a formula cannot use .{name}; docs/primitives.md lists what it can")
        self.operand = self.arithmetic.operand(self.held)
        return self.operand

    def lift(self, other: "Value | Array | float") -> "Value":
        """Bring a number or a plain array into this value's arithmetic, as a constant."""
        return other if isinstance(other, Value) else Value(self.arithmetic, self.arithmetic.constant(other))

    def apply(self, rule: Callable[..., Held], *parameters: Any) -> "Value":
        return Value(self.arithmetic, rule(self.operand, *parameters), True)

    # Shapes and moves.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arithmetic.values(self.held).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def move(self, function: Callable[..., Array], *others: "Value | Array | float") -> "Value":
        """Apply a function of plain arrays that only moves their elements."""
        held = [self.lift(other).held for other in others]
        return Value(self.arithmetic, self.arithmetic.move(function, self.held, *held))

    def __getitem__(self, index: Any) -> "Value":
        return Value(self.arithmetic, self.arithmetic.index(self.held, index))

    def columns(self, first: int, count: int) -> "Value":
        """Take some columns of a result. This is faster than an index, which also has to serve inputs."""
        return Value(
            self.arithmetic, self.arithmetic.index(self.operand, (slice(None), slice(first, first + count))), True
        )

    def reshape(self, *shape: Any) -> "Value":
        return self.move(lambda x: x.reshape(*shape))

    def transpose(self, *axes: Any) -> "Value":
        return self.move(lambda x: x.transpose(*axes))

    def swapaxes(self, a: int, b: int) -> "Value":
        return self.move(lambda x: x.swapaxes(a, b))

    @property
    def T(self) -> "Value":
        return self.transpose()

    # Operators. The others come from the base class, by way of `__array_ufunc__`, which is slower.

    def __add__(self, other: Any) -> "Value":
        return Value(self.arithmetic, self.arithmetic.add(self.operand, self.lift(other).operand), True)

    def __mul__(self, other: Any) -> "Value":
        return Value(self.arithmetic, self.arithmetic.multiply(self.operand, self.lift(other).operand), True)

    def __pow__(self, exponent: Any) -> "Value":
        if isinstance(exponent, Value):
            refuse("an exponent that is computed")
        if exponent == 2 and isinstance(exponent, int):
            return self.apply(self.arithmetic.square)
        return self.apply(self.arithmetic.power, float(exponent))

    def clip(self, low: Any, high: Any) -> "Value":
        result: Any = self if low is None else np.maximum(self, low)
        return result if high is None else np.minimum(result, high)  # type: ignore[no-any-return]

    # Reductions.

    def along(self, rule: Callable[[Held], Held], axis: Axes, keepdims: bool) -> "Value":
        """Apply a rule that reduces the rows of a matrix to any axes."""
        shape = self.shape
        if len(shape) == 2 and axis == 1 and not keepdims:
            return Value(self.arithmetic, rule(self.held))
        axes = normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape))
        kept = tuple(other for other in range(len(shape)) if other not in axes)
        sizes = [math.prod(shape[index] for index in group) for group in (kept, axes)]
        rows = self.move(lambda x: x.transpose(kept + axes).reshape(sizes))
        result_shape = [size if index in kept else 1 for index, size in enumerate(shape) if keepdims or index in kept]
        return Value(self.arithmetic, rule(rows.held)).reshape(result_shape)

    def reduce(self, reduction: Reduction, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self.along(partial(self.arithmetic.reduce, reduction), axis, keepdims)

    sum = partialmethod(reduce, "sum")
    mean = partialmethod(reduce, "mean")
    prod = partialmethod(reduce, "prod")
    max = partialmethod(reduce, "max")
    min = partialmethod(reduce, "min")
    all = partialmethod(reduce, "all")
    any = partialmethod(reduce, "any")

    def var(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        """Return the mean of the squared distances from the mean."""
        centred: Value = self - self.mean(axis, keepdims=True)
        return (centred**2).mean(axis, keepdims)

    def std(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self.var(axis, keepdims).apply(self.arithmetic.sqrt)

    def cumsum(self, axis: int) -> "Value":
        return self.apply(self.arithmetic.cumsum, axis)

    # What NumPy has no word for.

    def may_round(self, type: str, name: str = "", times: float = 1) -> "Value":
        """Mark a value that a kernel may keep in a narrower type.

        The name lets an `Emulated` arithmetic choose among the marks. The bound counts the rounding `times` times.
        """
        result = self.arithmetic.may_round(self.operand, type, name, times)
        return self if result is self.operand else Value(self.arithmetic, result, True)

    def may_use_power(self, base: "Value", exponent: float) -> "Value":
        """Mark a value that a kernel may compute with the factor base ** exponent, and lose where that underflows."""
        return self.apply(self.arithmetic.may_use_power, base.operand, exponent)

    def activate(self, activation: Activation | str, clip: float = 0) -> "Value":
        """Clamp to `clip`, unless that is 0, and apply one of `functions.ACTIVATIONS`."""
        if isinstance(activation, str):
            activation = (activation, 0.0, 0.0)
        return self.apply(self.arithmetic.activate, activation, clip)

    def clamp(self, limit: float) -> "Value":
        """Limit the magnitudes. A limit of 0 means none."""
        return self.apply(self.arithmetic.clamp, limit) if limit else self

    def scaled(self, factor: float, in_f64: bool = False) -> "Value":
        """Multiply an input by an f32, in a single product that is exact wherever f32 holds it, or is an f64."""
        return Value(self.arithmetic, self.arithmetic.scale(self.held, factor, in_f64))

    def power_sum(self, terms: Terms, axis: Axes) -> "Value":
        """Add up the powers of the magnitudes, without holding them all at once."""
        return self.along(lambda rows: self.arithmetic.power_sum(rows, terms), axis, keepdims=False)

    def window_sum(self, window: Window) -> "Value":
        return self.apply(self.arithmetic.window_sum, window)

    def normalise(self, eps: float) -> "Value":
        """Give the last axis a mean of 0 and a variance of 1, in one pass or in two."""
        return self.apply(self.arithmetic.normalise, eps)

    def linear(self, bias: "Value | None", terms: int) -> Callable[["Value"], "Value"]:
        """Take this as the weights W [outputs, inputs], and return the function x W^T of a matrix x.

        A kernel may accumulate each result in a longer sum, of `terms` products, which may start from the bias.
        The function does not add the bias.
        """
        rule = self.arithmetic.linear(self.operand, None if bias is None else bias.operand, terms)
        return lambda x: x.apply(rule)

    # NumPy's functions.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Value":
        name = ufunc.__name__
        # An operator such as -= passes its left side as `out`. It gets a new value all the same.
        if method != "__call__" or options.keys() - {"out"} or not isinstance(options.get("out", [self])[0], Value):
            refuse(f"np.{name} in this form")
        if name == "power" and inputs[0] is self:
            return self ** inputs[1]  # type: ignore[no-any-return]
        if name == "tanh":
            return self.activate(name)
        operands = [self.lift(x).operand for x in inputs]
        if name in BASIC_UFUNCS:
            return Value(self.arithmetic, getattr(self.arithmetic, name)(*operands))
        if name in FUNCTIONS:
            return Value(self.arithmetic, self.arithmetic.function(ufunc, *operands))
        if name in COMPARISONS:
            return Value(self.arithmetic, self.arithmetic.compare(ufunc, *operands))
        refuse(f"np.{name}")

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Mapping[str, Any]) -> Any:
        name = {"amax": "max", "amin": "min"}.get(function.__name__, function.__name__)
        first, *rest = arguments
        if name in METHODS:
            return getattr(first, name)(*rest, **options)
        if name in MOVES and "constant_values" not in options:
            return first.move(lambda x: function(x, *rest, **options))
        if name in ("concatenate", "stack"):
            return self.lift(first[0]).move(lambda *parts: function(parts, *rest, **options), *first[1:])
        if name == "where" and isinstance(first, Value):
            return first.apply(self.arithmetic.select, *(self.lift(x).operand for x in rest))
        if name == "where":
            return where(first, self.lift(rest[0]), rest[1])
        refuse(f"np.{name} in this form" if name in MOVES else f"np.{name}")

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse("a value as a plain array, such as an index")

    def __bool__(self) -> NoReturn:
        refuse("a value as the condition of an `if`, which needs np.where")


# These three are NumPy's functions of the same names, with the types that a checker needs.


def concatenate(values: Sequence[Value], axis: int = 0) -> Value:
    return values[0].move(lambda *parts: np.concatenate(parts, axis), *values[1:])


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    return values[0].move(lambda *parts: np.stack(parts, axis), *values[1:])


def where(condition: Array, a: Value, b: Value | float) -> Value:
    return a.move(lambda a, b: np.asarray(np.where(condition, a, b)), b)


def map_rows(function: Callable[..., tuple[Value, ...]], *arguments: Value) -> tuple[Value, ...]:
    """Apply a function under which rows are independent, a slab of them at a time if the arithmetic asks for that."""
    rows, width = arguments[0].shape
    slab = arguments[0].arithmetic.slab
    if slab is None or rows * width <= slab:
        return function(*arguments)
    results = in_slabs(lambda some: function(*(argument[some] for argument in arguments)), rows, width, slab)
    return tuple(concatenate(parts) for parts in zip(*results, strict=True))


Values = Mapping[str, Value]
Formula = Callable[[Any, Values], Values]  # from a problem and its inputs to its outputs


def evaluate(
    formula: Formula, problem: Any, inputs: Mapping[str, Array], arithmetic: Arithmetic[Any]
) -> dict[str, Held]:
    """Run a formula on a problem's stored inputs, and return each output as the arithmetic holds it."""
    specs = problem.inputs
    loaded = {name: Value(arithmetic, arithmetic.load(inputs[name], specs[name].type)) for name in specs}
    outputs = formula(problem, loaded)
    if not isinstance(outputs, Mapping):
        raise TypeError("a formula has to return a dict of its outputs, by name")
    return {name: value.held for name, value in outputs.items()}
