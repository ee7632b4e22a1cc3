"""A prepared call of CUDA kernels. The transfers and the clock are those of CuPy's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import cupy
import numpy as np

from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.cupy import CupyDevice
from nnbench.impls._arrays.device import Operand
from nnbench.impls._sources.cuda.launches import KernelLaunch
from nnbench.impls._sources.cuda.nvrtc import Cubin
from nnbench.impls._sources.description import SCRATCH_POISON, Launch
from nnbench.outcome import Kind, Stage, Stop
from nnbench.tensors.arrays import Array, location_of
from nnbench.tensors.tensor import ALIGNMENT, GUARD, Tensors


class StoredBytes(Operand):
    """A tensor's `raw` on the device: in any layout, with its guards, and as aligned as it is on the host."""

    def __init__(self, host: Array) -> None:
        self.host = host
        shift = location_of(host) % ALIGNMENT  # CuPy's allocations start at multiples of 512
        super().__init__(cupy.empty(shift + host.size, np.uint8)[shift:])

    def upload(self) -> None:
        self.array.set(self.host)

    def download(self) -> None:
        self.array.get(out=self.host)


class Scratch(Operand):
    """It stays on the device. Only its guards come back."""

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        super().__init__(cupy.empty(size + 2 * GUARD, np.uint8))
        self.array.fill(SCRATCH_POISON)

    def download(self) -> None:
        for side, guard in ("before", self.array[:GUARD]), ("after", self.array[-GUARD:]):
            if (guard.get() != SCRATCH_POISON).any():
                raise Stop(Kind.OUT_OF_BOUNDS, Stage.RUN, f"bytes {side} {self.name} were written")


class CudaCall(ArrayCall):
    def __init__(
        self, cubin: Cubin, launches: Sequence[Launch], tensors: Tensors, scratch: Mapping[str, int], device: CupyDevice
    ) -> None:
        assert device.gpu
        operands = Operands(tensors, device)
        with device.scope():
            operands.taken |= {name: StoredBytes(tensor.raw) for name, tensor in tensors.items()}
            operands.taken |= {name: Scratch(name, size) for name, size in scratch.items()}
        kernels = []
        for launch in launches:
            if 0 not in launch.items:
                addresses = [operands.taken[name].array.data.ptr + GUARD for name in launch.args]
                pointers = [np.uint64(address).tobytes() for address in addresses]
                kernels.append(KernelLaunch(device.gpu, cubin.code, cubin.symbols[launch.kernel], launch, pointers))

        def compute() -> None:
            for kernel in kernels:
                kernel()

        super().__init__(compute, operands)

    def output_arrays(self) -> list[Any]:
        """All launches are on the device's own stream, so the clock need not test that a graph of them is whole."""
        return []
