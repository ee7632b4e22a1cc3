"""An Elman network in JAX whose activation has a backward rule of its own. That rule is checked with the rest."""

from functools import partial

import jax
import jax.numpy as jnp

import nnbench


@jax.custom_vjp
def tanh(x):
    return jnp.tanh(x)


tanh.defvjp(lambda x: (jnp.tanh(x),) * 2, lambda y, diff_y: (diff_y * (1 - y * y),))


@nnbench.kernel(arrays="jax", supports={"l": 1, "prop": "any", "grads": "any"})
@partial(jax.jit, static_argnums=0)
def elman(problem, src, w0, r0, b0, h0):
    def step(h, from_input):
        h = tanh(from_input + h @ r0[0, 0].T)
        return h, h

    with jax.default_matmul_precision("highest"):
        hn, dst = jax.lax.scan(step, h0[0, 0], src @ w0[0, 0].T + b0[0, 0])
    return {"dst": dst, "hn": hn}
