"""A computation on a library's arrays, as nnbench checks and times it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any

from nnbench.impls._arrays.clock import Clock
from nnbench.impls._arrays.device import ArrayDevice, Operand, Results
from nnbench.impls._arrays.staging import Staging
from nnbench.plugin import Call
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import Tensors

Mode = Callable[[], AbstractContextManager[object]]


class Operands(Staging):
    """The tensors as arrays on a library's device."""

    keeps_addresses = True  # so that a CUDA graph stays valid after an upload

    def __init__(self, tensors: Tensors, device: ArrayDevice, keeps_skew: bool = False) -> None:
        """With `keeps_skew`, a tensor is as misaligned on a GPU as on the host. A peer has its library's alignment."""
        super().__init__(tensors)
        self.keeps_skew = keeps_skew
        self.device = device
        self.taken: dict[str, Operand] = {}

    def take(self, name: str, order: Dims | None = None) -> Any:
        """Return a tensor's array. `order` is that of `staged`."""
        tensor = self.staged(name, order)
        with self.device.scope():
            operand = self.device.operand(tensor, tensor.skew if self.keeps_skew else 0)
            operand.upload()
        self.taken[name] = operand
        return operand.array

    def upload(self) -> None:
        super().upload()
        for operand in self.taken.values():
            operand.upload()

    def download(self) -> None:
        for operand in self.taken.values():
            operand.download()
        super().download()

    def store(self, results: Results) -> None:
        for name in results.keys() & self.tensors.keys():
            tensor = self.tensors[name]
            tensor.write(self.device.get(results[name]).reshape(tensor.dims))


class ArrayCall(Call):
    def __init__(self, compute: Callable[[], Any], operands: Operands, mode: Mode = nullcontext) -> None:
        """`compute` runs within `mode()`, and may return outputs by name. They are stored untimed."""
        super().__init__(self.run_once)
        self.device = operands.device
        self.compute = self.device.blocking(compute)
        self.operands = operands
        self.mode = mode
        self.result: Any = None  # what the latest call returned
        self.clock: Clock | None = None

    def results(self) -> Results:
        return self.result or {}

    def output_arrays(self) -> list[Any]:
        taken = self.operands.taken
        written = [taken[name].array for name in taken if self.operands.tensors[name].role == "output"]
        return [*written, *self.results().values()]

    def launch(self, calls: int) -> float:
        """Return the seconds that the host took."""
        compute = self.compute
        with self.mode():
            start = perf_counter()
            for _ in range(calls):
                self.result = None  # so that the allocator can hand out the same memory again
                self.result = compute()
            return perf_counter() - start

    def run_once(self) -> None:
        with self.device.scope():
            self.launch(1)

    def upload(self) -> None:
        if self.clock and not self.operands.keeps_addresses:
            self.clock.batches.clear()
        with self.device.scope():
            self.device.wait()
            self.operands.upload()
            self.device.wait()  # the kernel may use any stream

    def download(self) -> None:
        with self.device.scope():
            self.device.wait()
            self.operands.download()
            self.operands.store(self.results())

    def evict_caches(self) -> None:
        if not self.device.gpu:
            super().evict_caches()
            return
        with self.device.scope():
            self.device.ballast.max()

    def seconds(self, calls: int) -> float:
        with self.device.scope():
            if not self.device.gpu:
                return self.launch(calls)
            if not self.clock:
                self.clock = Clock(self, self.device.gpu)
            return self.clock.seconds(calls)
