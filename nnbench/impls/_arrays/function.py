"""The call of a function that `nnbench.kernel` has decorated."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.errors import suggestion
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.device import ArrayDevice, Results, element_strides
from nnbench.tensors.layout import Dims, show_dims
from nnbench.tensors.tensor import Tensor, Tensors

SOURCES = "sources"  # the parameter that takes all inputs as a list
UNREAL_TYPES = ("complex", "object")  # a conversion would drop a part of the result, or do work untimed


def wanted_names(function: Callable[..., Any], problem: Problem) -> list[str]:
    """Return the parameters after `problem` that get an argument. A `**` parameter gets the other inputs."""
    parameters = list(inspect.signature(function).parameters.values())
    if parameters and parameters[0].name in (*problem.arrays, SOURCES):
        raise TypeError(f"the first parameter gets the problem, so {parameters[0].name} has to come after one for it")
    names: list[str] = []
    for parameter in parameters[1:]:
        if parameter.kind == parameter.VAR_KEYWORD:
            names += [name for name in problem.inputs if name not in names and SOURCES not in names]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"tensors are passed by name, which {parameter} does not allow; {SOURCES} gets a list")
        elif parameter.name in (*problem.arrays, SOURCES):
            names.append(parameter.name)
        elif parameter.default is parameter.empty:
            hint = suggestion(parameter.name, [*problem.arrays, SOURCES])
            known = ", ".join(problem.arrays)
            raise TypeError(f"there is no tensor {parameter.name}{hint}, only {known}; an optional one needs a default")
    return names


def written_names(parameters: list[str], problem: Problem, device: type[ArrayDevice]) -> list[str]:
    written = [name for name in problem.outputs if name in parameters]
    if written and not device.is_mutable:
        raise TypeError(f"these arrays cannot be written, so return {written[0]} and do not name it as a parameter")
    return written


def type_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def without_ones(dims: Dims, values: Dims) -> Dims:
    """Return the values of the axes whose size is not 1."""
    return tuple(value for size, value in zip(dims, values, strict=True) if size != 1)


def check_result(name: str, array: Any, dims: Dims, device: type[ArrayDevice]) -> None:
    """Anything but an array could put off its work until it is read, which is not timed."""
    if array is None:
        raise TypeError(f"the function must return {name}, or take it as a parameter and write it")
    if not isinstance(array, device.array_types):
        raise TypeError(f"{name} must be an array of the kernel's library, not a {type(array).__name__}")
    if type_name(array).startswith(UNREAL_TYPES):
        raise TypeError(f"{name} must hold real numbers, but the function returned {type_name(array)}")
    shape = tuple(array.shape)
    if without_ones(shape, shape) != without_ones(dims, dims):
        raise ValueError(f"{name} must be {show_dims(dims)}, but the function returned {show_dims(shape)}")


def checked_results(result: Any, returned: Mapping[str, Dims], device: type[ArrayDevice]) -> Results:
    """Return what the function gave, by name. `returned` has the shape of each output that it does not write."""
    if not returned:
        return {}
    if isinstance(result, Mapping):
        by_name = result
    elif len(returned) == 1:
        by_name = dict.fromkeys(returned, result)
    else:
        raise TypeError(f"the function must return a dict of {', '.join(returned)}, or take and write them")
    for name, dims in returned.items():
        check_result(name, by_name.get(name), dims, device)
    return {name: by_name[name] for name in returned}


class FunctionCall(ArrayCall):
    def __init__(self, function: Callable[..., Any], problem: Problem, tensors: Tensors, device: ArrayDevice) -> None:
        self.function = function
        self.problem = problem
        self.parameters = wanted_names(function, problem)
        self.returned = [name for name in problem.outputs if name not in self.parameters]
        written = written_names(self.parameters, problem, type(device))
        operands = Operands(tensors, device, keeps_skew=True)
        read = [name for name in problem.inputs if name in self.parameters or SOURCES in self.parameters]
        wanted = {*written, *(problem.input_tensors[name] for name in read)}
        for name in problem.tensors:
            if name in wanted:
                operands.take(name, None if device.is_mutable else ())
        super().__init__(self.bound_function(operands), operands)
        self.converted_layouts = dict.fromkeys(operands.copies)
        self.converted_types: dict[str, str] = {}

    def arguments(self, operands: Operands) -> dict[str, Any]:
        arrays = {name: operand.array for name, operand in operands.taken.items()}
        arrays |= {name: arrays[tensor] for name, tensor in self.problem.input_tensors.items() if tensor in arrays}
        if SOURCES in self.parameters:
            arrays[SOURCES] = [arrays[name] for name in self.problem.inputs]
        return {name: arrays[name] for name in self.parameters}

    def bound_function(self, operands: Operands) -> Callable[[], Any]:
        return partial(self.function, self.problem, **self.arguments(operands))

    def upload(self) -> None:
        super().upload()
        if not self.device.is_mutable:  # the upload has made new arrays
            self.compute = self.device.blocking(self.bound_function(self.operands))

    def results(self) -> Results:
        returned = {name: self.problem.outputs[name].dims for name in self.returned}
        return checked_results(self.result, returned, type(self.device))

    def download(self) -> None:
        super().download()
        for name, array in self.results().items():
            tensor = self.operands.tensors[name]
            if not self.has_layout(array, tensor):
                self.converted_layouts[name] = None
            if type_name(array) != tensor.dtype.name:
                self.converted_types[name] = type_name(array)
        self.warnings = self.untimed_work() + (self.clock.warnings if self.clock else [])

    def has_layout(self, array: Any, tensor: Tensor) -> bool:
        if 0 in tensor.dims:
            return True
        if tensor.layout.blocked:
            return False
        wanted = without_ones(tensor.dims, element_strides(tensor))
        strides = without_ones(tuple(array.shape), self.device.strides(array))
        return wanted == tuple(stride // array.dtype.itemsize for stride in strides)

    def untimed_work(self) -> list[str]:
        notes = [f"{name} was returned as {type}, and converted untimed" for name, type in self.converted_types.items()]
        if self.converted_layouts:
            notes.append(f"the layout of {', '.join(self.converted_layouts)} was converted untimed")
        return notes
