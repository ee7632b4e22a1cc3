"""Forward LRN across channels in JAX, on the CPU or with --engine=gpu. It returns its output."""

from functools import partial

import jax
import jax.numpy as jnp

import nnbench


@nnbench.kernel(arrays="jax", supports={"dir": ["FWD_D", "FWD_I"], "dt": "any", "even": "any"})
@partial(jax.jit, static_argnums=0)
def lrn(problem, src):
    x = src.astype(jnp.float32)
    squares = jnp.pad(x * x, [problem.reach if axis == 1 else (0, 0) for axis in range(x.ndim)])
    sums = sum(squares[:, tap : tap + problem.ic] for tap in range(sum(problem.reach) + 1))
    return (x * (problem.k + problem.alpha / problem.ls * sums) ** -problem.beta).astype(src.dtype)
