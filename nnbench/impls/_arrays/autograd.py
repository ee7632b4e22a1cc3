"""The backward pass of a function that computes only the forward pass, by its library's automatic differentiation."""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Protocol, runtime_checkable

from nnbench.drivers.base import Problem
from nnbench.impls._arrays.call import Operands
from nnbench.impls._arrays.device import ArrayDevice, Autograd, Pullback, Results
from nnbench.impls._arrays.function import FunctionCall, checked_results, wanted_names, written_names
from nnbench.tensors.spec import diff, old
from nnbench.tensors.tensor import Tensor, Tensors

Function = Callable[..., Any]
NAN_BYTE = 0xFF  # in every float type


@runtime_checkable
class Differentiable(Protocol):
    """A problem of a primitive that has a backward pass."""

    @property
    def backward(self) -> bool: ...
    @property
    def inference(self) -> Problem: ...


class Passes:
    """Each pass takes the problem's inputs by name. They are compiled if the function is."""

    def __init__(self, function: Function, problem: Problem, device_type: type[ArrayDevice]) -> None:
        assert isinstance(problem, Differentiable)
        assert device_type.autograd
        self.function = function
        self.problem = problem
        self.inference = problem.inference
        self.device_type = device_type
        self.autograd: Autograd = device_type.autograd
        self.parameters = wanted_names(function, self.inference)
        self.written = written_names(self.parameters, self.inference, device_type)
        self.forward_alone = self.autograd.compiled_like(function, self.forward)
        self.backward_alone = self.autograd.compiled_like(function, self.backward)
        self.both = self.autograd.compiled_like(function, self.forward_and_backward)

    def outputs(self, arrays: Results, primals: Results) -> Results:
        # Autograd records a write in the array itself, so each call needs a new one.
        written = {name: arrays[name] + 0 for name in self.written}
        arguments = {**arrays, **primals, **written}
        result = self.function(self.problem, **{name: arguments[name] for name in self.parameters})
        specs = self.inference.outputs
        returned = {name: spec.dims for name, spec in specs.items() if name not in written}
        outputs = {**checked_results(result, returned, self.device_type), **written}
        return {name: output.reshape(specs[name].dims) for name, output in outputs.items()}

    def forward(self, arrays: Results) -> tuple[Results, Pullback]:
        primals = {name: arrays[name] for name in self.inference.inputs if diff(name) in self.problem.outputs}
        return self.autograd.vjp(partial(self.outputs, arrays), primals)

    def backward(self, pullback: Pullback, arrays: Results) -> Results:
        by_input = pullback({name: arrays[diff(name)] for name in self.inference.outputs})
        gradients = {diff(name): gradient for name, gradient in by_input.items()}
        return gradients | {name: arrays[old(name)] + gradients[name] for name in self.problem.updated}

    def forward_and_backward(self, arrays: Results) -> Results:
        outputs, pullback = self.forward(arrays)
        return {**outputs, **self.backward(pullback, arrays)}


# A check prepares again whenever a fixed input changes, which need not compile again.
passes_of: Callable[..., Passes] = lru_cache(maxsize=1)(Passes)


def takes_all_inputs(problem: Problem, **inputs: Any) -> None:
    """The signature of the two passes together."""


class AutogradCall(FunctionCall):
    def __init__(self, function: Function, problem: Problem, tensors: Tensors, device: ArrayDevice) -> None:
        self.passes = passes_of(function, problem, type(device))
        blanks = {name: Tensor(self.passes.inference.outputs[name]) for name in self.passes.written}
        for blank in blanks.values():
            blank.raw.fill(NAN_BYTE)
        self.blanks = {name: Operands(blanks, device).take(name) for name in blanks}
        super().__init__(takes_all_inputs, problem, tensors, device)

    def bound_function(self, operands: Operands) -> Callable[[], Any]:
        arrays = self.arguments(operands) | self.blanks
        if self.passes.inference.outputs.keys() <= self.problem.outputs.keys():
            return partial(self.passes.both, arrays)
        with operands.device.scope():
            _, pullback = self.passes.forward_alone(arrays)
        return partial(self.passes.backward_alone, pullback, arrays)


def function_call(function: Function, problem: Problem, tensors: Tensors, device: ArrayDevice) -> FunctionCall:
    """A function that names a gradient computes the backward pass itself."""
    is_backward = isinstance(problem, Differentiable) and problem.backward
    names_gradient = any(name.startswith(diff("")) for name in inspect.signature(function).parameters)
    needs_autograd = is_backward and not names_gradient and device.autograd
    return (AutogradCall if needs_autograd else FunctionCall)(function, problem, tensors, device)
