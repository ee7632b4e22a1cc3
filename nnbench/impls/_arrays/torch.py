"""PyTorch's tensors, on the CPU unless --engine asks for a CUDA GPU."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nnbench.errors import Unavailable
from nnbench.host import processor_name, thread_count
from nnbench.impls._arrays.cuda import Gpu, require_gpu
from nnbench.impls._arrays.device import (
    ArrayDevice,
    Autograd,
    Launch,
    Operand,
    Pullback,
    Results,
    element_strides,
    first_byte,
)
from nnbench.impls._peers import require_cpu
from nnbench.plugin import Engine
from nnbench.tensors.arrays import FOREIGN_DTYPES, Array
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import Tensor

NUMPY_DTYPES = {getattr(torch, dtype.name): dtype for dtype in FOREIGN_DTYPES}
failed_graphs: list[torch.cuda.CUDAGraph] = []  # PyTorch's allocators keep pointers to them


def shared(array: Array) -> torch.Tensor:
    if array.dtype in FOREIGN_DTYPES:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def to_numpy(values: torch.Tensor) -> Array:
    if values.dtype in NUMPY_DTYPES:
        bits = torch.int8 if values.itemsize == 1 else torch.int16
        return values.detach().view(bits).numpy(force=True).view(NUMPY_DTYPES[values.dtype])
    return values.numpy(force=True)


def vjp(function: Callable[[Results], Results], inputs: Results) -> tuple[Results, Pullback]:
    """torch.func.vjp would refuse an autograd.Function that lacks setup_context, as most do."""
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in inputs.items()}
    with torch.enable_grad():
        outputs = function(leaves)
    tracked = {name: output for name, output in outputs.items() if output.requires_grad}
    if not tracked and all(leaf.numel() for leaf in leaves.values()):
        remedy = "wrap the kernel in a torch.autograd.Function, or take the diff_ tensors as parameters"
        raise TypeError(f"autograd has not recorded how {', '.join(outputs)} came about; {remedy}")

    def pullback(given: Results) -> Results:
        if not tracked:
            return {name: torch.zeros_like(leaf) for name, leaf in leaves.items()}
        gradients = torch.autograd.grad(
            list(tracked.values()),
            list(leaves.values()),
            [given[name].to(output.dtype) for name, output in tracked.items()],
            retain_graph=True,
            materialize_grads=True,
        )
        return {name: gradient.detach() for name, gradient in zip(leaves, gradients, strict=True)}

    return {name: output.detach() for name, output in outputs.items()}, pullback


class Mirror(Operand):
    """The whole of a tensor's `raw` lies on the device, so the guards do too."""

    def __init__(self, tensor: Tensor, device: torch.device, skew: int) -> None:
        self.host = torch.from_numpy(tensor.raw)
        self.raw = torch.empty(skew + tensor.raw.size, dtype=torch.uint8, device=device)[skew:]
        elements = self.raw.view(shared(tensor.data).dtype)
        storage_offset = (skew + first_byte(tensor)) // tensor.dtype.itemsize
        view = elements.as_strided(tensor.dims, element_strides(tensor), storage_offset)
        # Without `data`, autograd would take each upload for a change to what it has saved.
        super().__init__(view.data)

    def upload(self) -> None:
        self.raw.copy_(self.host)

    def download(self) -> None:
        self.host.copy_(self.raw)


@dataclass(frozen=True)
class TorchDevice(ArrayDevice):
    stream: torch.cuda.Stream | None = None  # a graph cannot be captured on the default stream

    array_types = (torch.Tensor,)
    has_graphs = True
    autograd = Autograd(vjp)

    @contextmanager
    def scope(self) -> Iterator[None]:
        with np.errstate(all="ignore"):
            if self.stream is None:
                yield
            else:
                with torch.cuda.stream(self.stream):
                    yield

    def operand(self, tensor: Tensor, skew: int) -> Operand:
        if self.stream is None:
            return Operand(shared(tensor.by_terms()))
        return Mirror(tensor, self.stream.device, skew)

    def put(self, array: Array) -> torch.Tensor:
        """On the CPU it is the same memory. On a GPU it is a copy with the axes in the same order."""
        return shared(array) if self.stream is None else shared(array).to(self.stream.device)

    def get(self, array: Any) -> Array:
        return to_numpy(array)

    def strides(self, array: Any) -> Dims:
        return tuple(stride * array.itemsize for stride in array.stride())

    def capture(self, launch: Launch) -> Launch:
        graph = torch.cuda.CUDAGraph()
        pool = torch.cuda.graph_pool_handle()
        try:
            # The inner scope restores the stream, on which the capture has to end.
            with torch.cuda.graph(graph, pool, self.stream), self.scope():
                launch()
        except Exception:
            failed_graphs.append(graph)
            # Some releases go on allocating for a capture that has failed, and the others lack or refuse this call.
            with suppress(AttributeError, RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
            raise

        def replay() -> None:
            torch.cuda.set_stream(self.stream)  # type: ignore[arg-type]
            graph.replay()

        return replay


def open_device(engine: Engine) -> TorchDevice:
    versions = {"torch": str(torch.__version__)}
    if "triton" in sys.modules:
        versions["triton"] = sys.modules["triton"].__version__
    if engine.kind != "gpu":
        require_cpu(engine)
        torch.set_num_threads(thread_count())
        return TorchDevice(processor_name(), "cpu", versions)
    if not torch.version.cuda:
        raise Unavailable(f"PyTorch {torch.__version__} has no CUDA; install a CUDA build as pytorch.org describes")
    require_gpu(engine.index)
    torch.cuda.set_device(engine.index)
    stream = torch.cuda.Stream(engine.index)  # type: ignore[no-untyped-call]
    gpu = Gpu(engine.index, stream.cuda_stream)
    versions["cuda"] = torch.version.cuda
    versions["cudnn"] = str(torch.backends.cudnn.version())  # type: ignore[no-untyped-call]
    return TorchDevice(gpu.name, "gpu", versions, gpu, stream, hardware_id=gpu.uuid)
