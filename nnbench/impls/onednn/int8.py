"""oneDNN's LSTM and GRU with s8 weights and fixed scales."""

from ctypes import c_float, c_int64, c_void_p

import numpy as np

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import gate_scales
from nnbench.impls.onednn.cells import require_offered
from nnbench.impls.onednn.library import create, invoke
from nnbench.impls.onednn.primitive import Arg, in_order, memory
from nnbench.impls.onednn.recurrent import forward_primitive
from nnbench.impls.onednn.stacks import Stack, stacks_of
from nnbench.plugin import Call, Device
from nnbench.tensors.arrays import Array, convert
from nnbench.tensors.tensor import Tensors

# The axes along which scales vary: g and o of ldigo, and o of ldio.
GATES_AND_CELLS = 0b11000
PROJECTED_OUTPUTS = 0b1000


def set_scales(attributes: c_void_p, weights: str, scales: Array, mask: int) -> None:
    values = (c_float * scales.size)(*scales.ravel())
    count = c_int64(scales.size)
    invoke(f"primitive_attr_set_rnn_{weights}_qparams", attributes, count, mask if scales.size > 1 else 0, values)


def quantisation(problem: Quantisable, tensors: Tensors) -> c_void_p:
    attributes = create("primitive_attr_create")
    scale, shift = (c_float(tensors[name].read().item()) for name in ("data_scale", "data_shift"))
    invoke("primitive_attr_set_rnn_data_qparams", attributes, scale, shift)
    scales = gate_scales(problem, tensors["weights_scale"].read()[np.newaxis], problem.gate_names)
    set_scales(attributes, "weights", scales, GATES_AND_CELLS)
    if "proj_scale" in tensors:
        set_scales(attributes, "weights_projection", tensors["proj_scale"].read(), PROJECTED_OUTPUTS)
    return attributes


def code_stand_ins(problem: Quantisable, tensors: Tensors, stack: Stack) -> None:
    """The zeros that stand in for an absent h0 or hn are f32, but oneDNN needs both in one type."""
    zero = convert(tensors["data_shift"].read(), problem.codes)
    for name, argument in ("h0", Arg.SRC_ITER), ("hn", Arg.DST_ITER):
        if "state" in problem.coded and name not in tensors:
            stack.arguments[argument] = memory(np.full(stack.arguments[argument].data.shape, zero))


def quantised(problem: Quantisable, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.quant != "static", "oneDNN's scales are those of --quant=static")
    require_offered(problem)
    decline_if(isinstance(problem, Gru) and problem.lbr, "oneDNN's int8 GRU is that of --lbr=false")
    attributes = quantisation(problem, tensors)
    staging = Staging(tensors)
    stacks = stacks_of(problem, staging)
    for stack in stacks:
        code_stand_ins(problem, tensors, stack)
    return StagedCall(in_order([forward_primitive(problem, stack, attributes) for stack in stacks]), staging)


lstm = gru = quantised
