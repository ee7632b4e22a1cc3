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

# Returns the outputs that it allocated itself, by name. They are stored untimed.
Compute = Callable[[], Mapping[str, torch.Tensor] | None]


@cache
def ballast(device: torch.device) -> torch.Tensor:
    return torch.zeros(4 * torch.cuda.get_device_properties(device).L2_cache_size, dtype=torch.uint8, device=device)


class Operands(Staging):
    """The tensors on PyTorch's device."""

    def __init__(self, tensors: Tensors, device: TorchDevice) -> None:
        super().__init__(tensors)
        self.device = device
        self.mirrors: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}  # on the host, and on the GPU

    def take(self, name: str, array: Array | None = None) -> torch.Tensor:
        """`array` is the staged form of that tensor, by default the strided one."""
        array = self.strided(name) if array is None else array
        with self.device.scope(inference=False):
            operand = self.device.take(array)
        if operand.is_cuda:
            self.mirrors[name] = shared(array), operand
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

    def store(self, made: Mapping[str, torch.Tensor]) -> None:
        for name in made.keys() & self.tensors.keys():
            self.tensors[name].write(to_numpy(made[name]).reshape(self.tensors[name].dims))


class TorchCall(Call):
    def __init__(self, compute: Compute, operands: Operands, inference: bool = True) -> None:
        super().__init__(self.run_once)
        self.compute, self.operands, self.inference = compute, operands, inference
        self.device = operands.device
        self.made: Mapping[str, torch.Tensor] | None = None
        self.clock: Clock | None = None

    def launch(self) -> None:
        self.made = None  # so that the allocator can hand out the same memory again
        self.made = self.compute()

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
            self.operands.store(self.made or {})

    def evict_caches(self) -> None:
        if self.device.stream is None:
            super().evict_caches()
        else:
            with self.device.scope():
                ballast(self.device.stream.device).max()

    def seconds(self, calls: int) -> float:
        with self.device.scope(self.inference):
            if self.device.stream is None:
                return Call(self.launch).seconds(calls)
            self.clock = self.clock or min(self.clocks(), key=lambda clock: min(clock.seconds(2) for _ in range(3)))
            return self.clock.seconds(calls)

    def clocks(self) -> list[Clock]:
        """Of eager launches and, unless the computation refuses to be captured, of a graph's replay."""
        clocks = [Clock(self.launch)]
        with suppress(RuntimeError):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.device.stream):
                made = self.compute()

            def replay() -> None:
                graph.replay()
                self.made = made

            clocks.append(Clock(replay))
        return clocks
