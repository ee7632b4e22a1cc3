"""cuDNN's cross-channel LRN through ctypes, since PyTorch does not call it."""

import ctypes
import math
import weakref
from ctypes import byref, c_double, c_float, c_void_p
from functools import cache

import torch

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.staging import has_tag, outer_order
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers import decline_if
from nnbench.tensors.tensor import Tensors

DATA_TYPES = {"f32": 0, "f16": 2, "bf16": 9}  # cudnnDataType_t
NOT_SUPPORTED = range(3000, 4000)  # cudnnStatus_t
CROSS_CHANNEL = 0  # cudnnLRNMode_t
# cudnnTensorFormat_t
NCHW = 0
NHWC = 1
# cuDNN stores ONE * result + ZERO * what the output held.
ONE = byref(c_float(1))
ZERO = byref(c_float(0))


@cache
def library() -> ctypes.CDLL:
    """PyTorch has loaded cuDNN already, so its name is enough to find it."""
    cudnn = ctypes.CDLL("libcudnn.so.9")
    cudnn.cudnnGetErrorString.restype = ctypes.c_char_p
    return cudnn


def invoke(function: str, *arguments: object) -> None:
    status = getattr(library(), f"cudnn{function}")(*arguments)
    if status:
        message = f"cudnn{function} gave {library().cudnnGetErrorString(status).decode()}"
        decline_if(status in NOT_SUPPORTED, message)
        raise RuntimeError(message)


def create(kind: str) -> c_void_p:
    """Call cudnnCreateKIND. The object is destroyed with the pointer that this returns."""
    created = c_void_p()
    invoke(f"Create{kind}", byref(created))
    weakref.finalize(created, invoke, f"Destroy{kind}", c_void_p(created.value)).atexit = False
    return created


@cache
def handle_on(stream: int) -> c_void_p:
    handle = create("")
    invoke("SetStream", handle, c_void_p(stream))
    return handle


def lrn(problem: Lrn, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    decline_if(problem.alg == "within", "cuDNN's LRN has no --alg=within")
    decline_if(problem.ls % 2 == 0 and problem.even != "high", "cuDNN's even windows are those of --even=high")
    decline_if(problem.ls > 16 or problem.k < 1e-5 or problem.beta < 0.01, "cuDNN needs ls<=16, k>=1e-5, beta>=0.01")
    decline_if(not 0 < math.prod(problem.dims) < 2**31, "cuDNN's tensors hold from 1 to 2^31-1 elements")
    channels_last = len(problem.dims) > 2 and has_tag(tensors["src"], "axb")
    order = outer_order(tensors["src"]) if channels_last else ()
    operands = Operands(tensors, device)
    on_device = {name: operands.take(name, order) for name in tensors}
    with device.scope():
        handle = handle_on(torch.cuda.current_stream().cuda_stream)
        lrn_desc = create("LRNDescriptor")
        tensor_desc = create("TensorDescriptor")  # all tensors have the same one
        if problem.backward:
            on_device["dst"] = torch.empty_like(on_device["src"])
    invoke("SetLRNDescriptor", lrn_desc, problem.ls, *map(c_double, (problem.alpha, problem.beta, problem.k)))
    nchw = (problem.mb, problem.ic, (problem.id or 1) * (problem.ih or 1), problem.iw or 1)
    invoke("SetTensor4dDescriptor", tensor_desc, NHWC if channels_last else NCHW, DATA_TYPES[problem.dt], *nchw)

    def described(name: str) -> tuple[c_void_p, c_void_p]:
        return tensor_desc, c_void_p(on_device[name].data_ptr())

    def forward() -> None:
        inputs = described("src")
        invoke("LRNCrossChannelForward", handle, lrn_desc, CROSS_CHANNEL, ONE, *inputs, ZERO, *described("dst"))

    def backward() -> None:
        inputs = (*described("dst"), *described("diff_dst"), *described("src"))
        invoke("LRNCrossChannelBackward", handle, lrn_desc, CROSS_CHANNEL, ONE, *inputs, ZERO, *described("diff_src"))

    with device.scope():
        forward()  # the backward pass reads dst
    return ArrayCall(backward if problem.backward else forward, operands)
