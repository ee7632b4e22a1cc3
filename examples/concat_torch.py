"""Concat in PyTorch, on the CPU or a GPU. The tensors stay on the device, whose own clock times the kernel."""

import torch

import nnbench


def open_device(engine):
    if engine.kind != "gpu":
        return nnbench.Device("CPU", "cpu", {"torch": torch.__version__})
    if not torch.cuda.is_available():
        raise nnbench.Unavailable("PyTorch finds no GPU")
    torch.cuda.set_device(engine.index)
    return nnbench.Device(torch.cuda.get_device_name(), "gpu", {"torch": torch.__version__})


class Concat(nnbench.Call):
    def __init__(self, problem, tensors, place):
        self.tensors = tensors
        self.copies = {name: torch.empty(tensor.dims, device=place) for name, tensor in tensors.items()}
        sources = [self.copies[name] for name in problem.inputs]
        super().__init__(lambda: torch.cat(sources, problem.axis, out=self.copies["dst"]))

    def upload(self):
        for name, copy in self.copies.items():
            copy.copy_(torch.from_numpy(self.tensors[name].read()))

    def download(self):
        self.tensors["dst"].write(self.copies["dst"].cpu().numpy())

    def seconds(self, calls):
        if not self.copies["dst"].is_cuda:
            return super().seconds(calls)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(calls):
            self.run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3


def concat(problem, tensors, device):
    if {problem.sdt, problem.ddt} != {"f32"} or problem.attr_scales:
        raise nnbench.Unsupported("only f32, without scales")
    return Concat(problem, tensors, "cuda" if device.kind == "gpu" else "cpu")
