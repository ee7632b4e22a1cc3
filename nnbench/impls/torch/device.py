"""PyTorch's devices, and the settings under which its kernels run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from nnbench.errors import Unavailable
from nnbench.host import processor_name, thread_count
from nnbench.plugin import Device
from nnbench.tensors.arrays import DTYPES, Array


@dataclass(frozen=True)
class TorchDevice(Device):
    stream: torch.cuda.Stream | None = None  # a graph cannot be captured on the default stream

    @contextmanager
    def scope(self, inference: bool = True) -> Iterator[None]:
        """Nothing is set for good, since a plug-in in this process may use PyTorch too."""
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(inference))
            if self.stream is not None:
                stack.enter_context(torch.cuda.device(self.stream.device))
                stack.enter_context(torch.cuda.stream(self.stream))
                stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
            yield

    def take(self, array: Array) -> torch.Tensor:
        """On the CPU the same memory; on a GPU a copy with the axes in the same order."""
        return shared(array) if self.stream is None else shared(array).to(self.stream.device)


def shared(array: Array) -> torch.Tensor:
    if array.dtype == DTYPES["bf16"]:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(values: torch.Tensor) -> Array:
    if values.dtype == torch.bfloat16:
        return values.cpu().view(torch.int16).numpy().view(DTYPES["bf16"])
    return values.cpu().numpy()


def open_cpu() -> TorchDevice:
    torch.set_num_threads(thread_count())
    return TorchDevice(processor_name(), "cpu", {"torch": str(torch.__version__)})


def open_cuda(index: int) -> TorchDevice:
    if not torch.version.cuda:
        raise Unavailable(f"PyTorch {torch.__version__} has no CUDA; install a CUDA build as pytorch.org describes")
    if index >= (count := torch.cuda.device_count()):
        raise Unavailable(f"there is no gpu:{index}; PyTorch finds {count} CUDA devices")
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    versions = {"torch": str(torch.__version__), "cuda": torch.version.cuda, "cudnn": str(cudnn)}
    stream = torch.cuda.Stream(index)  # type: ignore[no-untyped-call]
    card = torch.cuda.get_device_properties(index)
    return TorchDevice(card.name, "gpu", versions, stream, hardware_id=str(card.uuid))
