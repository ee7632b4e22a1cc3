"""XLA through JAX, on the CPU unless --engine asks for a CUDA GPU."""

from nnbench.impls._peers import installed
from nnbench.plugin import Device, Engine

# docs/peers.md tells where it needs this.
allow = "finite"


def open_device(engine: Engine) -> Device:
    config = installed("jax", "xla").config
    config.update("jax_enable_x64", True)  # for exact sums of integers
    config.update("jax_cpu_enable_async_dispatch", False)  # which spares each call a change of threads
    from nnbench.impls._arrays import jax

    return jax.open_device(engine)
