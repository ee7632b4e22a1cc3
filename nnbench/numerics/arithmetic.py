"""The operations that a formula can use. Each arithmetic has its own rule for each of them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, NoReturn, Self, TypeVar

import numpy as np

from nnbench.numerics.functions import Activation, Window
from nnbench.tensors.arrays import Array

T = TypeVar("T")  # what an arithmetic computes with
Held = Any  # a T, or an input that is still in its stored type
Reduction = Literal["sum", "mean", "prod", "max", "min", "all", "any"]


class Terms(NamedTuple):
    """What a norm adds up: each element's magnitude to a power."""

    power: float
    by_pow: bool = False  # a kernel may call pow even for a power of 1 or 2
    may_scale: bool = False  # a kernel may divide a row by its largest magnitude first, against overflow


class Recurrence(NamedTuple):
    """What decides how much of a recurrent state's error comes back to it through the gates."""

    width: int  # of the state
    gates_read_state: bool = False  # each gate reads its own element of the state, as through a peephole
    gates_coupled: bool = False  # one of the two gates is computed from the other
    is_stacked: bool = False  # its input is the output of another recurrent layer


class StateRule(Generic[T]):
    """The update of one recurrent state over the steps of a sequence."""

    def __init__(self, arithmetic: "Arithmetic[T]") -> None:
        self.arithmetic = arithmetic

    def begin_step(self, from_input: T) -> None:
        """Take note of what the step's input adds to the gates."""

    def update(self, keep: T, state: T, admit: T, candidate: T) -> T:
        """Return keep * state + admit * candidate."""
        kept = self.arithmetic.multiply(keep, state)
        return self.arithmetic.add(kept, self.arithmetic.multiply(admit, candidate))

    def blend(self, keep: T, state: T, candidate: T) -> T:
        """Return keep * state + (1 - keep) * candidate, which a kernel may take in any of its equivalent forms."""
        one = self.arithmetic.operand(self.arithmetic.constant(1))
        return self.update(keep, state, self.arithmetic.subtract(one, keep), candidate)

    def carry_back(self, keep: T, is_blend: bool) -> Callable[[T], T]:
        """Return the function that takes the gradient of this step's new state to that of the old one."""
        return lambda gradient: self.arithmetic.multiply(keep, gradient)


class Arithmetic(ABC, Generic[T]):
    """An operation without a body here may be left out by an arithmetic whose formulas do not need it."""

    checks_results = False  # whether `operand` has work to do on results too, and not only on inputs
    slab: int | None = None  # the elements that it would rather work on at once, to stay in the cache

    def replacing(self, **rules: Callable[..., Any]) -> Self:
        """Return a copy with other rules for some operations. Most planted faults are made this way."""
        changed = copy.copy(self)
        for name, rule in rules.items():
            assert hasattr(self, name), f"no operation is named {name}"
            setattr(changed, name, rule)
        return changed

    def lacks(self, operation: str) -> NoReturn:
        raise NotImplementedError(f"the {type(self).__name__} arithmetic has no rule for {operation}")

    # Inputs stay in their stored type until something is computed from them. So a copy is exact to the bit, and a
    # long row is never held in float64 as a whole.

    @abstractmethod
    def load(self, values: Array, type: str) -> Held: ...

    @abstractmethod
    def constant(self, values: Array | float) -> Held: ...

    @abstractmethod
    def operand(self, held: Held) -> T:
        """Make an input or a result ready to be computed with."""

    @abstractmethod
    def values(self, held: Held) -> Array:
        """Return the numbers without their errors."""

    @abstractmethod
    def move(self, function: Callable[..., Array], *held: Held) -> Held:
        """Apply a function that only moves elements, such as an index or a concatenation."""

    def index(self, held: Held, index: Any) -> Held:
        return self.move(lambda x: x[index], held)

    # Element by element.

    @abstractmethod
    def add(self, a: T, b: T) -> T: ...

    @abstractmethod
    def subtract(self, a: T, b: T) -> T: ...

    @abstractmethod
    def multiply(self, a: T, b: T) -> T: ...

    @abstractmethod
    def activate(self, x: T, activation: Activation, clip: float) -> T:
        """Clamp to `clip`, and apply an activation."""

    @abstractmethod
    def may_round(self, x: T, type: str, name: str, times: float) -> T:
        """See `Value.may_round`."""

    def may_use_power(self, x: T, base: T, exponent: float) -> T:
        """See `Value.may_use_power`."""
        return x

    def divide(self, a: T, b: T) -> T:
        self.lacks("a division")

    def negative(self, x: T) -> T:
        self.lacks("a negation")

    def absolute(self, x: T) -> T:
        self.lacks("abs")

    def square(self, x: T) -> T:
        return self.multiply(x, x)

    def sqrt(self, x: T) -> T:
        self.lacks("sqrt")

    def power(self, base: T, exponent: float) -> T:
        self.lacks("a power")

    def function(self, ufunc: np.ufunc, x: T) -> T:
        """Apply exp, log or a relative of theirs."""
        self.lacks(ufunc.__name__)

    def maximum(self, a: T, b: T) -> T:
        self.lacks("maximum")

    def minimum(self, a: T, b: T) -> T:
        return self.negative(self.maximum(self.negative(a), self.negative(b)))

    def clamp(self, x: T, limit: float) -> T:
        """Limit the magnitudes."""
        raised = self.maximum(x, self.operand(self.constant(-limit)))
        return self.minimum(raised, self.operand(self.constant(limit)))

    def compare(self, ufunc: np.ufunc, a: T, b: T) -> T:
        """Return 1 where a comparison holds, and 0 elsewhere."""
        self.lacks("a comparison")

    def select(self, condition: T, a: T, b: T) -> T:
        self.lacks("where")

    def scale(self, x: Held, factor: float, in_f64: bool = False) -> T:
        """See `Value.scaled`."""
        self.lacks("a scaled copy")

    # Sums of many elements.

    def reduce(self, reduction: Reduction, rows: Held) -> Held:
        """Reduce each row of a matrix."""
        self.lacks(reduction)

    def power_sum(self, rows: Held, terms: Terms) -> T:
        self.lacks("a sum of powers")

    def cumsum(self, x: T, axis: int) -> T:
        self.lacks("cumsum")

    def window_sum(self, x: T, window: Window) -> T:
        self.lacks("a window's sum")

    def normalise(self, x: T, eps: float) -> T:
        self.lacks("a normalisation")

    def matmul(self, a: T, b: T) -> T:
        self.lacks("a matrix product")

    def linear(self, weights: T, bias: T | None, terms: int) -> Callable[[T], T]:
        """See `Value.linear`."""
        transposed = self.move(np.transpose, weights)
        return lambda x: self.matmul(x, transposed)

    # Recurrences.

    def state_rule(self, recurrence: Recurrence) -> StateRule[T]:
        return StateRule(self)

    # The backward pass, which tape.py runs.

    def slope(self, x: T, y: T, activation: Activation, clip: float) -> T:
        """Return the derivative of `activate`, which made y of x."""
        self.lacks("a slope")

    def norm_gradient(self, x: T, y: T, gradient: T, eps: float) -> T:
        """Return the gradient of x, given that of y, which `normalise` made of it."""
        self.lacks("a normalisation's gradient")

    def linear_transposed(self, weights: T) -> Callable[[T], T]:
        """Return the function g W, which takes the gradient of `linear`'s result to that of its argument."""
        return lambda gradient: self.matmul(gradient, weights)

    def add_to_old(self, new: T, old: T, steps: int) -> T:
        """Add a weight's gradient to the one that its tensor holds, which a kernel may do step by step."""
        self.lacks("a gradient that is added to")

    def sum_over_steps(self, gradients: T, inputs: T | None) -> T:
        """Add up the outer products of two arrays [steps, rows, width], or without `inputs` the rows of the first."""
        self.lacks("a weight's gradient")
