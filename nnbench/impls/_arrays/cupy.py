"""CuPy's arrays, which lie on an NVIDIA GPU."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import cupy

from nnbench.errors import Unavailable
from nnbench.impls._arrays.cuda import Gpu, require_gpu
from nnbench.impls._arrays.device import ArrayDevice, Launch, Operand, element_strides, first_byte
from nnbench.plugin import Engine
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensor


class Mirror(Operand):
    """The whole of a tensor's `raw` lies on the device, so the guards do too."""

    def __init__(self, tensor: Tensor, skew: int) -> None:
        self.host = tensor.raw
        self.raw = cupy.empty(skew + tensor.raw.size, tensor.raw.dtype)[skew:]
        strides = tuple(stride * tensor.dtype.itemsize for stride in element_strides(tensor))
        super().__init__(cupy.ndarray(tensor.dims, tensor.dtype, self.raw.data + first_byte(tensor), strides))

    def upload(self) -> None:
        self.raw.set(self.host)

    def download(self) -> None:
        self.raw.get(out=self.host)


class Graph:
    """Its arrays come from a pool of its own, or the memory that a replay writes would be handed to others."""

    def __init__(self, launch: Launch, stream: Any) -> None:
        self.stream = stream
        self.pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(self.pool.malloc):
            stream.begin_capture()
            try:
                launch()
            finally:
                self.graph = stream.end_capture()

    def replay(self) -> None:
        self.graph.launch(self.stream)


@dataclass(frozen=True)
class CupyDevice(ArrayDevice):
    stream: Any = None

    array_types = (cupy.ndarray,)
    has_graphs = True

    def scope(self) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = self.stream
        return scope

    def operand(self, tensor: Tensor, skew: int) -> Operand:
        return Mirror(tensor, skew)

    def put(self, array: Array) -> Any:
        return cupy.asarray(array)

    def get(self, array: Any) -> Array:
        values: Array = array.get()
        return values

    def capture(self, launch: Launch) -> Launch:
        return Graph(launch, self.stream).replay


def open_device(engine: Engine) -> CupyDevice:
    if engine.kind == "cpu":
        raise Unavailable("CuPy runs only on NVIDIA GPUs")
    require_gpu(engine.index)
    cupy.cuda.Device(engine.index).use()
    stream = cupy.cuda.Stream(non_blocking=True)
    gpu = Gpu(engine.index, stream.ptr)
    return CupyDevice(gpu.name, "gpu", {"cupy": cupy.__version__}, gpu, stream, hardware_id=gpu.uuid)
