"""A function of logical arrays, made into a kernel that can be tampered with."""

from collections.abc import Callable
from functools import lru_cache
from random import Random

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.drivers.faults import Compute
from nnbench.tensors.arrays import DTYPES, Arrays
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.tensor import Tensor, Tensors


@lru_cache(maxsize=8)
def results_of(compute: Compute, problem: Problem, contents: tuple[bytes, ...]) -> Arrays:
    """Compute from the inputs' bytes. It is cached, since calls repeat and many faults share the result."""
    specs = zip(problem.inputs.items(), contents, strict=True)
    return compute(problem, {name: np.frombuffer(held, DTYPES[s.type]).reshape(s.dims) for (name, s), held in specs})


def filled(specs: dict[str, TensorSpec], role: str) -> list[str]:
    """Name the tensors of a role that are not empty."""
    return [name for name, spec in specs.items() if spec.role == role and 0 not in spec.dims]


class Library:
    """What the prepared calls of one planted implementation share."""

    def __init__(self, compute: Compute, whole: Problem) -> None:
        self.compute = compute
        self.outputs = filled(whole.tensors, "output")
        self.packed: dict[Problem, Arrays] = {}


class Kernel:
    """One prepared call, with handles for tampering."""

    def __init__(self, library: Library, problem: Problem, tensors: Tensors) -> None:
        self.library = library
        self.problem = problem
        self.tensors = tensors
        self.first_inputs = self.read()
        self.previous_inputs = self.first_inputs
        self.calls = 0
        self.rng = Random(str(problem))

    @property
    def source(self) -> Tensor:
        return self.tensors[filled(self.problem.tensors, "input")[0]]

    @property
    def target(self) -> Tensor:
        return self.tensors[self.library.outputs[0]]

    def read(self) -> Arrays:
        return {name: self.tensors[tensor].read() for name, tensor in self.problem.input_tensors.items()}

    def run(self, inputs: Arrays | None = None) -> None:
        given = self.read() | (inputs or {})
        results = results_of(self.library.compute, self.problem, tuple(values.tobytes() for values in given.values()))
        for name, values in results.items():
            self.tensors[name].write(values)


Tamper = Callable[[Kernel], None]  # one call of the kernel
