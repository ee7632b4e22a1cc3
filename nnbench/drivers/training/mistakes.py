"""The means by which a planted fault changes a backward pass, and leaves the forward pass right."""

from collections.abc import Callable
from itertools import count

import numpy as np

from nnbench.drivers.faults import Compute, reference, with_rules
from nnbench.drivers.recurrent.mistakes import with_loop
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.numerics.exact import EXACT
from nnbench.numerics.tape import Traced
from nnbench.numerics.value import Value
from nnbench.ref.cells import State
from nnbench.ref.recurrent import Network, Stepper, run_sequence
from nnbench.tensors.arrays import Array, Arrays


def detached(value: Value) -> Value:
    """Return the same numbers, through which no gradient passes."""
    return Value(value.arithmetic, Traced(value.held.value))


def with_gradient_of(value: Value, stand_in: Value) -> Value:
    """Return the same numbers, whose gradient passes back as if they were `stand_in`."""
    return Value(value.arithmetic, Traced(value.held.value, stand_in.held.node))


def backward_only(compute: Compute) -> Compute:
    def with_right_outputs(p: Recurrent, inputs: Arrays) -> Arrays:
        return compute(p, inputs) | (reference(p.inference, inputs) if p.prop == "TRAIN" else {})

    return with_right_outputs


def losing_terms(where: Callable[[Recurrent], tuple[int | slice, int | slice]]) -> Compute:
    """The gradients of the matrices lack the terms of some steps and rows."""

    def sum_over_steps(p: Recurrent, gradients: Array, inputs: Array | None) -> Array:
        if inputs is not None:
            inputs = np.array(inputs)
            inputs[where(p)] = 0
        return EXACT.sum_over_steps(gradients, inputs)

    return with_rules(sum_over_steps=sum_over_steps)


def with_transposed_product(product: Callable[[Recurrent, Array, Array], Array]) -> Compute:
    """`product` stands for g W."""
    return with_rules(linear_transposed=lambda p, weights: lambda gradient: product(p, gradient, weights))


def without_input_gradient(when: Callable[[int, int], bool]) -> Compute:
    """Some layers and directions pass no gradient to their input."""

    def compute(p: Recurrent, inputs: Arrays) -> Arrays:
        turns = count()

        def loop(network: Network, cell: Stepper, x: Value, state: State, lens: Array) -> tuple[Value, State]:
            is_cut = when(*divmod(next(turns), p.directions))
            return run_sequence(network, cell, detached(x) if is_cut else x, state, lens)

        return with_loop(loop)(p, inputs)

    return compute
