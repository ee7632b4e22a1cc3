"""oneDNN's LRN. Only a backward problem pays for a workspace, and it does so untimed."""

from ctypes import c_float, c_int64

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.staging import StagedCall, Staging
from nnbench.impls.onednn.library import create, engine
from nnbench.impls.onednn.primitive import INFERENCE, TRAINING, Arg, Arguments, Primitive, tensor_memory, wanted_by
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

ALGORITHMS = {"across": 0xAFF, "within": 0xBFF}


def lrn(problem: Lrn, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.ls % 2 == 0 and problem.even != "shrink", "oneDNN's even windows are those of --even=shrink")
    staging = Staging(tensors)
    src, *others = (tensor_memory(staging, name) for name in tensors)
    alg, shape = ALGORITHMS[problem.alg], src.descriptor
    window = c_int64(problem.ls), *map(c_float, (problem.alpha, problem.beta, problem.k))
    purpose = TRAINING if problem.backward else INFERENCE
    forward = create("lrn_forward_primitive_desc_create", engine(), purpose, alg, shape, shape, *window, None)
    if not problem.backward:
        return StagedCall(Primitive(forward, {Arg.SRC: src, Arg.DST: others[0]}), staging)
    backward = create("lrn_backward_primitive_desc_create", engine(), alg, shape, shape, shape, *window, forward, None)
    shared: Arguments = {Arg.SRC: src, Arg.WORKSPACE: wanted_by(forward, Arg.WORKSPACE)}
    Primitive(forward, {**shared, Arg.DST: wanted_by(forward, Arg.DST)})()
    return StagedCall(Primitive(backward, {**shared, Arg.DIFF_DST: others[0], Arg.DIFF_SRC: others[1]}), staging)
