"""Reverse-mode differentiation of a formula, over any arithmetic.

A `Tape` hands each operation on to the arithmetic below it, and notes how a gradient passes back through it. The
backward pass runs in that arithmetic too. So one formula gives the exact gradients, a kernel's, and their bound.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnbench.numerics.arithmetic import Arithmetic, Recurrence, StateRule
from nnbench.numerics.functions import Activation
from nnbench.numerics.slopes import IDENTITY
from nnbench.numerics.value import Value, concatenate
from nnbench.tensors.arrays import Array

GIVEN = "given gradient"  # the name of `may_round`'s mark on the gradient of an output
Pull = Callable[[Value], None]  # hands the gradient of a result on to the operands


class Node:
    """Gathers the gradient of one value. It does not hold the value, which the backward pass may not need."""

    __slots__ = ("parts", "pull", "shape", "terms", "whole")

    def __init__(self, shape: tuple[int, ...], pull: Pull) -> None:
        self.shape = shape
        self.pull = pull
        self.whole: Value | None = None
        self.parts: list[tuple[Any, Value]] = []  # each with its index
        # A weight's gradient is one long sum. These are its factors g and x, from the last step to the first.
        self.terms: list[tuple[Value, Value | None]] = []

    def add(self, gradient: Value) -> None:
        self.whole = gradient if self.whole is None else self.whole + gradient


class Traced(NamedTuple):
    value: Value  # in the arithmetic below
    node: Node | None = None  # a constant has none


def is_slicing(index: Any) -> bool:
    return not any(isinstance(part, np.ndarray | list) for part in (index if isinstance(index, tuple) else (index,)))


def assembled(shape: tuple[int, ...], parts: Sequence[tuple[Any, Value]]) -> Value:
    """Add the parts into zeros. An arithmetic treats the errors of a value as it does the value, so they add too."""

    def assemble(*arrays: Array) -> Array:
        whole = np.zeros(shape, arrays[0].dtype)
        for (index, _), array in zip(parts, arrays, strict=True):
            whole[index] += array
        return whole

    return parts[0][1].move(assemble, *(part for _, part in parts[1:]))


def moved_back(function: Callable[..., Array], shapes: Sequence[tuple[int, ...]], gradient: Value) -> list[Value]:
    """Return the gradients of a move's operands. Run on the elements' numbers, the move tells where each went."""
    ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
    spans = [slice(end - math.prod(shape), end) for end, shape in zip(ends, shapes, strict=True)]
    numbers = np.arange(ends[-1])
    origins = function(*(numbers[span].reshape(shape) for span, shape in zip(spans, shapes, strict=True))).ravel()

    def scatter(array: Array) -> Array:
        flat = np.zeros(len(numbers), array.dtype)
        np.add.at(flat, origins, array.ravel())
        return flat

    flat = gradient.reshape(-1) if np.array_equal(origins, numbers) else gradient.move(scatter)
    return [flat[span].reshape(shape) for span, shape in zip(spans, shapes, strict=True)]


class Tape(Arithmetic[Traced]):
    """It differentiates recurrent networks: each step computes on matrices [rows, width], and on vectors of weights."""

    def __init__(self, below: Arithmetic[Any], rows: int) -> None:
        self.below = below
        self.rows = rows
        self.nodes: list[Node] = []

    def traced(self, value: Value, pull: Pull) -> Traced:
        self.nodes.append(Node(value.shape, pull))
        return Traced(value, self.nodes[-1])

    def variable(self, value: Value, take_gradient: Pull) -> Value:
        return Value(self, self.traced(value, take_gradient))

    # The backward pass.

    def backward(self, results: Iterable[tuple[Value, Value]]) -> None:
        """Take each result with its gradient, and give the variables theirs. One that is not used gets none."""
        for result, gradient in results:
            self.send(result.held.node, Value(self.below, gradient.operand))
        while self.nodes:
            node = self.nodes.pop()
            if node.parts:
                node.add(assembled(node.shape, node.parts))
            if node.terms:
                node.add(self.weight_gradient(node.terms[::-1]))
            if node.whole is not None:
                node.pull(node.whole)

    def weight_gradient(self, terms: Sequence[tuple[Value, Value | None]]) -> Value:
        """The terms are in the order of the steps. Without an x, the weights are a vector."""

        def by_step(blocks: Sequence[Value]) -> Value:
            return concatenate(blocks).reshape(-1, self.rows, blocks[0].shape[1])

        gradients = by_step([gradient for gradient, _ in terms])
        inputs = [x for _, x in terms if x is not None]
        return gradients.apply(self.below.sum_over_steps, by_step(inputs).operand if inputs else None)

    def send(self, node: Node | None, gradient: Value) -> None:
        """Add to the gradient of an operand, which may have been broadcast."""
        if node is None:
            return
        if gradient.shape == node.shape:
            node.add(gradient)
        elif len(node.shape) == 1:
            node.terms.append((gradient, None))
        else:
            node.add(gradient.T[None].apply(self.below.sum_over_steps, None)[:, None])

    def send_product(self, node: Node | None, gradient: Value, factor: Value) -> None:
        if node is not None:
            self.send(node, gradient * factor)

    # The forward pass.

    def load(self, values: Array, type: str) -> Traced:
        return Traced(Value(self.below, self.below.load(values, type)))

    def constant(self, values: Array | float) -> Traced:
        return Traced(Value(self.below, self.below.constant(values)))

    def operand(self, held: Traced) -> Traced:
        return held

    def values(self, held: Traced) -> Array:
        return self.below.values(held.value.held)

    def move(self, function: Callable[..., Array], *held: Traced) -> Traced:
        nodes = [x.node for x in held]
        shapes = [x.value.shape for x in held]

        def pull(gradient: Value) -> None:
            for node, part in zip(nodes, moved_back(function, shapes, gradient), strict=True):
                self.send(node, part)

        result = held[0].value.move(function, *(x.value for x in held[1:]))
        return self.traced(result, pull) if any(nodes) else Traced(result)

    def index(self, held: Traced, index: Any) -> Traced:
        node = held.node
        if node is None or not is_slicing(index):
            return self.move(lambda x: x[index], held)
        return self.traced(held.value[index], lambda gradient: node.parts.append((index, gradient)))

    def add(self, a: Traced, b: Traced) -> Traced:
        nodes = (a.node, b.node)

        def pull(gradient: Value) -> None:
            for node in nodes:
                self.send(node, gradient)

        return self.traced(a.value + b.value, pull)

    def subtract(self, a: Traced, b: Traced) -> Traced:
        first = a.node
        second = b.node

        def pull(gradient: Value) -> None:
            self.send(first, gradient)
            self.send(second, -gradient)

        return self.traced(a.value - b.value, pull)

    def multiply(self, a: Traced, b: Traced) -> Traced:
        def pull(gradient: Value) -> None:
            self.send_product(a.node, gradient, b.value)
            self.send_product(b.node, gradient, a.value)

        return self.traced(a.value * b.value, pull)

    def with_slope(self, x: Traced, y: Value, activation: Activation, clip: float) -> Traced:
        node = x.node
        slope = x.value.apply(self.below.slope, y.operand, activation, clip)
        return self.traced(y, lambda gradient: self.send_product(node, gradient, slope))

    def activate(self, x: Traced, activation: Activation, clip: float) -> Traced:
        return self.with_slope(x, x.value.activate(activation, clip), activation, clip)

    def clamp(self, x: Traced, limit: float) -> Traced:
        return self.with_slope(x, x.value.clamp(limit), IDENTITY, limit)

    def may_round(self, x: Traced, type: str, name: str, times: float) -> Traced:
        """A kernel that keeps a value in a narrower type may keep its gradient so too."""
        node = x.node
        y = x.value.may_round(type, name, times)
        if y is x.value:
            return x
        return self.traced(y, lambda gradient: self.send(node, gradient.may_round(type, name, times)))

    def normalise(self, x: Traced, eps: float) -> Traced:
        y = x.value.normalise(eps)

        def pull(gradient: Value) -> None:
            self.send(x.node, x.value.apply(self.below.norm_gradient, y.operand, gradient.operand, eps))

        return self.traced(y, pull)

    def linear(self, weights: Traced, bias: Traced | None, terms: int) -> Callable[[Traced], Traced]:
        forward = weights.value.linear(None if bias is None else bias.value, terms)
        transposed = self.below.linear_transposed(weights.value.operand)

        def multiply(x: Traced) -> Traced:
            def pull(gradient: Value) -> None:
                if weights.node:
                    weights.node.terms.append((gradient, x.value))
                if x.node:
                    self.send(x.node, gradient.apply(transposed))

            return self.traced(forward(x.value), pull)

        return multiply

    def state_rule(self, recurrence: Recurrence) -> StateRule[Traced]:
        return TapedState(self, self.below.state_rule(recurrence))


class TapedState(StateRule[Traced]):
    arithmetic: Tape

    def __init__(self, tape: Tape, below: StateRule[Any]) -> None:
        super().__init__(tape)
        self.below = below

    def begin_step(self, from_input: Traced) -> None:
        self.below.begin_step(from_input.value.operand)

    def update(self, keep: Traced, state: Traced, admit: Traced, candidate: Traced) -> Traced:
        tape = self.arithmetic
        carry = self.below.carry_back(keep.value.operand, is_blend=False)

        def pull(gradient: Value) -> None:
            tape.send_product(keep.node, gradient, state.value)
            tape.send(state.node, gradient.apply(carry))
            tape.send_product(admit.node, gradient, candidate.value)
            tape.send_product(candidate.node, gradient, admit.value)

        others = (x.value.operand for x in (state, admit, candidate))
        return tape.traced(keep.value.apply(self.below.update, *others), pull)

    def blend(self, keep: Traced, state: Traced, candidate: Traced) -> Traced:
        tape = self.arithmetic
        carry = self.below.carry_back(keep.value.operand, is_blend=True)

        def pull(gradient: Value) -> None:
            tape.send_product(keep.node, gradient, state.value - candidate.value)
            tape.send(state.node, gradient.apply(carry))
            tape.send_product(candidate.node, gradient, 1 - keep.value)

        return tape.traced(keep.value.apply(self.below.blend, state.value.operand, candidate.value.operand), pull)
