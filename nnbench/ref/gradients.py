"""The backward pass of a recurrent network. It has no formula of its own: a tape differentiates the forward one."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from nnbench.numerics.tape import GIVEN, Tape, Traced
from nnbench.numerics.value import Value, Values, where
from nnbench.ref.recurrent import lens_of, live_steps
from nnbench.tensors.arrays import Array
from nnbench.tensors.spec import TensorSpec, diff, old

SEQUENCES = ("src", "attention")


class Training(Protocol):
    @property
    def inference(self) -> Any: ...
    @property
    def outputs(self) -> dict[str, TensorSpec]: ...


def live_part(sequence: Value, lens: Array) -> Value:
    """Steps past a row's length may hold NaN, which a gradient of 0 would not cancel."""
    is_live = live_steps(len(sequence), lens)
    return where(is_live.reshape(is_live.shape + (1,) * (sequence.ndim - 2)), sequence, 0)


def formula(forward: Callable[..., Values], problem: Training, inputs: Values, **parts: Any) -> Values:
    """Return the gradients, and for TRAIN the forward outputs too. Planted faults pass another cell or loop."""
    network = problem.inference
    src = inputs["src"]
    tape = Tape(src.arithmetic, network.mb)
    results: dict[str, Value] = {}
    variables = {}
    for name, spec in network.inputs.items():
        if diff(name) in problem.outputs:
            results[diff(name)] = src.lift(np.zeros(spec.dims))
            variables[name] = tape.variable(inputs[name], partial(results.__setitem__, diff(name)))
        else:
            variables[name] = Value(tape, Traced(inputs[name]))
    for name in variables.keys() & SEQUENCES if "lens" in inputs else ():
        variables[name] = live_part(variables[name], lens_of(network, inputs))
    outputs = forward(network, variables, **parts)
    if network.mb:
        tape.backward((output, inputs[diff(name)].may_round(network.dt, GIVEN)) for name, output in outputs.items())
    results |= {name: output.held.value for name, output in outputs.items()}
    for name, spec in problem.outputs.items():
        if spec.is_updated:
            results[name] = results[name].apply(src.arithmetic.add_to_old, inputs[old(name)].operand, network.t)
    return {name: results[name] for name in problem.outputs}
