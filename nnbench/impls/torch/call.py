"""A PyTorch computation as nnbench checks and times it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache

import torch

from nnbench.impls._peers.staging import Staging
from nnbench.impls.torch.clock import Clock
from nnbench.impls.torch.device import TorchDevice, shared, to_numpy
from nnbench.plugin import Call
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

# A computation returns, by name, the outputs that it allocated itself. They are copied to the tensors untimed.
Compute = Callable[[], Mapping[str, torch.Tensor] | None]
# To choose between eager launches and a graph.
TRIALS = 3
TRIAL_CALLS = 2


@cache
def l2_flush_buffer(device: torch.device) -> torch.Tensor:
    """Return a buffer so large that reading it evicts all else from the GPU's L2."""
    l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    return torch.zeros(4 * l2_bytes, dtype=torch.uint8, device=device)


def trial_seconds(clock: Clock) -> float:
    return min(clock.seconds(TRIAL_CALLS) for _ in range(TRIALS))


class Operands(Staging):
    """Hands out the tensors on PyTorch's device, and keeps those on a GPU in step with the host's."""

    def __init__(self, tensors: Tensors, device: TorchDevice) -> None:
        super().__init__(tensors)
        self.device = device
        self.mirrors: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}  # on the host, and on the GPU

    def take(self, name: str, array: Array | None = None) -> torch.Tensor:
        """Put a tensor on the device. `array` is its staged form, by default the strided one."""
        array = self.strided(name) if array is None else array
        with self.device.scope(inference=False):
            operand = self.device.take(array)
        if operand.is_cuda:
            self.mirrors[name] = (shared(array), operand)
        return operand

    def upload(self) -> None:
        super().upload()
        for name, (host, operand) in self.mirrors.items():
            if self.tensors[name].role != "fixed":
                operand.copy_(host)

    def download(self) -> None:
        for name, (host, operand) in self.mirrors.items():
            if self.tensors[name].role == "output":
                host.copy_(operand)
        super().download()

    def store(self, results: Mapping[str, torch.Tensor]) -> None:
        for name in results.keys() & self.tensors.keys():
            self.tensors[name].write(to_numpy(results[name]).reshape(self.tensors[name].dims))


class TorchCall(Call):
    def __init__(self, compute: Compute, operands: Operands, inference: bool = True) -> None:
        super().__init__(self.run_once)
        self.compute = compute
        self.operands = operands
        self.inference = inference
        self.device = operands.device
        self.results: Mapping[str, torch.Tensor] | None = None
        self.clock: Clock | None = None

    def launch(self) -> None:
        self.results = None  # so that the allocator can hand out the same memory again
        self.results = self.compute()

    def run_once(self) -> None:
        with self.device.scope(self.inference):
            self.launch()

    def upload(self) -> None:
        self.clock = None  # its graph may point at the last inputs
        with self.device.scope(self.inference):
            self.operands.upload()

    def download(self) -> None:
        with self.device.scope(self.inference):
            self.operands.download()
            self.operands.store(self.results or {})

    def evict_caches(self) -> None:
        if self.device.stream is None:
            super().evict_caches()
        else:
            with self.device.scope():
                l2_flush_buffer(self.device.stream.device).max()

    def seconds(self, calls: int) -> float:
        with self.device.scope(self.inference):
            if self.device.stream is None:
                return Call(self.launch).seconds(calls)
            if self.clock is None:
                self.clock = min(self.clocks(), key=trial_seconds)
            return self.clock.seconds(calls)

    def clocks(self) -> list[Clock]:
        """Return a clock for eager launches, and one for a graph's replay if the computation can be captured."""
        clocks = [Clock(self.launch)]
        with suppress(RuntimeError):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.device.stream):
                results = self.compute()

            def replay() -> None:
                graph.replay()
                self.results = results

            clocks.append(Clock(replay))
        return clocks
