"""Times OpenCL's kernels on NVIDIA's cards by the replay of a CUDA graph, as all other kernels there are timed.

OpenCL's queue leaves a microsecond more between two kernels than a graph does, and has no graphs of its own. But its
programs are PTX, which CUDA's driver can launch too.
"""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from nnbench.errors import Unsupported
from nnbench.impls._arrays.clock import Batch
from nnbench.impls._sources import description
from nnbench.impls._sources.cuda.launches import KernelLaunch
from nnbench.impls.opencl.launch import Launch, as_argument
from nnbench.impls.opencl.replay.mirror import Mirror
from nnbench.impls.opencl.replay.ptx import NotReplayable, awaits_earlier_launch, for_cuda

__all__ = ["Mirror", "NotReplayable", "Replay"]


class Replay:
    """Times launches as CUDA graphs, on the mirror's copies of their buffers. Creating it may raise NotReplayable."""

    def __init__(self, launches: Sequence[Launch], mirror: Mirror, may_start_early: bool) -> None:
        self.mirror = mirror
        self.may_start_early = may_start_early
        self.batches: dict[int, Batch] = {}  # by the number of calls
        try:
            self.gpu = mirror.idle_card()
            self.kernels = [self.kernel_launch(launch) for launch in launches]
            self.batch(1)
        except (RuntimeError, ValueError, AttributeError, Unsupported) as error:
            # CUDA fails, lacks the card, is too old, or has no room for the grid.
            raise NotReplayable(str(error)) from None

    def kernel_launch(self, launch: Launch) -> Callable[[], None]:
        name = launch.kernel.function_name
        ptx = for_cuda(cast("cl.Program", launch.kernel.program).binaries[0])
        sizes = description.Launch(name, launch.items, launch.group or (), shared=0, args=[])
        values = [self.bytes_of(value) for value in launch.arguments]
        starts_early = self.may_start_early and awaits_earlier_launch(ptx, name)
        return KernelLaunch(self.gpu, ptx, name.encode(), sizes, values, starts_early)

    def bytes_of(self, value: object) -> bytes:
        if isinstance(value, cl.Buffer):
            value = np.uint64(self.mirror.address(value))
        return np.asarray(np.uint64(0) if value is None else as_argument(value)).tobytes()

    def batch(self, calls: int) -> Batch:
        if calls not in self.batches:
            self.gpu.synchronize()
            self.batches[calls] = Batch(self.gpu, self.gpu.capture(self.kernels * calls))
            self.batches[calls].host_seconds = 0  # a graph is quick to launch, so the GPU's first hold can be short
        return self.batches[calls]

    def seconds(self, calls: int) -> float:
        self.mirror.fill()
        return self.batch(calls).seconds()
