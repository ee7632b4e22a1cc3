"""An LSTM as JAX's libraries write it: one product for the inputs of all steps, and then a scan."""

from typing import Any

import jax
import jax.numpy as jnp

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls._arrays.call import ArrayCall
from nnbench.impls._arrays.jax import JaxDevice
from nnbench.impls._peers.lstm import require_features
from nnbench.impls.xla.call import Arrays, Computation, StoredOrder, compiled_call
from nnbench.tensors.tensor import Tensors

State = tuple[Any, Any]  # h and c, in f32
PACKED_ORDER = (0, 3, 1, 2)  # of w and r, so that each direction's is a row-major matrix of [C, 4 * H]


def matrix_of(weights: Any, direction: int) -> Any:
    return weights.transpose(PACKED_ORDER)[direction].reshape(weights.shape[-1], -1)


def product(values: Any, matrix: Any) -> Any:
    """The operands have the weights' type, and the sums are in f32."""
    return jnp.matmul(values.astype(matrix.dtype), matrix, precision="highest", preferred_element_type=jnp.float32)


def run_direction(problem: Lstm, inputs: Arrays, x: Any, layer: int, direction: int) -> tuple[State, Any]:
    """Return the last state, and h at each step."""
    from_inputs = product(x, matrix_of(inputs[f"w{layer}"], direction))
    if "bias" in problem.with_:
        from_inputs += inputs[f"b{layer}"][direction].reshape(-1)
    recurrent = matrix_of(inputs[f"r{layer}"], direction)

    def step(state: State, from_input: Any) -> tuple[State, Any]:
        h, c = state
        gates = dict(zip(problem.gates, jnp.split(from_input + product(h, recurrent), 4, 1), strict=True))
        c = jax.nn.sigmoid(gates["f"]) * c + jax.nn.sigmoid(gates["i"]) * jnp.tanh(gates["z"])
        h = jax.nn.sigmoid(gates["o"]) * jnp.tanh(c)
        return (h, c), h.astype(x.dtype)

    def start(name: str) -> Any:
        if name not in inputs:
            return jnp.zeros((problem.mb, problem.dhc), jnp.float32)
        return inputs[name][layer, direction].astype(jnp.float32)

    result: tuple[State, Any] = jax.lax.scan(
        step, (start("h0"), start("c0")), from_inputs, reverse=problem.is_reverse(direction)
    )
    return result


def network(problem: Lstm) -> Computation:
    def compute(inputs: Arrays) -> Arrays:
        x = inputs["src"]
        states = []
        for layer in range(problem.l):
            results = [run_direction(problem, inputs, x, layer, direction) for direction in range(problem.directions)]
            states += [state for state, _ in results]
            x = jnp.concatenate([sequence for _, sequence in results], 2)
        hn, cn = (jnp.stack(parts).astype(x.dtype) for parts in zip(*states, strict=True))
        return {"dst": x, "hn": hn, "cn": cn}

    return compute


def lstm(problem: Lstm, tensors: Tensors, device: JaxDevice) -> ArrayCall:
    require_features(problem, "XLA", "--dir=rev")
    packed = {f"{name}{layer}": PACKED_ORDER for name in "wr" for layer in range(problem.l)}
    return compiled_call(network, problem, StoredOrder(tensors, device, packed))
