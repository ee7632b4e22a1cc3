"""JAX's arrays, on the CPU unless --engine asks for a CUDA GPU. They have no strides, and cannot be written."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from nnbench.errors import Unavailable
from nnbench.host import processor_name, thread_count
from nnbench.impls._arrays.cuda import Gpu, require_gpu
from nnbench.impls._arrays.device import ArrayDevice, Autograd, Operand, Pullback, Results
from nnbench.impls._peers import require_cpu
from nnbench.plugin import Engine
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import Tensor


def pull_back(pullback: Any, outputs: Results, given: Results) -> Results:
    gradients: Results = pullback({name: given[name].astype(output.dtype) for name, output in outputs.items()})[0]
    return gradients


def vjp(function: Callable[[Results], Results], inputs: Results) -> tuple[Results, Pullback]:
    """The pullback is a pytree, so that one compiled function can hand it to another."""
    outputs, pullback = jax.vjp(function, inputs)
    return outputs, jax.tree_util.Partial(pull_back, pullback, outputs)


def compiled_like(model: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function) if isinstance(model, jax.stages.Wrapped) else function


class Copy(Operand):
    """Each upload makes a new array."""

    def __init__(self, tensor: Tensor, device: "JaxDevice") -> None:
        super().__init__(None)
        self.tensor = tensor
        self.device = device

    def upload(self) -> None:
        self.array = self.device.put(self.tensor.read())


@dataclass(frozen=True)
class JaxDevice(ArrayDevice):
    place: Any = None

    array_types = (jax.Array,)
    is_mutable = False
    autograd = Autograd(vjp, compiled_like)
    queue_depth = 24  # XLA waits for the GPU once 32 computations are in flight

    def operand(self, tensor: Tensor, skew: int) -> Operand:
        return Copy(tensor, self)

    def put(self, array: Array) -> Any:
        """On the CPU the result may share the array's memory."""
        return jax.device_put(array, self.place).block_until_ready()

    def get(self, array: Any) -> Array:
        """JAX keeps what it has fetched. With a copy, each download costs the same, as nnbench expects of it."""
        return np.asarray(jax.device_put(array, self.place, may_alias=False))

    def strides(self, array: Any) -> Dims:
        return tuple(array.dtype.itemsize * math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))

    def blocking(self, compute: Callable[[], Any]) -> Callable[[], Any]:
        if self.gpu:
            return compute
        return lambda: jax.block_until_ready(compute())


def compute_stream() -> int | None:
    """The CUDA stream on which XLA runs the default device's computations, unless JAX is too old to tell."""
    try:
        from jax.experimental.buffer_callback import buffer_callback
    except ImportError:
        return None

    streams = []
    result = jax.ShapeDtypeStruct((1,), np.float32)
    jax.block_until_ready(jax.jit(buffer_callback(lambda context, _: streams.append(context.stream), result))())
    return int(streams[0])


def open_device(engine: Engine) -> JaxDevice:
    # XLA reads these when it starts. By default it takes most of a GPU's memory, which others in the run need too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("PJRT_NPROC", str(thread_count()))
    versions = {"jax": jax.__version__}
    if engine.kind == "gpu":
        require_gpu(engine.index)
        try:
            place = jax.devices("cuda")[engine.index]
        except RuntimeError as error:
            raise Unavailable(f"JAX has no CUDA ({error}); install it as JAX's documentation describes") from None
        gpu = Gpu(engine.index)
        device = JaxDevice(gpu.name, "gpu", versions, gpu, place, hardware_id=gpu.uuid)
    else:
        require_cpu(engine)
        device = JaxDevice(processor_name(), "cpu", versions, place=jax.devices("cpu")[0])
    jax.config.update("jax_default_device", device.place)
    return device
