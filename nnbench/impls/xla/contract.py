"""A reduction with its post-ops and conversions, as one fused formula."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import nn

from nnbench.impls._peers.contract import fused_formula
from nnbench.impls._peers.post_ops import array_operators
from nnbench.impls.xla.call import fused_call

OPERATORS: dict[str, Callable[..., Any]] = array_operators(jnp) | {
    "to_f32": lambda values: values.astype(jnp.float32),
    "logistic": nn.sigmoid,
    "gelu_erf": partial(nn.gelu, approximate=False),
    "gelu_tanh": partial(nn.gelu, approximate=True),
    **{name: getattr(nn, name) for name in ("elu", "leaky_relu", "mish", "relu", "softplus")},
}

contract = partial(fused_call, partial(fused_formula, OPERATORS))
