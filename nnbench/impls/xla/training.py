"""The gradients of the recurrent networks, by jax.vjp."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.autograd import AutogradCall
from nnbench.impls._arrays.jax import JaxDevice
from nnbench.impls._peers import decline_if
from nnbench.impls.xla.call import Arrays
from nnbench.impls.xla.recurrent import network, require_offered
from nnbench.tensors.tensor import Tensors


@partial(jax.jit, static_argnums=0)
def forward(problem: Recurrent, **inputs: Any) -> Arrays:
    """The scan sums a weight's gradient in that weight's type, so 16 bits are widened."""
    outputs = network(problem)({name: array.astype(jnp.float32) for name, array in inputs.items()})
    specs = problem.inference.outputs
    return {name: outputs[name].reshape(spec.dims).astype(inputs["src"].dtype) for name, spec in specs.items()}


def training(problem: Recurrent, tensors: Tensors, device: JaxDevice) -> AutogradCall:
    require_offered(problem)
    decline_if(device.gpu and problem.dt != "f32", "on a GPU, XLA is given its training only in f32")
    return AutogradCall(forward, problem, tensors, device)


lstm = gru = elman = training
