"""Recurrent networks as JAX's libraries write them: one product for the inputs of all steps, and then a scan."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.call import ArrayCall
from nnbench.impls._arrays.jax import JaxDevice
from nnbench.impls._peers.recurrent import only_activation, require_features
from nnbench.impls.xla.call import Arrays, Computation, StoredOrder, compiled_call
from nnbench.tensors.tensor import Tensors

State = tuple[Any, ...]  # h first, in f32
Step = Callable[[State, Any, Any], State]  # from the state, what the input adds to the gates, and the attention
ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid}  # of an Elman network
PACKED_ORDER = (0, 3, 1, 2)  # of w and r, so that each direction's is a row-major matrix of [C, gates * H]


def matrix_of(weights: Any, direction: int) -> Any:
    return weights.transpose(PACKED_ORDER)[direction].reshape(weights.shape[-1], -1)


def product(values: Any, matrix: Any) -> Any:
    """The operands have the weights' type, and the sums are in f32."""
    return jnp.matmul(values.astype(matrix.dtype), matrix, precision="highest", preferred_element_type=jnp.float32)


def by_gate(problem: Recurrent, values: Any) -> dict[str, Any]:
    return dict(zip(problem.gates, jnp.split(values, len(problem.gates), 1), strict=True))


def lstm_step(problem: Recurrent, recurrent: Any) -> Step:
    def step(state: State, from_input: Any, _: Any) -> State:
        h, c = state
        gates = by_gate(problem, from_input + product(h, recurrent))
        c = jax.nn.sigmoid(gates["f"]) * c + jax.nn.sigmoid(gates["i"]) * jnp.tanh(gates["z"])
        return jax.nn.sigmoid(gates["o"]) * jnp.tanh(c), c

    return step


def gru_step(problem: Gru, recurrent: Any, recurrent_bias: Any) -> Step:
    matrices = by_gate(problem, recurrent)
    first_matrix = recurrent if problem.lbr else jnp.concatenate([matrices["u"], matrices["r"]], 1)
    first_gates = problem.gates if problem.lbr else "ur"

    def step(state: State, from_input: Any, attention: Any) -> State:
        (h,) = state
        x = by_gate(problem, from_input)
        from_state = dict(zip(first_gates, jnp.split(product(h, first_matrix), len(first_gates), 1), strict=True))
        keep, reset = (jax.nn.sigmoid(x[gate] + from_state[gate]) for gate in "ur")
        after_reset = reset * (from_state["n"] + recurrent_bias) if problem.lbr else product(reset * h, matrices["n"])
        if attention is not None:
            keep *= 1 - attention.astype(jnp.float32)[:, None]
        return (keep * h + (1 - keep) * jnp.tanh(x["n"] + after_reset),)

    return step


def step_of(problem: Recurrent, recurrent: Any, bias: Any) -> Step:
    if isinstance(problem, Gru):
        return gru_step(problem, recurrent, 0 if bias is None else bias[-1])
    if problem.driver == "lstm":
        return lstm_step(problem, recurrent)
    activate = ACTIVATIONS[problem.act[0].name]
    return lambda state, from_input, _: (activate(from_input + product(state[0], recurrent)),)


def run_direction(problem: Recurrent, inputs: Arrays, x: Any, layer: int, direction: int) -> tuple[State, Any]:
    """Return the last state, and h at each step."""
    from_inputs = product(x, matrix_of(inputs[f"w{layer}"], direction))
    bias = inputs[f"b{layer}"][direction] if "bias" in problem.with_ else None
    if bias is not None:
        from_inputs += bias[: len(problem.gates)].reshape(-1)
    step = step_of(problem, matrix_of(inputs[f"r{layer}"], direction), bias)

    def scanned(state: State, of_step: tuple[Any, Any]) -> tuple[State, Any]:
        state = step(state, *of_step)
        return state, state[0].astype(x.dtype)

    def start(name: str) -> Any:
        if name not in inputs:
            return jnp.zeros((problem.mb, problem.dhc), jnp.float32)
        return inputs[name][layer, direction].astype(jnp.float32)

    sequences = (from_inputs, inputs.get("attention"))
    result: tuple[State, Any] = jax.lax.scan(
        scanned, tuple(map(start, problem.states)), sequences, reverse=problem.is_reverse(direction)
    )
    return result


def network(problem: Recurrent) -> Computation:
    def compute(inputs: Arrays) -> Arrays:
        x = inputs["src"]
        states = []
        for layer in range(problem.l):
            results = [run_direction(problem, inputs, x, layer, direction) for direction in range(problem.directions)]
            states += [state for state, _ in results]
            x = jnp.concatenate([sequence for _, sequence in results], 2)
        finals = (jnp.stack(parts).astype(x.dtype) for parts in zip(*states, strict=True))
        return {"dst": x, **dict(zip(problem.states.values(), finals, strict=True))}

    return compute


def require_offered(problem: Recurrent) -> None:
    require_features(problem, "XLA", "--dir=rev", "--lbr=false", "--with=attention")
    if problem.driver == "elman":
        only_activation(problem, "XLA", ACTIVATIONS)


def recurrent(problem: Recurrent, tensors: Tensors, device: JaxDevice) -> ArrayCall:
    require_offered(problem)
    packed = {f"{name}{layer}": PACKED_ORDER for name in "wr" for layer in range(problem.l)}
    return compiled_call(network, problem, StoredOrder(tensors, device, packed))


lstm = gru = elman = recurrent
