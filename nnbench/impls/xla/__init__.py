"""XLA through JAX, on the CPU unless --engine asks for a CUDA GPU."""

from dataclasses import replace

from nnbench.impls._arrays.cuda import Gpu
from nnbench.impls._peers import installed
from nnbench.plugin import Device, Engine

# docs/peers.md tells where it needs this.
allow = "finite"


def open_device(engine: Engine) -> Device:
    config = installed("jax", "xla").config
    config.update("jax_enable_x64", True)  # for exact sums of integers
    config.update("jax_cpu_enable_async_dispatch", False)  # which spares each call a change of threads
    from nnbench.impls._arrays import jax

    device = jax.open_device(engine)
    stream = device.gpu and jax.compute_stream()
    if not stream:
        return device
    # To wait for every stream would include XLA's calls back to the host, which take some 100 microseconds.
    return replace(device, gpu=Gpu(engine.index, stream), keeps_to_stream=True)
