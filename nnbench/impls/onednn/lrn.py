"""oneDNN's LRN. Only a backward problem pays for a workspace, and it does so untimed."""

from ctypes import c_float, c_int64

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls.onednn.library import create, engine
from nnbench.impls.onednn.primitive import (
    INFERENCE,
    NO_ATTRIBUTES,
    TRAINING,
    Arg,
    Arguments,
    Primitive,
    preferred_memory,
    tensor_memory,
)
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

ALGORITHMS = {"across": 0xAFF, "within": 0xBFF}  # dnnl_alg_kind_t


def lrn(problem: Lrn, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.ls % 2 == 0 and problem.even != "shrink", "oneDNN's even windows are those of --even=shrink")
    staging = Staging(tensors)
    memories = {name: tensor_memory(staging, name) for name in tensors}
    src = memories["src"]
    alg = ALGORITHMS[problem.alg]
    desc = src.descriptor  # all tensors have the same one
    parameters = (c_int64(problem.ls), c_float(problem.alpha), c_float(problem.beta), c_float(problem.k))
    prop_kind = TRAINING if problem.backward else INFERENCE
    forward = create(
        "lrn_forward_primitive_desc_create", engine(), prop_kind, alg, desc, desc, *parameters, NO_ATTRIBUTES
    )
    if not problem.backward:
        return StagedCall(Primitive(forward, {Arg.SRC: src, Arg.DST: memories["dst"]}), staging)

    backward = create(
        "lrn_backward_primitive_desc_create", engine(), alg, desc, desc, desc, *parameters, forward, NO_ATTRIBUTES
    )
    shared: Arguments = {Arg.SRC: src, Arg.WORKSPACE: preferred_memory(forward, Arg.WORKSPACE)}
    fill_workspace = Primitive(forward, {**shared, Arg.DST: preferred_memory(forward, Arg.DST)})
    fill_workspace()
    gradients: Arguments = {Arg.DIFF_DST: memories["diff_dst"], Arg.DIFF_SRC: memories["diff_src"]}
    return StagedCall(Primitive(backward, shared | gradients), staging)
