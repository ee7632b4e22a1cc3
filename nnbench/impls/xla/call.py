"""Compiles a computation whose arguments and results lie as the tensors do, and which reuses its outputs' memory."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnbench.drivers.base import Problem
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.device import Results
from nnbench.impls._arrays.jax import JaxDevice
from nnbench.impls._arrays.staging import outer_order
from nnbench.impls._peers.formulas import Library, MakeFormula
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import Tensors

Arrays = Mapping[str, Any]
Computation = Callable[[Arrays], Arrays]  # from the inputs to the outputs, by name and with their logical axes


def cast(values: Any, type: str) -> Any:
    return values.astype(getattr(jnp, type))


def pad(values: Any, axis: int, below: int, above: int) -> Any:
    return jnp.pad(values, [(below, above) if other == axis else (0, 0) for other in range(values.ndim)])


LIBRARY = Library(jnp, cast, pad, jax.lax.rsqrt, jnp.sqrt, lambda like, dims: jnp.zeros(dims, like.dtype))


class StoredOrder(Operands):
    """JAX has no strides, so each array has its axes in the order of memory, and XLA sees the transposes."""

    def __init__(self, tensors: Tensors, device: JaxDevice, packed: Mapping[str, Dims]) -> None:
        """`packed` has the orders of the weights that are packed."""
        super().__init__(tensors, device)
        self.orders = {name: packed.get(name) or outer_order(tensor) for name, tensor in tensors.items()}
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def upload(self) -> None:
        self.inputs = []
        self.outputs = []
        for name, tensor in self.tensors.items():
            array = self.device.put(np.ascontiguousarray(tensor.read().transpose(self.orders[name])))
            if tensor.role == "output":  # only memory that XLA owns can be donated
                self.outputs.append(jax.device_put(array, may_alias=False))
            else:
                self.inputs.append(array)

    def store(self, results: Results) -> None:
        names = [name for name, tensor in self.tensors.items() if tensor.role == "output"]
        for name, array in zip(names, self.outputs, strict=True):
            self.tensors[name].write(self.device.get(array).transpose(np.argsort(self.orders[name])))


@lru_cache(maxsize=1)  # a check prepares again whenever a fixed input changes
def compiled(make: Callable[..., Computation], problem: Problem, orders: tuple[Dims, ...], *options: Any) -> Any:
    computation = make(problem, *options)
    order = dict(zip(problem.tensors, orders, strict=True))

    def in_stored_order(donated: list[Any], inputs: list[Any]) -> list[Any]:
        stored = dict(zip([name for name in problem.tensors if name not in problem.outputs], inputs, strict=True))
        stored |= zip(problem.outputs, donated, strict=True)
        held = problem.input_tensors.items()
        outputs = computation({name: stored[tensor].transpose(np.argsort(order[tensor])) for name, tensor in held})
        results = []
        for name, array in zip(problem.outputs, donated, strict=True):
            dims = array.transpose(np.argsort(order[name])).shape
            results.append(outputs[name].reshape(dims).transpose(order[name]))
        return results

    return jax.jit(in_stored_order, donate_argnums=0, keep_unused=True)


def compiled_call(
    make: Callable[..., Computation], problem: Problem, operands: StoredOrder, *options: Any
) -> ArrayCall:
    """The computation is `make(problem, *options)`."""
    function = compiled(make, problem, tuple(operands.orders.values()), *options)

    def compute() -> Any:
        operands.outputs = function(operands.outputs, operands.inputs)
        return operands.outputs

    return ArrayCall(compute, operands)


def of_formula(problem: Problem, make_formula: MakeFormula) -> Computation:
    formula = make_formula(LIBRARY, problem)
    return lambda inputs: dict.fromkeys(problem.outputs, formula(*inputs.values()))


def fused_call(make_formula: MakeFormula, problem: Problem, tensors: Tensors, device: JaxDevice) -> ArrayCall:
    return compiled_call(of_formula, problem, StoredOrder(tensors, device, packed={}), make_formula)
