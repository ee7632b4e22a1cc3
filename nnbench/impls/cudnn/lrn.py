"""cuDNN's cross-channel LRN through ctypes, since PyTorch does not call it."""

import ctypes
import math
import weakref
from ctypes import byref, c_double, c_float, c_void_p
from functools import cache

import torch

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.staging import has_tag, outer_order
from nnbench.impls.torch.call import Operands, TorchCall
from nnbench.impls.torch.device import TorchDevice
from nnbench.tensors.tensor import Tensors

DATA_TYPES = {"f32": 0, "f16": 2, "bf16": 9}  # cudnnDataType_t
NOT_SUPPORTED = range(3000, 4000)  # cudnnStatus_t
CROSS_CHANNEL = 0
ONE, ZERO = byref(c_float(1)), byref(c_float(0))


@cache
def library() -> ctypes.CDLL:
    """PyTorch has loaded it, so its name is enough."""
    cudnn = ctypes.CDLL("libcudnn.so.9")
    cudnn.cudnnGetErrorString.restype = ctypes.c_char_p
    return cudnn


def invoke(function: str, *arguments: object) -> None:
    if status := getattr(library(), f"cudnn{function}")(*arguments):
        message = f"cudnn{function} gave {library().cudnnGetErrorString(status).decode()}"
        decline_if(status in NOT_SUPPORTED, message)
        raise RuntimeError(message)


def create(kind: str) -> c_void_p:
    created = c_void_p()
    invoke(f"Create{kind}", byref(created))
    weakref.finalize(created, invoke, f"Destroy{kind}", c_void_p(created.value)).atexit = False
    return created


@cache
def handle_on(stream: int) -> c_void_p:
    handle = create("")
    invoke("SetStream", handle, c_void_p(stream))
    return handle


def lrn(problem: Lrn, tensors: Tensors, device: TorchDevice) -> TorchCall:
    decline_if(problem.alg == "within", "cuDNN's LRN has no --alg=within")
    decline_if(problem.ls % 2 == 0 and problem.even != "high", "cuDNN's even windows are those of --even=high")
    decline_if(problem.ls > 16 or problem.k < 1e-5 or problem.beta < 0.01, "cuDNN needs ls<=16, k>=1e-5, beta>=0.01")
    decline_if(not 0 < math.prod(problem.dims) < 2**31, "cuDNN's tensors hold from 1 to 2^31-1 elements")
    channels_last = len(problem.dims) > 2 and has_tag(tensors["src"], "axb")
    operands, order = Operands(tensors, device), outer_order(tensors["src"]) if channels_last else ()
    on_device = {name: operands.take(name, operands.dense(name, order)) for name in tensors}
    with device.scope():
        handle, window, shape = (
            handle_on(torch.cuda.current_stream().cuda_stream),
            create("LRNDescriptor"),
            create("TensorDescriptor"),
        )
        if problem.backward:
            on_device["dst"] = torch.empty_like(on_device["src"])
    invoke("SetLRNDescriptor", window, problem.ls, *map(c_double, (problem.alpha, problem.beta, problem.k)))
    plane = (problem.id or 1) * (problem.ih or 1), problem.iw or 1
    invoke("SetTensor4dDescriptor", shape, int(channels_last), DATA_TYPES[problem.dt], problem.mb, problem.ic, *plane)

    def launch(direction: str, *names: str) -> None:
        *inputs, output = ((shape, c_void_p(on_device[name].data_ptr())) for name in names)
        invoke(f"LRNCrossChannel{direction}", handle, window, CROSS_CHANNEL, ONE, *sum(inputs, ()), ZERO, *output)

    with device.scope():
        launch("Forward", "src", "dst")  # the backward pass reads dst
    if problem.backward:
        return TorchCall(lambda: launch("Backward", "dst", "diff_dst", "src", "diff_src"), operands)
    return TorchCall(lambda: launch("Forward", "src", "dst"), operands)
